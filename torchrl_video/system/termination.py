"""Lets a SIGTERM that has no handler wait for some last work, and then end the process as usual.

A handler in Python would show in ``signal.getsignal``, where other libraries look for one to call,
and would wait for the main thread. That of ``faulthandler`` crashes while other threads run.

So the handler is the C library's ``siginterrupt(number, flag)``, whose flag is then the pointer
that a handler gets as its second argument. All it does is clear the signal's own ``SA_RESTART``,
which a thread watches. The program's own handler replaces it at any time.
"""

import sys

assert sys.platform != "win32"

import atexit
import ctypes
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable

from torchrl_video.system.posix import (
    SA_NODEFER,
    SA_RESETHAND,
    SA_RESTART,
    SA_SIGINFO,
    SignalAction,
    set_signal_action,
    signal_action,
)

_MOST_SECONDS = 30.0
_POLL_SECONDS = 0.05
_HANDLER = ctypes.cast(ctypes.CDLL(None).siginterrupt, ctypes.c_void_p).value


class _Termination:
    def __init__(self) -> None:
        self._forking = threading.local()
        self._start_over()

    def _start_over(self) -> None:
        self._work: dict[Callable[[], object], None] = {}
        self._watcher: threading.Thread | None = None
        self._has_stopped = False
        self._lock = threading.RLock()

    def delay(self, work: Callable[[], object]) -> None:
        """Call it often: a handler that the program has only for a while takes ours with it."""
        self._work[work] = None
        if self._watcher is not None:
            _warn_of_chaining()
        with self._lock:
            if self._has_stopped or signal_action(signal.SIGTERM).handler:
                return
            if self._watcher is None:
                (watcher := threading.Thread(target=self._watch, daemon=True)).start()
                self._watcher = watcher
            set_signal_action(signal.SIGTERM, SignalAction(_HANDLER, flags=SA_SIGINFO | SA_RESTART))

    def at_exit(self) -> None:
        """After this, no thread could answer the signal."""
        if self._watcher is not None and _has_come():
            self._watcher.join()
        self._stop_delaying()

    def before_fork(self) -> None:
        """A child's signal must wait until the child is rid of its parent's handler."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def in_child(self) -> None:
        _remove_handler()
        self._start_over()
        self.after_fork()

    def _watch(self) -> None:
        while not _has_come():
            time.sleep(_POLL_SECONDS)
        try:
            (worker := threading.Thread(target=self._do_work, daemon=True)).start()
            worker.join(_MOST_SECONDS)
        finally:
            self._terminate()
            while _has_come():  # A further signal put the handler back as it was being removed.
                self._terminate()

    def _do_work(self) -> None:
        for work in list(self._work):
            work()

    def _terminate(self) -> None:
        self._stop_delaying()
        os.kill(os.getpid(), signal.SIGTERM)
        if os.getpid() == 1:  # The first process of a container cannot be killed from inside.
            os._exit(128 + signal.SIGTERM)

    def _stop_delaying(self) -> None:
        with self._lock:
            self._has_stopped = True
            _remove_handler()


def _has_come() -> bool:
    action = signal_action(signal.SIGTERM)
    return action.handler == _HANDLER and not action.flags & SA_RESTART


def _warn_of_chaining() -> None:
    """A handler that runs ours and then puts itself back wipes out the sign that ours leaves."""
    if signal_action(signal.SIGTERM).flags & (SA_NODEFER | SA_RESETHAND) == SA_NODEFER:
        warnings.warn(
            "SIGTERM may no longer end this process: a handler that passes it on, as that of "
            "faulthandler.register(..., chain=True) does, was installed after a recorder was "
            "built. Install it before you build the first recorder.",
            RuntimeWarning,
            stacklevel=1,
        )


def _remove_handler() -> None:
    if signal_action(signal.SIGTERM).handler == _HANDLER:
        set_signal_action(signal.SIGTERM, SignalAction())


_termination = _Termination()
atexit.register(_termination.at_exit)
os.register_at_fork(
    before=_termination.before_fork,
    after_in_parent=_termination.after_fork,
    after_in_child=_termination.in_child,
)

delay_termination = _termination.delay
