"""Spools frames as bare RGB bytes, for those who need them back exactly and at once."""

import math
from pathlib import Path

import numpy as np

from torchrl_video import system
from torchrl_video.media.encoding import Size
from torchrl_video.media.pixels import Pixels

# A mapping holds a file descriptor for as long as it lives, so only large files get one.
_MAP_ABOVE = 32 << 20
_BUFFER = 8 << 10
_MOST_UNWRITTEN = 30


class Appender:
    """Holds no file open, since thousands of envs may each have one."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._unwritten: list[bytes] = []

    def add(self, content: Pixels | bytes) -> None:
        view = (
            memoryview(content)
            if isinstance(content, bytes)
            else np.ascontiguousarray(content).data
        )
        self._size += view.nbytes
        if self._size < _BUFFER and len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(bytes(view))
        else:
            self._write(view)

    def close(self) -> None:
        if self._unwritten:
            self._write(b"")

    def _write(self, content: bytes | memoryview) -> None:
        earlier, self._unwritten, self._size = self._unwritten, [], 0
        with self._path.open("ab") as file:
            file.writelines([*earlier, content])


def open_raw(path: Path, size: Size) -> Appender:
    with path.open("ab") as file:
        length = file.tell()
        file.truncate(length - length % (3 * math.prod(size)))  # Drops a torn frame.
    return Appender(path)


def map_raw(path: Path, size: Size) -> Pixels:
    """The whole frames in a spool, as a writable ``(T, H, W, 3)`` array that outlives the file."""
    frame_bytes = 3 * math.prod(size)
    count = path.stat().st_size // frame_bytes if path.exists() else 0
    shape = (count, *size, 3)
    if count * frame_bytes > _MAP_ABOVE and system.MAPPED_FILES_CAN_GO:
        return np.asarray(np.memmap(path, np.uint8, "c", shape=shape))
    if not count:
        return np.empty(shape, np.uint8)
    return np.fromfile(path, np.uint8, count * frame_bytes).reshape(shape)
