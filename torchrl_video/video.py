"""Write and read videos as tensors, without an env or a logger."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self, Unpack

from torchrl_video._checks import check_path, parse_fps
from torchrl_video._help import lists_options
from torchrl_video.frames.sequence import FrameConverter, rgb_frames
from torchrl_video.media.draft import Draft, try_encoding
from torchrl_video.media.encoding import FORMATS, EncodingKeywords, parse_encoding
from torchrl_video.media.gif import write_gif
from torchrl_video.media.playback import read_frames
from torchrl_video.runs.drafts import Scratch, naming_full_disk
from torchrl_video.runs.folder import make_run_folder, put_file
from torchrl_video.stores.reading import readable, remote
from torchrl_video.stores.urls import is_url


class FileKeywords(EncodingKeywords, total=False):
    """How frames become a file.

    Args:
        layout: ``"hwc"``, ``"chw"`` or ``"hw"``; by default inferred from the shape.
        value_range: ``(low, high)`` or ``"auto"``. By default uint8 is taken as it is, and other
            dtypes as 0..1, 0..255 or depth, whichever their values fit.
    """

    layout: str | None
    value_range: tuple[float, float] | str | None


@lists_options(FileKeywords)
class VideoWriter:
    """Writes a video frame by frame, in constant memory.

    The file gets its name, replacing any other, when the writer is closed. If an exception
    leaves the ``with`` block, the frames so far are saved.

    Args:
        path: Its suffix chooses the format: ``.mp4``, ``.webm`` or ``.gif``.
        fps: Any positive real.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        fps: float = 30,
        *,
        layout: str | None = None,
        value_range: tuple[float, float] | str | None = None,
        **options: Unpack[EncodingKeywords],
    ) -> None:
        check_path("path", path, "The path comes first, as in write_video(path, video).")
        self._target = remote(path) if is_url(path) else Path(path).expanduser().absolute()
        self.path = self._target if isinstance(self._target, Path) else str(self._target)
        format = self._target.suffix.lower().removeprefix(".")
        if format not in FORMATS:
            raise ValueError(f"Cannot tell the format of {path}. End it in .mp4, .webm or .gif.")
        if isinstance(self.path, Path) and self.path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Pass the path of a file.")
        self._encoding = parse_encoding(format, fps, options)
        try_encoding(self._encoding)
        self._frames = FrameConverter(layout, value_range)
        self._parent = make_run_folder(self._target.parent)
        self._draft: Draft | None = None
        self._closed = False

    def add(self, frame: Any) -> None:
        """Append one ``(H, W, C)``, ``(C, H, W)`` or ``(H, W)`` tensor or array."""
        if self._closed:
            raise ValueError(f"The writer of {self.path} is closed. Open a new VideoWriter.")
        rgb = self._frames.convert(frame)
        if self._draft is None:
            self._scratch = Scratch(self._parent)
            self._draft = Draft(self._scratch.path, self._encoding, (rgb.shape[0], rgb.shape[1]))
        self._draft.add(rgb)

    def close(self) -> None:
        """Finish the file. If this fails, as on a full disk, it may be called again."""
        if self._closed:
            return
        put_file(self._seal(), self._target)
        self._discard()
        self._frames.to_rgb.levels.warn_of_range()

    def _seal(self) -> Path:
        if self._draft is None:
            self._closed = True
            raise ValueError(f"No frame was added, so {self.path} was not written.")
        file, count = self._draft.seal()
        if not count:
            raise OSError(f"No frame has reached the disk, so {self.path} was not written.")
        return file

    def _discard(self) -> None:
        self._closed = True
        if self._draft is not None:
            with suppress(Exception):
                self._draft.cut()
            self._scratch.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        elif self._draft is not None:
            with suppress(OSError):  # The first error is the cause.
                self.close()
            self._discard()


@lists_options(FileKeywords)
def write_video(
    path: str | os.PathLike[str], video: Any, fps: float = 30, **options: Unpack[FileKeywords]
) -> Any:
    """Write a video, and return its path or URL.

    If it fails, nothing is left, and a file that was at ``path`` stays.

    Args:
        video: ``(T, C, H, W)``, ``(T, H, W, C)`` or ``(T, H, W)``, or an iterable of frames. A
            leading batch, as in ``(N, T, C, H, W)``, is joined along time.
    """
    with written(path, video, fps, **options) as writer:
        writer.close()
    return writer.path


@contextmanager
def written(
    path: str | os.PathLike[str], video: Any, fps: float, **options: Any
) -> Iterator[VideoWriter]:
    """An open writer that has all the frames. Its draft goes with the block."""
    writer = VideoWriter(path, fps, **options)
    try:
        with naming_full_disk(writer.path):
            for frame in writer._frames.frames_of(video):
                writer.add(frame)
            yield writer
    finally:
        writer._discard()


def read_video(path: str | os.PathLike[str]) -> Tensor:
    """Return the frames of a video file as a uint8 ``(T, 3, H, W)`` tensor."""
    check_path("path", path, "For a Clip, use clip.read().")
    return torch.from_numpy(read_frames(readable(path))).permute(0, 3, 1, 2)


def encode_gif(frames: Any, fps: float) -> bytes:
    """Return ``(T, H, W, C)`` frames as an animated GIF with one palette."""
    rate = parse_fps(fps)
    converted = list(rgb_frames(frames, "hwc"))
    if not converted:
        raise ValueError("frames is empty. A GIF needs at least one frame.")
    file = io.BytesIO()
    write_gif(file, lambda: converted, rate)
    return file.getvalue()
