"""The drawing processes of this one. They are started as they are needed, one for a free core."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from torchrl_video import system
from torchrl_video.sinks.later.drawer import Failure, Order

_MOST = 8


class _Drawer:
    def __init__(self) -> None:
        command = system.python_command("from torchrl_video.sinks.later.drawer import main; main()")
        command += [os.getcwd()] * ("" in sys.path)  # Where a notebook finds its modules.
        # A function that is written for JAX must not take most of the GPU, as JAX would.
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONFAULTHANDLER": "1", **os.environ}
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process: Any = subprocess.Popen(command, env=env, **pipes)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def carry_out(self, order: Order, hear: Callable[[Warning | None], None]) -> Any:
        try:
            pickle.dump(order, self._process.stdin)
            self._process.stdin.flush()
            while not isinstance(answer := pickle.load(self._process.stdout), list | Failure):
                hear(answer)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            return Failure(
                f"the process that draws has crashed, with status {self._process.returncode}."
            )
        return answer

    def let_go(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError, ValueError):
                pipe.raw.close()

    def stop(self) -> None:
        self.let_go()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        self.let_go()
        self._process.returncode = 0


class _Drawers:
    def __init__(self) -> None:
        self._all: list[_Drawer] = []
        self.start_over()

    def start_over(self) -> None:
        """In a forked child, whose copies of the pipes would keep its parent's drawers alive."""
        for drawer in self._all:
            drawer.disown()
        self._all, self._idle, self._lock = [], list[_Drawer](), threading.Lock()
        self.preparing = system.Pool("states", 1)
        self.threads = system.Pool("drawing", max(1, min(_MOST, system.usable_cores() - 1)))

    def draw(self, order: Order, hear: Callable[[Warning | None], None]) -> Any:
        drawer = self._take()
        try:
            return drawer.carry_out(order, hear)
        finally:
            self._idle.append(drawer)

    def stop(self) -> None:
        for drawer in self._all:
            drawer.stop()

    def _take(self) -> _Drawer:
        with self._lock:
            while self._idle:
                if (drawer := self._idle.pop()).is_alive:
                    return drawer
                self._all.remove(drawer)
                drawer.stop()
            self._all.append(drawer := _Drawer())
            return drawer


def draw_soon(prepare: Callable[[], Order], hear: Callable[[Warning | None], None]) -> Future[Any]:
    """Its result is a `Failure`, or what `paint` returns.

    Args:
        prepare: It is called at once, on a thread, however many clips wait to be drawn.
        hear: Gets ``None`` for each frame, and any warnings.
    """
    order = _drawers.preparing.submit(prepare)
    return _drawers.threads.submit(lambda: _drawers.draw(order.result(), hear))


_drawers = _Drawers()
system.after_fork(_drawers.start_over)
system.at_exit(system.Stage.ENCODERS, _drawers.stop)
