"""Ends recordings that nobody closed, and keeps a forked child out of its parent's."""

import atexit
import multiprocessing.util
import os
import sys
import warnings
from functools import partial
from typing import Protocol
from weakref import WeakSet

from torchrl_video.encoder.client import stop_encoder
from torchrl_video.recorders.courier import courier


class Recording(Protocol):
    @property
    def idle(self) -> bool:
        """Whether every ended clip has been delivered."""

    def close(self, *, wait: bool = ...) -> None: ...

    def start_over(self) -> None:
        """Forget all state without touching it."""


_all: WeakSet[Recording] = WeakSet()
_active: dict[Recording, bool] = {}  # Whether it has been abandoned.
_exit_hook_pid: int | None = None
_is_exiting = False


def track(recording: Recording) -> None:
    _all.add(recording)


def activate(recording: Recording) -> None:
    """Keep a recording that has begun alive until its clips are safe."""
    global _exit_hook_pid
    for other, abandoned in list(_active.items()):
        if abandoned and other.idle:
            _active.pop(other, None)
    _active[recording] = False
    courier.start()
    if _exit_hook_pid != os.getpid():
        _exit_hook_pid = os.getpid()
        # Registered this late, it runs before the hooks of the trackers that it delivers to.
        atexit.register(_at_exit)
        # A forked worker runs only this kind of hook.
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=100)


def is_cut_short() -> bool:
    """Whether recorders are being closed because the program ends, and not because it is done."""
    return _is_exiting or isinstance(sys.exception(), KeyboardInterrupt | SystemExit)


def abandon(recording: Recording) -> None:
    """Called by the garbage collector, at any moment, when the last handle is gone."""
    if recording in _active:
        courier.submit(partial(_close_abandoned, recording))


def _close_abandoned(recording: Recording) -> None:
    _close(recording, wait=False)
    _active[recording] = True


def _close(recording: Recording, wait: bool) -> None:
    try:
        recording.close(wait=wait)
    except Exception as error:
        warnings.warn(f"While closing a recorder that was left open: {error}", stacklevel=1)


def _at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    try:
        while _active:
            _close(_active.popitem()[0], wait=True)
    finally:
        stop_encoder()


def _after_fork() -> None:
    _active.clear()
    for recording in list(_all):
        recording.start_over()


os.register_at_fork(after_in_child=_after_fork)
