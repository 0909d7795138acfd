"""Spools frames as bare RGB bytes, for those who need them back exactly and at once."""

import math
from pathlib import Path

import numpy as np

from torchrl_video.media.encoding import Size
from torchrl_video.media.pixels import Pixels

# A mapping holds a file descriptor for as long as it lives, so only large files get one.
_MAP_ABOVE = 32 << 20


class RawWriter:
    def __init__(self, path: Path, size: Size) -> None:
        self._file = path.open("ab")
        length = self._file.tell()
        self._file.truncate(length - length % (3 * math.prod(size)))  # Drops a torn frame.

    def add(self, rgb: Pixels) -> None:
        self._file.write(np.ascontiguousarray(rgb).data)

    def close(self) -> None:
        self._file.close()


def map_raw(path: Path, size: Size) -> Pixels:
    """The whole frames in a spool, as a writable ``(T, H, W, 3)`` array that outlives the file."""
    frame_bytes = 3 * math.prod(size)
    count = path.stat().st_size // frame_bytes if path.exists() else 0
    shape = (count, *size, 3)
    if count * frame_bytes > _MAP_ABOVE:
        return np.asarray(np.memmap(path, np.uint8, "c", shape=shape))
    if not count:
        return np.empty(shape, np.uint8)
    return np.fromfile(path, np.uint8, count * frame_bytes).reshape(shape)
