"""Decodes our own files, frame for frame. Any damage is an error."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from torchrl_video.media.pixels import Pixels
from torchrl_video.media.versions import ANY_METADATA, to_rgb
from torchrl_video.paths import AnyPath


class _Beginning:
    """A file that ends early."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self.tell = file, size, file.tell

    def read(self, count: int) -> bytes:
        return self._file.read(max(0, min(count, self._size - self.tell())))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return self._file.seek(self._size + offset)
        return self._file.seek(offset, whence)


@contextmanager
def open_video(
    path: AnyPath, options: dict[str, str] | None = None, size: int | None = None
) -> Iterator[InputContainer]:
    """``size`` is how many bytes count, of a file that may be growing."""
    # An open file keeps FFmpeg from reading the name as a URL or a pattern.
    options = {"protocol_whitelist": "none", **(options or {})}  # A playlist names other files.
    with path.open("rb") as file:
        source = file if size is None else cast(IO[bytes], _Beginning(file, size))
        try:
            with av.open(source, "r", container_options=options, **ANY_METADATA) as container:
                if not container.streams.video:
                    raise ValueError(f"{path} has no video stream.")
                # A decoder may wait for the garbage collector. With threads, it would hang or
                # crash a process that is forked meanwhile.
                container.streams.video[0].codec_context.thread_count = 1
                yield container
        except (av.FFmpegError, OSError, OverflowError) as error:
            raise ValueError(f"{path} is not a video, or is damaged: {error}") from error


def iter_frames(path: AnyPath) -> Iterator[Pixels]:
    """Yield the frames of a file as ``(H, W, 3)`` arrays."""
    reformatter = VideoReformatter()
    with open_video(path) as container:
        for frame in container.decode(video=0):
            yield cast(Pixels, to_rgb(reformatter, frame, (frame.width, frame.height)).to_ndarray())
