"""Keeps signal handlers away from a recorder whose state is half changed.

Python runs a handler between any two instructions, even inside its own locks, and the handler may
raise or ask for a dump. So a signal waits until the recorder is done, or is in the user's code. A
second one of the same kind is let through at once.
"""

import signal
import threading
import warnings
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import FrameType
from typing import Any, ParamSpec, TypeVar, cast

from torchrl_video import system

P = ParamSpec("P")
T = TypeVar("T")


class _Thread:
    """Only the main thread runs signal handlers, so only it ever holds a signal back."""

    def __init__(self) -> None:
        self.is_main = threading.current_thread() is threading.main_thread()
        self.is_inside = False
        self.is_holding = False
        self.harmless: list[Any] | None = None  # The handlers, if none is the program's own.
        self.swapped: list[int] = []
        self.signals: dict[int, FrameType | None] = {}
        self.calls: list[Callable[[], object]] = []
        self.raised: BaseException | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = _Thread()


_local = _Local()
_get_handler = import_module("_signal").getsignal  # The public one spends 10 us on enums.
_handlers: dict[int, Any] = {}
_HARMLESS = (signal.default_int_handler, system.on_sigterm)


def protect(function: Callable[..., T], *arguments: Any, may_break: bool = False) -> T:
    """Call ``function`` with signals held back, and with dumps that interrupt it put off.

    Args:
        may_break: A plain KeyboardInterrupt does no harm. Holding it back costs more than a frame.
    """
    thread = _local.thread
    if thread.is_inside:
        was_holding = thread.is_holding
        try:
            _hold(thread, may_break)
            return function(*arguments)
        finally:
            thread.is_holding = was_holding
    try:
        try:
            thread.is_inside = True
            _hold(thread, may_break)
            return function(*arguments)
        finally:
            if thread.swapped or thread.raised:
                _leave(thread)
            thread.is_inside = thread.is_holding = False
    finally:
        if thread.is_inside:  # A signal has interrupted the leaving.
            _leave(thread)
        if thread.signals or thread.calls:
            _catch_up(thread)


def call_user(function: Callable[..., T], *arguments: Any) -> T:
    """Inside `protect`, call code that may block. Signals that came or come are handled at once."""
    thread = _local.thread
    was_holding = thread.is_holding
    try:
        thread.is_holding = False
        _run_handlers(thread)
        return function(*arguments)
    finally:
        thread.is_holding = was_holding


def allow_signals() -> None:
    """For a long wait inside `protect`, at a point where an exception does no harm."""
    _run_handlers(_local.thread)


def is_interrupt(error: BaseException) -> bool:
    """Whether an error is meant for the program, and is no failure of the code that it left."""
    return error is _local.thread.raised or not isinstance(error, Exception)


def between_steps(
    nothing: Callable[[], Any] = lambda: None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Put a call off, and return ``nothing()``, if its thread is inside any recorder."""

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        @wraps(method)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            if not _local.thread.is_inside:
                return method(*args, **kwargs)
            _local.thread.calls.append(partial(method, *args, **kwargs))
            return cast(T, nothing())

        return guarded

    return decorate


def _hold(thread: _Thread, may_break: bool) -> None:
    thread.is_holding = True
    if not thread.is_main:
        return
    handlers = [*map(_get_handler, system.JOB_SIGNALS)]
    if may_break and handlers == thread.harmless:
        return
    own = [h for h in handlers if callable(h) and h not in _HARMLESS]
    thread.harmless = None if own else handlers
    for number, handler in zip(system.JOB_SIGNALS, handlers, strict=True):
        if callable(handler) and handler is not system.on_sigterm:
            thread.swapped.append(number)
            if handler is not _receive:
                _handlers[number] = handler
                system.swap_handler(number, _receive)


def _leave(thread: _Thread) -> None:
    while thread.swapped:
        if _get_handler(number := thread.swapped[-1]) is _receive:
            system.swap_handler(number, _handlers[number])
        thread.swapped.pop()
    thread.is_inside = thread.is_holding = False
    thread.raised = None


def _receive(number: int, frame: FrameType | None) -> None:
    thread = _local.thread
    if thread.is_holding and number not in thread.signals:
        thread.signals[number] = frame
        return
    if number in thread.signals:
        _handle(thread, number, thread.signals.pop(number))
    _handle(thread, number, frame)


def _hold_termination(end_process: Callable[[], None]) -> None:
    """Our own handler holds itself back, which spares each step the swap."""
    _handlers[signal.SIGTERM] = lambda *_: end_process()
    _receive(signal.SIGTERM, None)


def _handle(thread: _Thread, number: int, frame: FrameType | None) -> None:
    try:
        _handlers[number](number, frame)
    except BaseException as error:
        thread.raised = error if thread.is_inside else None
        raise


def _run_handlers(thread: _Thread) -> None:
    if thread.signals:
        number = next(iter(thread.signals))
        try:
            _handle(thread, number, thread.signals.pop(number))
        finally:
            _run_handlers(thread)


def _catch_up(thread: _Thread) -> None:
    try:
        _run_handlers(thread)
    finally:
        while thread.calls:
            try:
                thread.calls.pop(0)()
            except Exception as error:  # Its caller is gone, and a step must not raise.
                warnings.warn(str(error), RuntimeWarning, stacklevel=2)


def _after_fork() -> None:
    """A worker that is forked inside a recorder never leaves it."""
    forked, _local.thread = _local.thread, _Thread()
    _local.thread.is_main = True
    forked.swapped = list(system.JOB_SIGNALS)
    _leave(forked)


system.after_fork(_after_fork)
system.guard_termination(_hold_termination)
