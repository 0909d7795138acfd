"""Lets a SIGTERM that has no handler wait for some last work, and then end the process as usual.

A handler in Python would show in ``signal.getsignal``, where other libraries look for one to call,
and would wait for the main thread. ``faulthandler`` has a native one that only writes to a pipe.
The program's own handler replaces it at any time.
"""

import sys

assert sys.platform != "win32"

import atexit
import faulthandler
import os
import signal
import threading
from collections.abc import Callable

from torchrl_video.system.posix import native_handler, pipe

_MOST_SECONDS = 30.0


class _Termination:
    def __init__(self) -> None:
        self._handler: int | None = None
        self._pipe: tuple[int, int] | None = None
        self._work: dict[Callable[[], object], None] = {}
        self._forking = threading.local()

    def delay(self, work: Callable[[], object]) -> None:
        """Call it often: a handler that the program has only for a while takes ours with it."""
        self._work[work] = None
        if native_handler(signal.SIGTERM):
            return
        if self._pipe is None:
            self._pipe = pipe()
            os.set_blocking(self._pipe[1], False)
            threading.Thread(target=self._wait, args=self._pipe[:1], daemon=True).start()
        faulthandler.unregister(signal.SIGTERM)  # It may believe that it is still in place.
        faulthandler.register(signal.SIGTERM, self._pipe[1])
        self._handler = native_handler(signal.SIGTERM)

    def stop_delaying(self) -> None:
        if self._handler is not None and native_handler(signal.SIGTERM) == self._handler:
            faulthandler.unregister(signal.SIGTERM)
        self._handler = None

    def before_fork(self) -> None:
        """A child must not pass its own signal on to its parent."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def in_child(self) -> None:
        self.stop_delaying()
        for descriptor in self._pipe or ():
            os.close(descriptor)
        self._pipe, self._work = None, {}
        self.after_fork()

    def _wait(self, descriptor: int) -> None:
        if os.read(descriptor, 1):
            (worker := threading.Thread(target=self._do_work, daemon=True)).start()
            worker.join(_MOST_SECONDS)
            self.stop_delaying()
            os.kill(os.getpid(), signal.SIGTERM)
            if os.getpid() == 1:  # The first process of a container cannot be killed from inside.
                os._exit(128 + signal.SIGTERM)

    def _do_work(self) -> None:
        for work in list(self._work):
            work()


_termination = _Termination()
atexit.register(_termination.stop_delaying)  # After that, no thread could answer.
os.register_at_fork(
    before=_termination.before_fork,
    after_in_parent=_termination.after_fork,
    after_in_child=_termination.in_child,
)

delay_termination = _termination.delay
