"""Holds Ctrl-C back while a recorder changes its state, so that it is never left half changed.

Python raises KeyboardInterrupt between any two instructions, even inside its own locks. The same
goes for a handler of SIGTERM that raises. A second signal is let through at once. Other handlers
run when they will, so a dump that one of them asks for is put off instead.
"""

import os
import signal
import threading
import warnings
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import FrameType
from typing import Any, ParamSpec, TypeVar, cast
from weakref import ref

_SIGNALS = (int(signal.SIGINT), int(signal.SIGTERM))
_plain: Any = import_module("_signal")  # The public functions spend 10 us on enums.

P = ParamSpec("P")
T = TypeVar("T")


class _Deferral:
    """Only the main thread runs signal handlers, so only it uses this."""

    def __init__(self) -> None:
        self.thread = threading.main_thread().ident
        self._depth = 0
        self._handlers: dict[int, Any] = {}
        self._pending: tuple[int, FrameType | None] | None = None

    def begin(self) -> None:
        if not self._depth:
            for number in _SIGNALS:
                if callable(handler := _plain.getsignal(number)) and handler != self._receive:
                    self._handlers[number] = handler
                    _plain.signal(number, self._receive)
        self._depth += 1

    def end(self) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth:
            self._restore()
            self.deliver()

    def deliver(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            self._handlers[pending[0]](*pending)

    def handler_of(self, number: int) -> Any:
        handler = _plain.getsignal(number)
        return self._handlers[number] if handler == self._receive else handler

    def after_fork(self) -> None:
        self.thread, self._depth, self._pending = threading.get_ident(), 0, None
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            if _plain.getsignal(number) == self._receive:
                _plain.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._depth and self._pending is None:
            self._pending = (number, frame)
            return
        if not self._depth:  # `begin` or `end` is half done, and may not get any further.
            self._restore()
        self.deliver()
        self._handlers[number](number, frame)


_deferral = _Deferral()
os.register_at_fork(after_in_child=_deferral.after_fork)


class SteadyLock:
    """A re-entrant lock whose holder is not interrupted.

    Attributes:
        plain: Lets signals through. Whoever uses it must call `catch_up`, or `break_off`.
        put_off: The calls that came while it was held.
    """

    def __init__(self) -> None:
        self.plain: Any = threading.RLock()
        self.put_off: list[Callable[[], object]] = []
        self._pid = os.getpid()
        _locks.add(ref(self, _locks.discard))

    def __enter__(self) -> None:
        if threading.get_ident() != _deferral.thread:
            self.plain.acquire()
            return
        _deferral.begin()
        try:
            self.plain.acquire()
        except BaseException:
            _deferral.end()
            raise

    def __exit__(self, *exception: object) -> None:
        self.plain.release()
        if threading.get_ident() == _deferral.thread:
            _deferral.end()
        if self.put_off:
            self.catch_up()

    @property
    def is_held_here(self) -> bool:
        """By this thread. A worker that is forked inside a step never leaves that step."""
        return self.plain._is_owned() and self._pid == os.getpid()

    def break_off(self) -> None:
        """After an exception in a block under `plain`, which may have come as the block ended."""
        if self.is_held_here:
            self.plain.release()
        self.catch_up()

    def catch_up(self) -> None:
        calls, self.put_off = self.put_off, []
        for call in calls:
            try:
                call()
            except Exception as error:  # Its caller is gone, and a step must not raise.
                warnings.warn(str(error), RuntimeWarning, stacklevel=2)


_locks: set[ref[SteadyLock]] = set()  # Unlike a WeakSet, it can be copied while threads add to it.


def between_steps(
    nothing: Callable[[], Any] = lambda: None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Put a call off, and return ``nothing()``, if its thread is inside any recorder."""

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        @wraps(method)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            for lock in [reference() for reference in _locks.copy()]:
                if lock is not None and lock.is_held_here:
                    lock.put_off.append(partial(guarded, *args, **kwargs))
                    return cast(T, nothing())
            return method(*args, **kwargs)

        return guarded

    return decorate


def has_own_handlers() -> bool:
    """Whether one of these signals runs a function of the program's."""
    handlers = (_deferral.handler_of(number) for number in _SIGNALS)
    return any(callable(h) and h is not signal.default_int_handler for h in handlers)


def allow_interrupt() -> None:
    """For a long wait, at a point where an exception does no harm."""
    if threading.get_ident() == _deferral.thread:
        _deferral.deliver()
