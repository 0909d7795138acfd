"""Brings arrays from their device to the host, in order and without making a step wait."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays.host import Array, as_array

_CHUNK_BYTES = 16 << 20
_CHUNK_STEPS = 64
_LEAST_SENDS = 2  # So that a chunk is full only after the one before has had time to arrive.
_ALIGN = 16


class _Place(NamedTuple):
    """Where an array lies in a chunk."""

    start: int
    end: int
    shape: tuple[int, ...]
    dtype: str


_Call = tuple[Callable[..., object], list[Any]]


class DeviceBuffer:
    """Calls functions in the order given, each once its arrays are on the host.

    With nothing on an accelerator, that is at once. Otherwise the arrays gather there in a chunk,
    which fills while the chunk before it is on its way.
    """

    def __init__(self, least_bytes: int = _CHUNK_BYTES) -> None:
        self._least_bytes = least_bytes
        self._is_urgent = False
        self.is_used = False  # Whether any call has had to wait, without which `end_step` is idle.
        self._chunk = self._pinned = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._filling: deque[_Call] = deque()
        self._flying: deque[_Call] = deque()
        self._used = self._host_bytes = self._steps = 0
        self._stream: torch.cuda.Stream | None = None
        self._arrival: torch.cuda.Event | None = None

    def push(
        self, function: Callable[..., object], *arrays: Array, given: tuple[Any, ...] = ()
    ) -> None:
        """Have ``function`` called with ``given`` and NumPy arrays, which last only that long."""
        waits = self._filling or self._flying
        for array in arrays:
            if type(array) is not np.ndarray and array is not None:
                break
        else:
            if not waits:
                function(*given, *arrays)
                return
        function = partial(function, *given)
        arrays = tuple(as_array(a) if isinstance(a, Tensor) else a for a in arrays)
        if on_device := [array for array in arrays if isinstance(array, Tensor)]:
            self._make_room(on_device)
        if on_device or self._filling or self._flying:
            self.is_used = True
            self._filling.append((function, [self._keep(array) for array in arrays]))
        else:
            function(*arrays)

    def after(self, function: Callable[..., object], *arrays: Array) -> None:
        """Like `push`, for a call that is not to wait until the chunk is full."""
        self.push(function, *arrays)
        self._is_urgent = bool(self._filling)

    def end_step(self) -> None:
        """Pass on what has arrived, and send off a chunk that has waited long enough."""
        if self._flying and (self._arrival is None or self._arrival.query()):
            self.land()
        if self._filling:
            self._steps += 1
            is_full = self._steps >= _CHUNK_STEPS or self._host_bytes >= _CHUNK_BYTES
            if is_full or ((self._is_urgent or not self._used) and not self._flying):
                self._launch()

    def land(self) -> None:
        """Wait for the chunk that is on its way."""
        self._land()

    def drain(self) -> None:
        """Make every call that waits."""
        if self._filling or self._flying:
            self._launch()
            self.land()

    def _make_room(self, tensors: list[Tensor]) -> None:
        needed, device = sum(tensor.nbytes + _ALIGN for tensor in tensors), tensors[0].device
        if _LEAST_SENDS * needed > len(self._chunk):
            usual = max(self._least_bytes, min(_CHUNK_BYTES, 4 * _CHUNK_STEPS * needed))
            self._grow(max(usual, _LEAST_SENDS * needed), device)
        elif self._used + needed > len(self._chunk):
            self._launch()
        if self._chunk.is_cuda:
            earlier, self._stream = self._stream, torch.cuda.current_stream(self._chunk.device)
            if earlier is not None and earlier != self._stream:
                self._stream.wait_stream(earlier)

    def _grow(self, size: int, device: torch.device) -> None:
        self.drain()
        with torch.inference_mode(False):
            self._chunk = torch.empty(size, dtype=torch.uint8, device=device)
            self._pinned = torch.empty(
                size, dtype=torch.uint8, device="cpu", pin_memory=self._chunk.is_cuda
            )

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

    def _launch(self) -> None:
        if not self._filling:
            return
        self._land()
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
        self._flying, self._filling, is_empty = self._filling, deque(), not self._used
        self._used = self._host_bytes = self._steps = 0
        self._is_urgent = False
        if is_empty:
            self._land()

    def _land(self) -> None:
        if not self._flying:
            return
        if self._arrival is not None:
            self._arrival.synchronize()
        memory = self._pinned.numpy()
        while self._flying:
            function, kept = self._flying.popleft()
            function(*(_read(memory, item) if isinstance(item, _Place) else item for item in kept))


def _read(memory: Array, place: _Place) -> Array:
    return memory[place.start : place.end].view(place.dtype).reshape(place.shape)
