"""A queue of messages in shared memory, from one writer to one reader.

The writer copies a record into the ring and then sends its position down a pipe. That one small
write commits the record, so the reader never sees half of one, however the writer ends.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrl_video import system
from torchrl_video.media.pixels import Pixels

CAPACITY = 48 << 20
MAX_PAYLOAD = CAPACITY // 4
COMMIT = struct.Struct("<Q")

# At most 1024 records are in flight, so their positions fit in any pipe and sending never blocks.
_MIN_RECORD = CAPACITY // 1024
_WARM_BYTES = 8 << 20
_ALIGN = 64
_START = struct.Struct("<II?")


class RecordHeader(NamedTuple):
    """What precedes a payload, and the length of the whole record."""

    prefix: bytes
    length: int


def make_record_header(header: bytes, size: int, continued: bool = False) -> RecordHeader:
    prefix = _START.pack(len(header), size, continued) + header
    prefix += bytes(-len(prefix) % _ALIGN)
    return RecordHeader(prefix, _record_length(len(prefix) + size))


def _record_length(used: int) -> int:
    return max(_MIN_RECORD, used + -used % _ALIGN)


class Record(NamedTuple):
    header: bytes
    payload: Pixels
    continued: bool  # The payload goes on in the next record.
    end: int


def create_memory() -> int:
    return system.create_shared_memory(_ALIGN + CAPACITY)


class Ring:
    """Positions count bytes from the start and only grow; a record never wraps around."""

    def __init__(self, descriptor: int) -> None:
        memory = memoryview(mmap.mmap(descriptor, _ALIGN + CAPACITY))
        self._counters = memory[:16].cast("Q")
        self._memory = memory[_ALIGN:]
        self._bytes = np.frombuffer(self._memory, np.uint8)
        self._head = 0
        self._floor = 0

    # The writer's side

    def try_write(self, start: RecordHeader, payload: Pixels) -> int | None:
        """Copy a record in and return its position, or ``None`` while there is no room."""
        prefix, length = start
        position, tail = self._head, self._counters[0]
        if tail < self._floor:
            tail = self._floor
        offset = position % CAPACITY
        if tail == position:
            tail = position = self._floor = self._head = position + -offset % CAPACITY
            offset = 0
        elif offset + length > CAPACITY or (
            # While the reader keeps up, start over early and stay in memory that is cached.
            offset > _WARM_BYTES and 4 * max(position - tail, length) < offset
        ):
            position, offset = position + CAPACITY - offset, 0
        if position + length - tail > CAPACITY:
            return None
        begin = offset + len(prefix)
        self._memory[offset:begin] = prefix
        try:  # With cold caches, NumPy is slower to start than a small frame is to copy.
            self._memory[begin : begin + payload.size] = payload.data.cast("B")
        except TypeError:  # It has gaps, or is empty.
            np.ndarray(payload.shape, np.uint8, self._memory, begin)[...] = payload
        self._head = position + length
        return position

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever the reader takes a record or reports that it is at work."""
        return self._counters[0], self._counters[1]

    # The reader's side

    def read(self, commits: bytes) -> Iterator[Record]:
        """The records at the positions sent. Their payloads are valid until `release`."""
        for (position,) in COMMIT.iter_unpack(commits):
            offset = position % CAPACITY
            header_length, size, continued = _START.unpack_from(self._memory, offset)
            header_end = _START.size + header_length
            start = header_end + -header_end % _ALIGN
            yield Record(
                bytes(self._memory[offset + _START.size : offset + header_end]),
                self._bytes[offset + start : offset + start + size],
                continued,
                position + _record_length(start + size),
            )

    def release(self, end: int) -> None:
        self._counters[0] = end

    def report_work(self) -> None:
        self._counters[1] += 1
