"""Runs our last work when the program has ended by itself."""

import atexit
import concurrent.futures.thread
import gc
import multiprocessing.util
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import IntEnum, auto
from typing import Any

from torchrl_video.system.threads import start_thread


class Stage(IntEnum):
    """The order of the last work. Each stage passes what it holds to the next."""

    RECORDERS = auto()
    ENCODERS = auto()
    UPLOADS = auto()


_WAITER = "after-the-threads"

_work: dict[Stage, Callable[[], object]] = {}
_expected_in: set[int] = set()


def at_exit(stage: Stage, function: Callable[[], object]) -> None:
    """It may be called several times."""
    _work[stage] = function


def expect_exit() -> None:
    """There may now be work. It is best done first, while trackers and pools still take theirs."""
    if os.getpid() not in _expected_in:
        _expected_in.add(os.getpid())
        multiprocessing.util.Finalize(None, _after_main_thread, exitpriority=100)  # In a worker.
        module: Any = threading
        try:
            module._register_atexit(_after_main_thread)
        except RuntimeError:  # The main thread has ended already.
            _run_after_the_threads()
        atexit.register(_run)


def _after_main_thread() -> None:
    _run_after_the_threads() if _program_goes_on() else _run()


def _run_after_the_threads() -> None:
    def wait_and_run() -> None:
        while others := _threads_of_the_program():
            with suppress(RuntimeError):  # It is only about to start.
                others[0].join()
        _run()

    atexit.register(_run)  # Python waits for the threads, and then calls the newest hook first.
    is_waiting = any(thread.name.endswith(_WAITER) for thread in threading.enumerate())
    if multiprocessing.parent_process() is not None and not is_waiting:  # It may call no hook.
        start_thread(_WAITER, wait_and_run, daemon=False)


def _threads_of_the_program() -> list[threading.Thread]:
    """Those that Python waits for."""
    others = (t for t in threading.enumerate() if not t.daemon and t is not threading.main_thread())
    return [thread for thread in others if not thread.name.endswith(_WAITER)]


def _program_goes_on() -> bool:
    pools: Any = concurrent.futures.thread
    others = _threads_of_the_program()
    if not others or any(thread not in pools._threads_queues for thread in others):
        return bool(others)
    # A pool does not say whether it is idle, but each call has such an item until it is done.
    return any(type(each) is pools._WorkItem for each in gc.get_referrers(pools._WorkItem))


def _run() -> None:
    with ExitStack() as each:
        for stage in sorted(_work, reverse=True):
            each.callback(_work[stage])


atexit.register(_run)  # For what the program's own hooks record.
