"""Arrays that are compressed one by one: each is a length of four bytes, and that much zlib."""

import os
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from torchrl_video.media.pixels import Pixels
from torchrl_video.paths import AnyPath

_LENGTH = 4
_LEVEL = 3  # On depth, 6 is a fifth smaller and takes twice the time.

ZEROS = bytes(_LENGTH)
"""A block without content stands for an array of zeros."""


def to_block(content: Pixels) -> bytes:
    if not content.any():
        return ZEROS
    packed = zlib.compress(content.data, _LEVEL)
    return len(packed).to_bytes(_LENGTH, "little") + packed


def block_ends(path: AnyPath, start: int = 0) -> list[int]:
    """``start``, and where each whole block after it ends."""
    ends = [start]
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        while True:
            file.seek(ends[-1])
            end = ends[-1] + _LENGTH + int.from_bytes(file.read(_LENGTH), "little")
            if end > size:
                return ends
            ends.append(end)


class ArrayFile:
    def __init__(self, path: AnyPath, width: int) -> None:
        self._path, self._width, self._ends = path, width, np.array(block_ends(path))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def read(self, indices: Iterable[int]) -> Iterator[Pixels]:
        with self._path.open("rb", buffering=0) as file:
            for index in indices:
                start, end = self._ends[index : index + 2].tolist()
                file.seek(start + _LENGTH)
                yield self._unpack(file.read(end - start - _LENGTH))

    def _unpack(self, packed: bytes) -> Pixels:
        if not packed:
            return np.zeros(self._width, np.uint8)
        try:
            content = zlib.decompressobj().decompress(packed, self._width + 1)
        except zlib.error:
            content = b""
        if len(content) != self._width:
            raise ValueError(f"{self._path} is damaged: it has no array of {self._width} bytes.")
        return np.frombuffer(content, np.uint8)
