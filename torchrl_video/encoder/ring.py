"""A queue of messages in shared memory, from one writer to one reader.

The writer copies a record into the ring and then sends its position down a pipe. That one small
write commits the record, so the reader never sees half of one, however the writer ends.
"""

import mmap
import os
import struct
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrl_video.media.pixels import Pixels

CAPACITY = 48 << 20
MAX_PAYLOAD = CAPACITY // 4
BELL = struct.Struct("<Q")

# At most 1024 records are in flight, so their positions fit in any pipe and sending never blocks.
_MIN_RECORD = CAPACITY // 1024
_WARM_BYTES = 8 << 20
_ALIGN = 64
_LENGTHS = struct.Struct("<II?")


class Record(NamedTuple):
    header: bytes
    payload: Pixels
    continued: bool  # The payload goes on in the next record.
    end: int


def create_memory() -> int:
    """Open shared memory that has no name, so that it vanishes with its last user."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("torchrl-video-ring")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _ALIGN + CAPACITY)
    return descriptor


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

    def try_write(self, header: bytes, payload: Pixels, continued: bool = False) -> int | None:
        """Copy a record in and return its position, or ``None`` while there is no room."""
        start = _aligned(_LENGTHS.size + len(header))
        length = _record_length(start, payload.size)
        tail = max(self._counters[0], self._floor)
        position = self._head
        offset = position % CAPACITY
        # While the reader keeps up, start over early and stay in memory that the CPU has cached.
        keeps_up = offset > _WARM_BYTES and 4 * max(position - tail, length) < offset
        if tail == position:
            tail = position = self._floor = self._head = position + -offset % CAPACITY
        elif keeps_up or offset + length > CAPACITY:
            position += CAPACITY - offset
        if position + length - tail > CAPACITY:
            return None
        offset = position % CAPACITY
        _LENGTHS.pack_into(self._memory, offset, len(header), payload.size, continued)
        self._memory[offset + _LENGTHS.size : offset + _LENGTHS.size + len(header)] = header
        target = self._bytes[offset + start : offset + start + payload.size]
        np.copyto(target.reshape(payload.shape), payload)
        self._head = position + length
        return position

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever the reader takes a record or reports that it is at work."""
        return self._counters[0], self._counters[1]

    # The reader's side

    def read(self, bells: bytes) -> Iterator[Record]:
        """The records at the positions sent. Their payloads are valid until `release`."""
        for (position,) in BELL.iter_unpack(bells):
            offset = position % CAPACITY
            header_length, size, continued = _LENGTHS.unpack_from(self._memory, offset)
            header_end = _LENGTHS.size + header_length
            start = _aligned(header_end)
            yield Record(
                bytes(self._memory[offset + _LENGTHS.size : offset + header_end]),
                self._bytes[offset + start : offset + start + size],
                continued,
                position + _record_length(start, size),
            )

    def release(self, end: int) -> None:
        self._counters[0] = end

    def report_work(self) -> None:
        self._counters[1] += 1


def _aligned(length: int) -> int:
    return length + -length % _ALIGN


def _record_length(start: int, payload_size: int) -> int:
    return max(_MIN_RECORD, _aligned(start + payload_size))
