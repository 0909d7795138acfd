"""Events that wait for their flags to reach the host, so that no step has to."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.core.transfer import DeviceBuffer

_MOST_BYTES = 256 << 20


class LateEvents:
    """Replays events in order, each with its flags and rewards as NumPy arrays.

    The flags leave at once, so an event is as late as the accelerator is behind the program, which
    is mostly one step. The copies of its images stay on their device.

    Args:
        on_loss: Is called when an event has raised. Those after it are dropped.

    Attributes:
        count: The events that have not been replayed.
    """

    def __init__(self, on_loss: Callable[[], None]) -> None:
        self._on_loss = on_loss
        self.count = 0
        self._buffer = DeviceBuffer(least_bytes=0)
        self._arrived: deque[tuple[Callable[[], object], int]] = deque()
        self._bytes = 0
        self._lock = threading.RLock()  # A dump may come from another thread.

    def add(
        self,
        replay: Callable[..., object],
        *columns: Array,
        exact: Iterable[Array] = (),
        size: int = 0,
    ) -> None:
        """``replay`` will get ``columns`` and then ``exact``, all with a value for each env.

        Args:
            columns: Flags and rewards, which travel together.
            exact: Arrays that keep their dtype.
            size: That of the event's copies.
        """
        tensors = [column for column in columns if isinstance(column, Tensor)]
        kept = [column.copy() if isinstance(column, np.ndarray) else column for column in columns]
        table = None
        if tensors:
            device = tensors[0].device
            dtype = host.widest_float(device)
            table = torch.stack([tensor.to(device, dtype) for tensor in tensors])
        arrive = partial(self._arrive, replay, kept, size)
        self._send_off(arrive, size, table, *exact)

    def replay_arrived(self) -> None:
        self._replay(self._take_arrived)

    def replay_all(self) -> None:
        self._replay(self._buffer.drain)

    def _send_off(self, arrive: Callable[..., None], size: int, *arrays: Array) -> None:
        with self._lock:
            self._buffer.after(arrive, *arrays)
            self.count += 1
            self._bytes += size

    def _take_arrived(self) -> None:
        if self._bytes > _MOST_BYTES:
            self._buffer.land()
        self._buffer.end_step()

    def _arrive(
        self,
        replay: Callable[..., object],
        kept: list[Array],
        size: int,
        table: Array,
        *exact: Array,
    ) -> None:
        rows = iter(() if table is None else table)
        columns = [
            next(rows).astype(bool if column.dtype is torch.bool else float)
            if isinstance(column, Tensor)
            else column
            for column in kept
        ]
        self._arrived.append((partial(replay, *columns, *map(host.copy, exact)), size))

    def _replay(self, fetch: Callable[[], None]) -> None:
        with self._lock:
            fetch()
            try:
                while self._arrived:
                    replay, size = self._arrived.popleft()
                    replay()
                    self.count -= 1  # Only now, so that no other thread's event overtakes it.
                    self._bytes -= size
            except BaseException:
                self._buffer.drain()
                self._arrived.clear()
                self.count = self._bytes = 0
                self._on_loss()
                raise
