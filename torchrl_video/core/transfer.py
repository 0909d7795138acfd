"""Brings arrays from their device to the host in order, and from CUDA without a wait."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays.host import Array, as_array
from torchrl_video.system.busy import is_interrupt

T = TypeVar("T")

# The ring has room for the most records if they fit into the usual bytes, and always for the least.
_LEAST_RECORDS, _MOST_RECORDS, _USUAL_BYTES = 4, 256, 32 << 20
_ALIGN = 16


class _Receipt(NamedTuple):
    """Follows a record from one GPU.

    Attributes:
        stamp: A byte that is set once the record is here. Unlike the event, it can still be read
            when the GPU has failed.
    """

    event: torch.cuda.Event
    stamp: Array


class _Sent(NamedTuple):
    record: Any
    arrays: list[Array]
    receipts: list[_Receipt]
    start: int
    call: int


class Transfer(Generic[T]):
    """Passes records to ``take`` in order, each once its arrays are on the host.

    The arrays leave at once, for a ring of pinned memory. Those that ``take`` gets last only for
    that call.

    Args:
        may_repeat: A record whose taking is interrupted is taken again. Else it is dropped.

    Attributes:
        waiting: The records that have not been taken.
        failure: The error of a GPU that has failed. What it had not sent by then is lost.
    """

    def __init__(self, take: Callable[[T, list[Array]], None], may_repeat: bool = False) -> None:
        self.waiting: deque[_Sent] = deque()
        self.failure: str | None = None
        self._take, self._may_repeat = take, may_repeat
        self._ring = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._head = 0  # It never goes back, so its place in the ring is a remainder.
        self._calls = 0
        self._ones: dict[torch.device, Tensor] = {}

    @property
    def is_used(self) -> bool:
        return len(self._ring) > 0

    def put(self, record: T, arrays: Sequence[Array] = ()) -> None:
        if self.failure is not None:
            raise RuntimeError(f"The GPU has failed, so nothing more is recorded. {self.failure}")
        arrays = [as_array(array) if isinstance(array, Tensor) else array for array in arrays]
        devices = {array.device for array in arrays if isinstance(array, Tensor)}
        if not (devices or self.waiting):
            self._take(record, arrays)
            return
        sizes = [array.nbytes for array in arrays if isinstance(array, Tensor | np.ndarray)]
        self._make_room(sum(sizes) + _ALIGN * (len(sizes) + len(devices) + 1))
        start, kept = self._head, [*map(self._send, arrays)]
        receipts = [self._receipt(device) for device in devices if device.type == "cuda"]
        self.waiting.append(_Sent(record, kept, receipts, start, self._calls))

    def poll(self) -> None:
        """In each call of the env: pass on what has arrived of the calls before."""
        while self.waiting and (sent := self.waiting[0]).call < self._calls:
            if not all(receipt.event.query() for receipt in sent.receipts):
                break
            self._pass_on()
        self._calls += 1

    def land(self) -> None:
        """Wait for the oldest record."""
        receipts = self.waiting[0].receipts
        try:
            for receipt in receipts:
                receipt.event.synchronize()
        except RuntimeError as error:
            if is_interrupt(error):
                raise
            self.failure = str(error)
            if any(receipt.stamp[0] != 1 for receipt in receipts):
                self.waiting.clear()
                return
        self._pass_on()

    def drain(self) -> None:
        while self.waiting:
            self.land()

    def _pass_on(self) -> None:
        sent = self.waiting[0] if self._may_repeat else self.waiting.popleft()
        self._take(sent.record, sent.arrays)
        if self._may_repeat:
            self.waiting.popleft()

    def _make_room(self, needed: int) -> None:
        wanted = max(_LEAST_RECORDS * needed, min(_MOST_RECORDS * needed, _USUAL_BYTES))
        if wanted > (size := len(self._ring)):
            size = 1 << (wanted - 1).bit_length()  # As torch would round pinned memory up.
            with torch.inference_mode(False):
                is_pinned = torch.cuda.is_initialized()
                self._ring = torch.empty(
                    size, dtype=torch.uint8, device="cpu", pin_memory=is_pinned
                )
        if self._head % size + needed > size:
            self._head += -self._head % size
        while self.waiting and self._head + needed > self.waiting[0].start + size:
            self.land()

    def _next_bytes(self, count: int) -> Tensor:
        start = self._head % self._ring.shape[0]
        self._head += count + -count % _ALIGN
        return self._ring[start : start + count]

    def _send(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            self._head += (
                array.nbytes + -array.nbytes % _ALIGN
            )  # So that the ring limits these too.
            return array.copy()
        if not isinstance(array, Tensor):
            return array
        target = self._next_bytes(array.nbytes).view(array.dtype).view(array.shape)
        target.copy_(array, non_blocking=array.is_cuda)
        return target if array.dtype is torch.bfloat16 else target.numpy()

    def _receipt(self, device: torch.device) -> _Receipt:
        if device not in self._ones:
            self._ones[device] = torch.ones(1, dtype=torch.uint8, device=device)
        target = self._next_bytes(1)
        (stamp := target.numpy())[0] = 0
        target.copy_(self._ones[device], non_blocking=True)
        return _Receipt(torch.cuda.current_stream(device).record_event(), stamp)
