"""Lets a SIGTERM that has no handler wait for our last work, and then end the process as usual.

The program must stop at once, in all its threads, and yet the process must stay, or a container
would end. So after the little that only this interpreter can do, the process turns into a new one.
"""

import sys

assert sys.platform != "win32"

import ctypes
import json
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from types import FrameType
from typing import Any, NoReturn

from torchrl_video.system.ending import Stage
from torchrl_video.system.helpers import python_command
from torchrl_video.system.threads import start_thread

_FIRST_SECONDS, _LATER_SECONDS = 5.0, 25.0
_ORDERS = "TORCHRL_VIDEO_LAST_WORK"  # Others can read a process's arguments, but not its variables.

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
        self._first: dict[Stage, Callable[[], object]] = {}
        self._later: dict[Stage, tuple[str, Callable[[], list[Any] | None]]] = {}
        self._installed: int | None = None
        self._has_begun = False
        self._forking = threading.local()

    def add_first(self, stage: Stage, work: Callable[[], object]) -> None:
        """It runs in the handler. Whenever it waits, the program's other threads go on."""
        self._first[stage] = work

    def add_later(
        self, stage: Stage, work: Callable[..., object], arguments: Callable[[], list[Any] | None]
    ) -> None:
        """It runs in the new interpreter, with these JSON values, unless they are ``None``."""
        self._later[stage] = f"{work.__module__}:{work.__name__}", arguments

    def expect(self) -> None:
        """Take the place of the default, if that is what the signal has."""
        if _native_handler(signal.SIGTERM) is None:
            with suppress(ValueError):  # Only the main thread can set a handler.
                signal.signal(signal.SIGTERM, on_sigterm)
                self._installed = _native_handler(signal.SIGTERM)

    def begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        sys.setswitchinterval(_FIRST_SECONDS)
        for number in signal.valid_signals() - {signal.SIGTERM}:
            if callable(signal.getsignal(number)):
                signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGALRM, lambda *_: self._replace_program())
        signal.setitimer(signal.ITIMER_REAL, _FIRST_SECONDS, 0.1)
        self.when_safe(self._work_first)

    def _work_first(self) -> None:
        for _, work in sorted(self._first.items()):
            try:
                work()
            except BaseException:
                traceback.print_exc()
        self._replace_program()

    def _replace_program(self) -> None:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            later = ((name, arguments()) for _, (name, arguments) in sorted(self._later.items()))
            if orders := [order for order in later if order[1] is not None]:
                command = python_command(f"from {__name__} import work_later; work_later()")
                os.execve(
                    command[0], command, os.environ | {_ORDERS: json.dumps(orders, default=str)}
                )
        finally:
            _die()

    def before_fork(self) -> None:
        """A child forgets a signal that its parent's handler has caught, so that must wait."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def in_child(self) -> None:
        self._has_begun = False
        is_ours = signal.getsignal(signal.SIGTERM) is on_sigterm
        if is_ours and _native_handler(signal.SIGTERM) == self._installed:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.after_fork()


def on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(signal.SIGTERM) is on_sigterm:  # Else its successor has called it.
        _termination.begin()


def guard_termination(when_safe: Callable[[Callable[[], None]], None]) -> None:
    _termination.when_safe = when_safe


def work_later() -> None:
    """All that the new interpreter does. It begins with every signal blocked."""

    def work() -> None:
        for name, arguments in orders:
            resolve_name(name)(*arguments)

    try:
        orders = json.loads(os.environ.pop(_ORDERS))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        start_thread("last-work", work).join(_LATER_SECONDS)
    finally:
        _die()


def _die() -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)
    finally:
        os._exit(128 + signal.SIGTERM)  # No such signal ends a container's first process.


_termination = _Termination()
os.register_at_fork(
    before=_termination.before_fork,
    after_in_parent=_termination.after_fork,
    after_in_child=_termination.in_child,
)

at_termination, after_termination = _termination.add_first, _termination.add_later
expect_termination = _termination.expect
