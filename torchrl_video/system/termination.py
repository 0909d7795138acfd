"""Lets a SIGTERM that has no handler wait for our last work, and then end the process as usual."""

import sys

from torchrl_video.system.ending import Stage

assert sys.platform != "win32"

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from torchrl_video.system.threads import start_thread

_MOST_SECONDS = 30.0

# `signal.getsignal` does not know of handlers that native code has set, as pygame does.
_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)


class _Termination:
    """
    Attributes:
        when_safe: Calls a function now, or as soon as the code that is interrupted can bear it.
    """

    def __init__(self) -> None:
        self.when_safe: Callable[[Callable[[], None]], None] = lambda function: function()
        self._work: dict[Stage, tuple[Callable[[], object], float]] = {}
        self._installed: int | None = None
        self._forking = threading.local()

    def add(self, stage: Stage, work: Callable[[], object], seconds: float = _MOST_SECONDS) -> None:
        self._work[stage] = work, seconds

    def expect(self) -> None:
        """Take the place of the default, if that is what the signal has."""
        if _native_handler(signal.SIGTERM) is None:
            with suppress(ValueError):  # Only the main thread can set a handler.
                signal.signal(signal.SIGTERM, on_sigterm)
                self._installed = _native_handler(signal.SIGTERM)

    def end_process(self) -> None:
        """On the main thread, which runs no more of the program, and none of its handlers."""
        try:
            for number in signal.valid_signals():
                if callable(own := signal.getsignal(number)) and own != signal.default_int_handler:
                    signal.signal(number, lambda *_: None)
            deadline = time.monotonic() + _MOST_SECONDS
            for _, (work, seconds) in sorted(self._work.items()):
                start_thread("last-work", work).join(min(seconds, deadline - time.monotonic()))
        finally:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
                signal.raise_signal(signal.SIGTERM)
            finally:
                os._exit(128 + signal.SIGTERM)  # No such signal ends a container's first process.

    def before_fork(self) -> None:
        """A child forgets a signal that its parent's handler has caught, so that must wait."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def in_child(self) -> None:
        is_ours = signal.getsignal(signal.SIGTERM) is on_sigterm
        if is_ours and _native_handler(signal.SIGTERM) == self._installed:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.after_fork()


def on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(signal.SIGTERM) is on_sigterm:  # Else its successor has called it.
        _termination.when_safe(_termination.end_process)


def guard_termination(when_safe: Callable[[Callable[[], None]], None]) -> None:
    _termination.when_safe = when_safe


_termination = _Termination()
os.register_at_fork(
    before=_termination.before_fork,
    after_in_parent=_termination.after_fork,
    after_in_child=_termination.in_child,
)

at_termination, expect_termination = _termination.add, _termination.expect
