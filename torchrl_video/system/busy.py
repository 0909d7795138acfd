"""Puts off a call that would find its own thread inside a recorder.

That happens when a signal handler, a trigger or a logger asks for a dump. No signal is held back.
"""

import inspect
import signal
import threading
import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar, cast

from torchrl_video import system
from torchrl_video._warnings import warn

P = ParamSpec("P")
T = TypeVar("T")


class _Thread(threading.local):
    """Its locks serve as flags, since no exception can leave one set after its ``with`` block.

    Attributes:
        recording: It is changing a recorder, or writing to the encoder.
        delivering: It is in a dump, or in a logger.
        queued: The calls for `run_queued`.
    """

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self.recording: Any = threading.RLock()
        self.delivering: Any = threading.RLock()
        self.queued: list[Callable[[], object]] = []


this_thread = _Thread()


def queued_if_busy(
    nothing: Callable[[], Any] = lambda: None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For dumps and their kin. One that has to be queued returns ``nothing()``."""

    def decorate(method: Callable[P, T]) -> Callable[P, T]:
        @wraps(method)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if this_thread.recording._is_owned() or this_thread.delivering._is_owned():
                this_thread.queued.append(partial(call, *args, **kwargs))
                return cast(T, nothing())
            try:
                with this_thread.delivering:
                    return method(*args, **kwargs)
            finally:
                run_queued()

        return call

    return decorate


def run_queued() -> None:
    """A call for which it is still too early queues itself again."""
    calls, this_thread.queued = this_thread.queued, []
    for call in calls:
        try:
            call()
        except Exception as error:  # Its caller is gone, and a step must not raise.
            if is_interrupt(error):
                raise
            warn(str(error), RuntimeWarning)


def is_interrupt(error: BaseException) -> bool:
    """Whether an error is meant for the program, and is no failure of the code that it left."""
    if not isinstance(error, Exception):
        return True
    handlers = (getattr(h, "func", h) for h in map(signal.getsignal, signal.valid_signals()))
    codes = [getattr(handler, "__code__", None) for handler in handlers]
    # The first frame has caught it, and would hold it in a cycle once its variables were read.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    return any(frame.f_code in codes or _was_given_its_caller(frame) for frame in frames)


def _was_given_its_caller(frame: FrameType) -> bool:
    """So is a signal handler, which may have removed itself before it raised."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [
        *map(values.get, names),
        *(more if isinstance(more := values.get(rest or ""), tuple) else ()),
    ]
    return frame.f_back is not None and any(value is frame.f_back for value in given)


def _when_not_recording(call: Callable[[], None]) -> None:
    if this_thread.recording._is_owned():
        this_thread.queued.append(partial(_when_not_recording, call))
    else:
        call()


system.after_fork(this_thread.start_over)  # A worker that is forked in a step never leaves it.
system.guard_termination(_when_not_recording)
