"""Lets a SIGTERM that has no handler wait for some last work, and then end the process as usual.

A handler in Python would show in ``signal.getsignal``, where other libraries look for one to call,
and would wait for the main thread. That of ``faulthandler`` crashes while other threads run.

So the handler is the C library's ``siginterrupt(number, flag)``. With ``SA_SIGINFO`` its second
argument is a pointer that is never null, so the flag is true. All it then does is clear the
signal's own ``SA_RESTART``, which a thread watches. The program may replace it at any time.
"""

import sys

assert sys.platform != "win32"

import atexit
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable

from torchrl_video._warnings import warn_from_thread
from torchrl_video.system.ending import at_exit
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
_WAITING = SignalAction(_HANDLER, flags=SA_SIGINFO | SA_RESTART)
_CHAINING = (
    "SIGTERM may no longer end this process: a handler that passes it on, as that of "
    "faulthandler.register(..., chain=True) does, was installed after a recorder was built. "
    "Install it before you build the first recorder."
)


class _Termination:
    def __init__(self) -> None:
        self._forking = threading.local()
        self._start_over()

    def _start_over(self) -> None:
        self._work: dict[Callable[[], object], None] = {}
        self._ender: threading.Thread | None = None
        self._signalled = threading.Event()
        self._has_stopped = False
        self._lock = threading.RLock()

    def delay(self, work: Callable[[], object]) -> None:
        """Call it often: nothing watches until a call has found the signal without a handler."""
        self._work[work] = None
        with self._lock:
            if self._has_stopped or signal_action(signal.SIGTERM).handler:
                return
            if self._ender is None:
                # Both start now, since some Pythons start no thread after the main one has ended.
                worker = _start_thread(self._work_at_the_signal)
                self._ender = _start_thread(lambda: self._end_after(worker))
                at_exit(self._await_the_end)  # A forked worker runs no hooks of atexit.
            self._install()

    def stop(self) -> None:
        """For the end of the program, after which no thread could answer the signal."""
        self._await_the_end()
        with self._lock:
            self._has_stopped = True
            _remove_handler()

    def before_fork(self) -> None:
        """A child's signal must wait until the child is rid of its parent's handler."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def in_child(self) -> None:
        _remove_handler()
        self._start_over()
        self.after_fork()

    def _install(self) -> None:
        with self._lock:
            if not self._has_stopped and _is_vacant(signal_action(signal.SIGTERM)):
                replaced = set_signal_action(signal.SIGTERM, _WAITING)
                if not _is_vacant(replaced):  # Another thread has just set it.
                    set_signal_action(signal.SIGTERM, replaced)

    def _work_at_the_signal(self) -> None:
        self._watch()
        self._signalled.set()
        sys.setswitchinterval(1e-4)  # Else each system call waits 5 ms for every busy thread.
        for work in list(self._work):
            work()

    def _watch(self) -> None:
        has_warned = False
        while not _has_come():
            action = signal_action(signal.SIGTERM)
            if _is_vacant(action):
                self._install()
            elif _passes_it_on(action) and not has_warned:
                has_warned = True
                warn_from_thread(_CHAINING)
            time.sleep(_POLL_SECONDS)

    def _end_after(self, worker: threading.Thread) -> None:
        """The work cannot be undone, so a handler that has been set meanwhile does not count."""
        self._signalled.wait()
        worker.join(_MOST_SECONDS)
        with self._lock:
            while os.getpid() != 1:  # A further signal can put the handler back as it is removed.
                set_signal_action(signal.SIGTERM, SignalAction())
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(_POLL_SECONDS)
        os._exit(128 + signal.SIGTERM)  # A container's first process cannot be killed from inside.

    def _await_the_end(self) -> None:
        if self._ender is not None and (_has_come() or self._signalled.is_set()):
            self._ender.join(_MOST_SECONDS)


def _start_thread(function: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=function, daemon=True)).start()
    return thread


def _has_come() -> bool:
    action = signal_action(signal.SIGTERM)
    return action.handler == _HANDLER and action.flags & (SA_SIGINFO | SA_RESTART) == SA_SIGINFO


def _is_vacant(action: SignalAction) -> bool:
    """A temporary handler leaves the default behind, or in native code ours without its flags."""
    return not action.handler or (action.handler == _HANDLER and not action.flags & SA_SIGINFO)


def _passes_it_on(action: SignalAction) -> bool:
    """Whether a handler would run ours and put itself back, which wipes out the sign we watch.

    To raise the signal from within, it needs ``SA_NODEFER``. One with ``SA_RESETHAND`` runs once.
    """
    return (
        action.flags & (SA_NODEFER | SA_RESETHAND) == SA_NODEFER
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL  # Else Python's has replaced ours.
    )


def _remove_handler() -> None:
    if signal_action(signal.SIGTERM).handler == _HANDLER:
        set_signal_action(signal.SIGTERM, SignalAction())


_termination = _Termination()
atexit.register(_termination.stop)
os.register_at_fork(
    before=_termination.before_fork,
    after_in_parent=_termination.after_fork,
    after_in_child=_termination.in_child,
)

delay_termination = _termination.delay
