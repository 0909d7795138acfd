"""Brings arrays from their device to the host, in order and without making a step wait."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays.host import Array, as_array

T = TypeVar("T")

CHUNK_BYTES = 16 << 20
_CHUNK_STEPS = 64
_CHUNK_SECONDS = 1.0
_LEAST_SENDS = 2  # So that a chunk is full only after the one before has had time to arrive.
_ALIGN = 16


class _Place(NamedTuple):
    """Where an array lies in a chunk."""

    start: int
    end: int
    shape: tuple[int, ...]
    dtype: str


class Transfer(Generic[T]):
    """Passes records to ``take`` in order, each once its arrays are on the host.

    The arrays gather on their device in a chunk, which fills while the one before is on its way.
    Those that ``take`` gets last only for that call.

    Args:
        may_repeat: A record whose taking is interrupted is taken again. Else it is dropped.

    Attributes:
        waiting: The records that have not been taken.
    """

    def __init__(
        self, take: Callable[[T, list[Array]], None], least_bytes: int = 0, may_repeat: bool = False
    ) -> None:
        self.waiting: deque[tuple[T, list[Any], int]] = deque()
        self._take, self._least_bytes, self._may_repeat = take, least_bytes, may_repeat
        self._chunk = self._pinned = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._launched = 0  # The chunks so far. Each record has the number of its own.
        self._used = self._host_bytes = self._steps = 0
        self._leaves_at = 0.0
        self._stream: torch.cuda.Stream | None = None
        self._arrival: torch.cuda.Event | None = None

    def put(self, record: T, arrays: Sequence[Array] = (), is_urgent: bool = True) -> None:
        """A record that is not urgent waits until its chunk is full, or a second old."""
        arrays = [as_array(array) if isinstance(array, Tensor) else array for array in arrays]
        if on_device := [array for array in arrays if isinstance(array, Tensor)]:
            self._make_room(on_device)
        elif not self.waiting:
            self._take(record, arrays)
            return
        if is_urgent:
            self._leaves_at = 0.0
        elif not self._is_filling:
            self._leaves_at = time.monotonic() + _CHUNK_SECONDS
        self.waiting.append((record, [*map(self._keep, arrays)], self._launched))

    def poll(self) -> None:
        """In each call of the env: pass on what has arrived, and send off what is due."""
        if self._is_flying and (self._arrival is None or self._arrival.query()):
            self.land()
        if self._is_filling:
            self._steps += 1
            is_full = self._steps >= _CHUNK_STEPS or self._host_bytes >= CHUNK_BYTES
            is_due = not self._used or time.monotonic() >= self._leaves_at
            if is_full or (is_due and not self._is_flying):
                self._launch()

    def land(self) -> None:
        """Wait for the chunk that is on its way."""
        if self._is_flying and self._arrival is not None:
            self._arrival.synchronize()
        while self._is_flying:
            record, kept, _ = self.waiting[0] if self._may_repeat else self.waiting.popleft()
            self._take(record, [self._read(x) if isinstance(x, _Place) else x for x in kept])
            if self._may_repeat:
                self.waiting.popleft()

    def drain(self) -> None:
        if self.waiting:
            self._launch()
            self.land()

    @property
    def has_chunk(self) -> bool:
        return len(self._chunk) > 0

    @property
    def _is_flying(self) -> bool:
        return bool(self.waiting) and self.waiting[0][2] < self._launched

    @property
    def _is_filling(self) -> bool:
        return bool(self.waiting) and self.waiting[-1][2] == self._launched

    def _make_room(self, tensors: list[Tensor]) -> None:
        needed, device = sum(tensor.nbytes + _ALIGN for tensor in tensors), tensors[0].device
        if _LEAST_SENDS * needed > len(self._chunk):
            usual = max(self._least_bytes, min(CHUNK_BYTES, 4 * _CHUNK_STEPS * needed))
            self._grow(max(usual, _LEAST_SENDS * needed), device)
        elif self._used + needed > len(self._chunk):
            self._launch()
        if not self._is_filling:
            self._used = 0
        if self._chunk.is_cuda:
            earlier, self._stream = self._stream, torch.cuda.current_stream(self._chunk.device)
            if earlier is not None and earlier != self._stream:
                self._stream.wait_stream(earlier)

    def _grow(self, size: int, device: torch.device) -> None:
        self.drain()
        with torch.inference_mode(False):
            chunk = torch.empty(size, dtype=torch.uint8, device=device)
            pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=chunk.is_cuda)
        self._chunk, self._pinned = chunk, pinned

    def _keep(self, array: Array) -> Any:
        if isinstance(array, np.ndarray):
            self._host_bytes += array.nbytes
            return array.copy()
        if not isinstance(array, Tensor):
            return array
        start, end = self._used, self._used + array.nbytes
        self._chunk[start:end].view(array.dtype).view(array.shape).copy_(array)
        self._used = end + -end % _ALIGN
        return _Place(start, end, tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def _read(self, place: _Place) -> Array:
        return self._pinned.numpy()[place.start : place.end].view(place.dtype).reshape(place.shape)

    def _launch(self) -> None:
        if not self._is_filling:
            return
        self.land()
        target, source = self._pinned[: self._used], self._chunk[: self._used]
        if self._stream is None or not self._used:
            target.copy_(source)
            self._arrival = None
        else:
            # The stream that filled the chunk orders this copy between its writes. Without the
            # device, leaving it would set a stream on GPU 0.
            with torch.cuda.device(source.device), torch.cuda.stream(self._stream):
                target.copy_(source, non_blocking=True)
                self._arrival = self._stream.record_event()
        self._launched += 1
        self._used = self._host_bytes = self._steps = 0
        if not len(source):
            self.land()
