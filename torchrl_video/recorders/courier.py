"""One background thread for deliveries that need not hold up the user's."""

import os
import threading
import traceback
from collections.abc import Callable
from queue import SimpleQueue


class _Courier:
    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._started = threading.Lock()

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="torchrl-video-courier", daemon=True).start()

    def submit(self, errand: Callable[[], None]) -> None:
        """Takes no lock, so that even a finalizer may call it."""
        self._errands.put(errand)

    def _run(self) -> None:
        while True:
            try:
                self._errands.get()()
            except Exception:
                traceback.print_exc()  # Later errands must still run: a dump may wait for them.


courier = _Courier()
os.register_at_fork(after_in_child=courier.start_over)
