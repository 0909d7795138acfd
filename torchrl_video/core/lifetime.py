"""The one owner of what happens to recorders at exit, when they are collected, and in a fork."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from weakref import WeakSet, ref

from torchrl_video import system
from torchrl_video._warnings import warn
from torchrl_video.compat.hydra import error_that_hydra_caught

_PRUNE_SECONDS = 0.5

_inherited: list[object] = []


class Recording(ABC):
    """Is closed when it is dropped or the program ends, if it is open then.

    Nothing here keeps a recording alive, since it may refer to a whole trainer, except for the
    time in which one that was dropped still has something to deliver.
    """

    is_open = False

    def __init__(self) -> None:
        self.start_over()
        _process.everyone.add(self)

    def __del__(self) -> None:
        if self.is_open and not sys.is_finalizing():
            _process.abandon(self)

    @abstractmethod
    def start_over(self) -> None:
        """Forget all state without touching it, as in a forked child."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def close_in_background(self) -> None:
        """End what is open, and leave what needs the user's thread to `close`."""

    @abstractmethod
    def settle(self) -> None:
        """Give the encoder all that still waits, as on an accelerator. The process is dying."""

    @abstractmethod
    def deliver_in_background(self) -> bool:
        """Do what does not need the user's thread, and return whether nothing is left."""

    def mark_open(self, needs: object) -> None:
        """``needs`` is kept from the collector, which would close a logger."""
        self.is_open = True
        _process.start()
        _process.open[id(self)] = (ref(self), needs)

    def mark_closed(self) -> None:
        self.is_open = False
        _process.open.pop(id(self), None)


def is_stopping() -> bool:
    """Whether recorders are being closed because the program ends, and not because it is done."""
    return _process.is_exiting or isinstance(sys.exc_info()[1], KeyboardInterrupt | SystemExit)


def is_interrupted() -> bool:
    """Whether a Ctrl-C is being handled, or has ended the program."""
    last = getattr(sys, "last_value", None) if _process.is_exiting else None
    return isinstance(sys.exc_info()[1] or last, KeyboardInterrupt)


def fatal_error() -> Exception | None:
    """The one that is on its way through this thread, or that has ended the program."""
    error = sys.exc_info()[1]
    if error is None and _process.is_exiting and not hasattr(sys, "ps1"):  # A prompt goes on.
        error = getattr(sys, "last_value", None) or error_that_hydra_caught()
    return error if isinstance(error, Exception) else None


class _Process:
    def __init__(self) -> None:
        self.everyone: WeakSet[Recording] = WeakSet()
        self.start_over()

    def start_over(self) -> None:
        for recording in list(self.everyone):
            # To free the parent's pinned memory, a child would call CUDA, which it must not.
            _inherited.append(dict(vars(recording)))
            recording.is_open = False
            recording.start_over()
        self.open: dict[int, tuple[ref[Recording], object]] = {}
        self.is_exiting = False
        self._abandoned: set[Recording] = set()
        self._to_close: SimpleQueue[Recording] = SimpleQueue()
        self._is_started = threading.Lock()

    def start(self) -> None:
        if self._is_started.acquire(blocking=False):
            system.expect_the_end()
            system.start_thread("closer", self._run)

    def abandon(self, recording: Recording) -> None:
        """Called by the garbage collector, at any moment, so it takes no lock."""
        self._abandoned.add(recording)
        self._to_close.put(recording)

    def _run(self) -> None:
        while True:
            self._close_next()

    def _close_next(self) -> None:
        try:
            recording = self._to_close.get(timeout=_PRUNE_SECONDS if self._abandoned else None)
        except Empty:
            for dropped in self._abandoned.copy():
                if self._to_close.empty() and dropped.deliver_in_background():
                    dropped.mark_closed()
                    self._abandoned.discard(dropped)
        else:
            _close(recording, waits=False)

    def close_all(self) -> None:
        self.is_exiting = True
        for recording in self._still_open():
            _close(recording, waits=True)
            recording.mark_closed()

    def settle_all(self) -> None:
        for recording in self._still_open():
            with suppress(Exception):  # One whose device has failed must not hold up the others.
                recording.settle()

    def _still_open(self) -> Iterator[Recording]:
        known = [reference() for reference, _ in reversed(list(self.open.values()))]
        return (r for r in (*known, *self._abandoned.copy()) if r is not None and r.is_open)


def _close(recording: Recording, waits: bool) -> None:
    try:
        recording.close() if waits else recording.close_in_background()
    except Exception as error:
        warn(f"While closing a recorder that was left open: {error}")


_process = _Process()
system.after_fork(_process.start_over)
system.at_exit(system.Stage.RECORDERS, _process.close_all)
system.at_termination(system.Stage.RECORDERS, _process.settle_all)
