"""The drawing processes of this one. They are started as they are needed, one for a free core."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torchrl_video import system
from torchrl_video.sinks.later.drawer import Failure, Order

_MOST = 8
_CALLED_OFF = Failure("Ctrl-C has stopped the drawing of a clip.", is_error=False)


class _Drawer:
    def __init__(self) -> None:
        command = system.python_command("from torchrl_video.sinks.later.drawer import main; main()")
        command += [os.getcwd()] * ("" in sys.path)  # Where a notebook finds its modules.
        # A function that is written for JAX must not take most of the GPU, as JAX would.
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONFAULTHANDLER": "1", **os.environ}
        self.is_used = False
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process: Any = subprocess.Popen(command, env=env, **pipes)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def carry_out(self, order: Order, hear: Callable[[Warning | None], None]) -> Any:
        self.is_used = True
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

    def kill(self) -> None:
        self._process.kill()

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

    def stop(self) -> None:
        for drawer in self._all:
            drawer.stop()

    @contextmanager
    def lend(self, fresh: bool) -> Iterator[_Drawer]:
        with self._lock:
            for drawer in [drawer for drawer in self._idle if not drawer.is_alive]:
                self._idle.remove(drawer)
                self._all.remove(drawer)
                drawer.stop()
            if fresh or not self._idle:
                self._all.append(drawer := _Drawer())
            else:
                drawer = self._idle.pop()
        yield drawer
        self._idle.append(drawer)


class Drawing:
    """That of one clip, which begins when a drawer is free.

    Args:
        prepare: It is called at once, on a thread, however many clips wait to be drawn.
        hear: Gets ``None`` for each frame, and any warnings.

    Attributes:
        result: Waits for a `Failure`, or for what `paint` returns.
    """

    def __init__(
        self, prepare: Callable[[], Order | None], hear: Callable[[Warning | None], None]
    ) -> None:
        self._hear, self._is_called_off = hear, False
        self._drawer: _Drawer | None = None
        order = _drawers.preparing.submit(prepare)
        self.result = _drawers.threads.submit(lambda: self._draw(order.result())).result

    def call_off(self) -> None:
        self._is_called_off = True
        if (drawer := self._drawer) is not None:
            drawer.kill()

    def _draw(self, order: Order | None, fresh: bool = False) -> Any:
        if order is None or self._is_called_off:
            return [] if order is None else _CALLED_OFF
        with _drawers.lend(fresh) as drawer:
            self._drawer, was_used = drawer, drawer.is_used
            answer = _CALLED_OFF if self._is_called_off else drawer.carry_out(order, self._hear)
            self._drawer = None
        # One that has drawn before may have ended, or hold libraries that clash with these.
        if (
            isinstance(answer, Failure)
            and not drawer.is_alive
            and (was_used or self._is_called_off)
        ):
            return self._draw(order, fresh=True)
        return answer


_drawers = _Drawers()
system.after_fork(_drawers.start_over)
system.at_exit(system.Stage.ENCODERS, _drawers.stop)
