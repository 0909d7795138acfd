"""Joins the parts of a draft into a fragmented mp4 that grows, and is never written again."""

import struct
from collections.abc import Iterator
from pathlib import Path

from torchrl_video.media.encoding import Encoding
from torchrl_video.media.reader import open_video


class Fragments:
    """For parts whose frames are not reordered. A fragment can move, once its time is corrected."""

    def __init__(self) -> None:
        self.parts = self.frames = self._ticks = 0

    def add(self, part: Path, encoding: Encoding) -> Iterator[bytes]:
        """Yield what is to be appended for the next part."""
        header = bytearray()
        for kind, box in _boxes(part):
            if kind == b"moof":
                header = bytearray(box)
            elif kind == b"mdat":
                self._ticks = self._ticks or _ticks_of_a_frame(part, encoding)
                # Each field follows its box's name, version and flags.
                struct.pack_into(">Q", header, header.index(b"tfdt") + 8, self.frames * self._ticks)
                self.frames += struct.unpack_from(">I", header, header.index(b"trun") + 8)[0]
                yield from (bytes(header), box)
            elif kind in (b"ftyp", b"moov") and not self.parts:
                yield box
        self.parts += 1


def _boxes(part: Path) -> Iterator[tuple[bytes, bytes]]:
    """The kind and bytes of those that are whole."""
    with part.open("rb") as file:
        while (size := int.from_bytes(start := file.read(4), "big")) >= 8:
            if len(box := start + file.read(size - 4)) < size:
                return
            yield box[4:8], box


def _ticks_of_a_frame(part: Path, encoding: Encoding) -> int:
    with open_video(part) as container:
        return round(1 / (encoding.rate * (container.streams.video[0].time_base or 1)))
