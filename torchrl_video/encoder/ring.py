"""A queue of messages in shared memory, from one writer to one reader.

The writer copies a record into the ring and then sends its position down a pipe. That one small
write commits the record, so the reader never sees half of one, however the writer ends.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrl_video import system
from torchrl_video.encoder.message import Parts
from torchrl_video.media.pixels import Pixels

CAPACITY = 48 << 20
COMMIT = struct.Struct("<Q")

# At most 1024 records are in flight, so their positions fit in any pipe and sending never blocks.
MOST_RECORDS = 1024
_LEAST_CAPACITY = 1 << 20
_WARM_BYTES = 8 << 20
_ALIGN = 64
_START = struct.Struct("<II??")


RecordHeader = tuple[bytes, int]
"""What precedes a payload, and the length of the whole record."""


def make_record_header(
    header: bytes, size: int, is_first: bool = True, is_last: bool = True
) -> RecordHeader:
    prefix = _START.pack(len(header), size, is_first, is_last) + header
    prefix += bytes(-len(prefix) % _ALIGN)
    return prefix, len(prefix) + size + -size % _ALIGN


class Record(NamedTuple):
    """A large payload comes in several, of which one is the first and one the last."""

    header: bytes
    payload: Pixels
    is_first: bool
    is_last: bool
    end: int


def create_memory() -> int:
    """A limit on the size of files holds for this memory too."""
    room = (system.file_size_limit() or 2 * CAPACITY) - _ALIGN
    capacity = max(_LEAST_CAPACITY, min(CAPACITY, room - room % _ALIGN))
    return system.create_shared_memory(_ALIGN + capacity)


class Ring:
    """Positions count bytes from the start and only grow; a record never wraps around."""

    def __init__(self, descriptor: int) -> None:
        self._capacity = os.fstat(descriptor).st_size - _ALIGN
        self.max_payload = self._capacity // 4
        self._memory = mmap.mmap(descriptor, self._capacity + _ALIGN)
        self._bytes = np.frombuffer(self._memory, np.uint8)
        # The reader's position, signs of work and records, and by how much it lowers their limit.
        self._counters = memoryview(self._memory)[self._capacity :].cast("Q")
        self._head = 0
        self._floor = 0
        self._records = 0  # Written, or read.

    # The writer's side

    def try_write(self, start: RecordHeader, parts: Parts) -> int | None:
        """Copy a record in and return its position, or ``None`` while there is no room."""
        if self._records - self._counters[2] + self._counters[3] >= MOST_RECORDS:
            if self._counters[0] != self._head:
                return None
            self._records = self._counters[2]  # An interrupt has kept some from being committed.
        (prefix, length), capacity = start, self._capacity
        position, tail = self._head, self._counters[0]
        if tail < self._floor:
            tail = self._floor
        offset = position % capacity
        if tail == position:
            tail = position = self._floor = self._head = position + -offset % capacity
            offset = 0
        elif offset + length > capacity or (
            # While the reader keeps up, start over early and stay in memory that is cached.
            offset > _WARM_BYTES and 4 * max(position - tail, length) < offset
        ):
            position, offset = position + capacity - offset, 0
        if position + length - tail > capacity:
            return None
        begin = offset + len(prefix)
        self._memory[offset:begin] = prefix
        for part in parts:
            end = begin + part.nbytes
            if part.flags.c_contiguous:  # NumPy is slower to start than a small frame is to copy.
                self._memory[begin:end] = part  # type: ignore[call-overload]
            else:
                np.ndarray(part.shape, part.dtype, self._memory, begin)[...] = part
            begin = end
        self._head = position + length
        self._records += 1
        return position

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever the reader takes a record or reports that it is at work."""
        return self._counters[0], self._counters[1]

    # The reader's side

    def read(self, commits: bytes) -> Iterator[Record]:
        """The records at the positions sent. Their payloads are valid until `release`."""
        for (position,) in COMMIT.iter_unpack(commits):
            offset = position % self._capacity
            self._records += 1
            header_length, size, is_first, is_last = _START.unpack_from(self._memory, offset)
            header_end = _START.size + header_length
            start = header_end + -header_end % _ALIGN
            yield Record(
                self._memory[offset + _START.size : offset + header_end],
                self._bytes[offset + start : offset + start + size],
                is_first,
                is_last,
                position + start + size + -size % _ALIGN,
            )

    def release(self, end: int) -> None:
        self._counters[2], self._counters[0] = self._records, end

    def allow(self, records: float) -> None:
        """The writer waits while so many are unread."""
        self._counters[3] = MOST_RECORDS - round(min(max(records, 4), MOST_RECORDS))

    def report_work(self) -> None:
        self._counters[1] += 1
