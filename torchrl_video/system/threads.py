"""Our threads, which neither keep the program alive nor take its signals."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 1.0
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")  # They concern the thread itself.
_FROM_OUTSIDE = signal.valid_signals() - {getattr(signal, name, None) for name in _FAULTS}


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """A new thread inherits the mask, so no signal finds it unprepared."""
    if sys.platform == "win32":
        yield
    else:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_OUTSIDE)
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def unblock_signals() -> None:
    """In a process that one of our threads has started, and that has its mask."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _started(thread: threading.Thread, name: str, daemon: bool = True) -> None:
    thread.name, thread.daemon = f"torchrl-video-{name}", daemon
    with _signals_blocked():
        thread.start()


def start_thread(
    name: str, function: Callable[[], object], daemon: bool = True
) -> threading.Thread:
    _started(thread := threading.Thread(target=function), name, daemon)
    return thread


def call_later(seconds: float, function: Callable[[], object]) -> threading.Timer:
    _started(timer := threading.Timer(seconds, function), "timer")
    return timer


class Pool(ThreadPoolExecutor):
    """Unlike Python's own, it takes work after the main thread has ended, and needs no shutdown.

    Its threads end when they have been idle for a moment. It inherits only because asyncio wants
    that class.
    """

    def __init__(self, name: str, size: int) -> None:
        super().__init__(size)
        self._name, self._size = name, size
        self._vacancies = threading.Semaphore(size)
        self._workers: set[int] = set()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """It takes no lock, so a KeyboardInterrupt can leave none taken."""
        self._calls.put((future := Future[T](), lambda: fn(*args, **kwargs)))
        if len(self._workers) < self._size:
            try:
                start_thread(self._name, self._work)
            except RuntimeError:  # Python 3.12.0 to 3.12.2 start none once the main one has ended.
                self._work(idle_seconds=0)
        return future

    def _work(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        while not self._calls.empty() and self._vacancies.acquire(blocking=False):
            self._workers.add(threading.get_ident())
            with suppress(Empty):
                while True:
                    _fulfil(*self._calls.get(timeout=idle_seconds))
            self._workers.discard(threading.get_ident())
            self._vacancies.release()


def _fulfil(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
