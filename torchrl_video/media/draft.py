"""A video in the making: a folder of parts that becomes one file when it is sealed."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import av
import numpy as np

from torchrl_video.media.encoding import RAW, UNFINISHED, Encoding, Size
from torchrl_video.media.gif import write_gif
from torchrl_video.media.part import PartWriter, count_packets, join_parts, trim_part
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.raw import Appender, map_raw, open_raw
from torchrl_video.media.reader import iter_frames

PARTS = "part-*"  # In drafts before version 3, they end in ".mp4".


class Draft:
    """Frames go into a part; a new part begins after `cut`, a write error or a restart.

    All that was written is in the folder, so another process can take the draft over.
    """

    def __init__(self, folder: Path, encoding: Encoding, size: Size, max_threads: int = 1) -> None:
        self.folder = folder
        self.encoding = encoding
        self.size = size
        self._max_threads = max_threads
        self._writer: PartWriter | Appender | None = None
        self._is_prompt = False

    @cached_property
    def parts(self) -> int:
        """How many have been begun."""
        return len(self._parts())

    def part(self, number: int) -> Path:
        return self.folder / f"part-{number:08d}{UNFINISHED}"

    def add(self, frame: Pixels) -> None:
        """Append one ``(H, W, 3)`` frame."""
        if self._writer is None:
            self._writer = self._open(frame)
        try:
            self._writer.add(frame)
        except Exception:
            with suppress(Exception):
                self.cut()
            raise

    def cut(self) -> None:
        """Close the current part, which puts every frame so far on disk."""
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def flush(self) -> None:
        """Put all frames but the last on disk. Only the first call begins a new part."""
        if not self._is_prompt or self.encoding.format == RAW:
            self._is_prompt = True
            self.cut()

    def frames(self) -> Iterator[Pixels]:
        """The frames up to the last `cut`."""
        if self.encoding.format == RAW:
            yield from map_raw(self._raw_file, self.size)
            return
        for part in self._parts():
            # A part that a crash cut short ends in a frame that does not decode.
            with suppress(ValueError):
                yield from iter_frames(part)

    def copy_start(self, count: int, target: Path) -> int:
        """Write up to ``count`` frames as a file, while more are being added. Return how many."""
        return join_parts(self._parts(), target, self.encoding, count)

    def count_frames(self) -> int:
        """Of a draft to which nothing is being added."""
        for part in self._parts():
            trim_part(part)
        return sum(map(count_packets, self._parts()))

    def seal(self) -> tuple[Path, int]:
        """Make the finished file, inside the folder; return it and its number of frames."""
        self.cut()
        if self.encoding.format == RAW:
            return self._raw_file, len(map_raw(self._raw_file, self.size))
        for part in self._parts():
            trim_part(part)
        target = self.folder / f"video.{self.encoding.format}{UNFINISHED}"
        target.unlink(missing_ok=True)  # It may be a hard link to a published file.
        if self.encoding.format != "gif":
            return target, join_parts(self._parts(), target, self.encoding)
        with target.open("wb") as file:
            return target, write_gif(file, self.frames, self.encoding.fps, self.encoding.max_bytes)

    @property
    def _raw_file(self) -> Path:
        return self.folder / "frames.raw"

    def _parts(self) -> list[Path]:
        return sorted(self.folder.glob(PARTS))

    def _open(self, first: Pixels) -> PartWriter | Appender:
        if self.encoding.format == RAW:
            return open_raw(self._raw_file, self.size)
        path = self.part(self.parts)
        writer = PartWriter(path, self.encoding, first, self._max_threads, self._is_prompt)
        self.parts += 1
        return writer


def encode_all(folder: Path, encoding: Encoding, frames: Iterable[Pixels]) -> Draft | None:
    """A draft of these frames, ready to be sealed, or ``None`` if there are none."""
    draft = None
    try:
        for frame in frames:
            draft = draft or Draft(folder, encoding, (frame.shape[0], frame.shape[1]))
            draft.add(frame)
    finally:
        if draft is not None:
            draft.cut()
    return draft


def give_final_names(folder: Path) -> None:
    """To the videos in a folder that is itself about to get its final name."""
    for file in list(folder.rglob(f"*{UNFINISHED}")):
        file.rename(file.with_suffix(""))


def try_encoding(encoding: Encoding) -> None:
    """Encode one frame with a user's own codec settings, so that bad ones fail early."""
    if not (encoding.options or encoding.video_codec or encoding.pixel_format):
        return
    with tempfile.TemporaryDirectory(prefix="torchrl-video-") as folder:
        draft = Draft(Path(folder), encoding, (256, 256))
        try:
            draft.add(np.zeros((256, 256, 3), np.uint8))
            draft.seal()
        except (av.FFmpegError, ValueError) as error:
            raise ValueError(
                f"Cannot write {encoding.format} with video_codec={encoding.codec!r} and "
                f"options={encoding.options}: {error}. Correct them, or leave them out."
            ) from error
