"""Runs code when the program ends by itself."""

import atexit
import concurrent.futures.thread
import multiprocessing.util
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def at_exit(function: Callable[[], None]) -> None:
    """Have ``function`` called, maybe twice, while trackers and pools of threads still work."""

    def unless_threads_go_on() -> None:
        if not any(map(_is_the_programs, threading.enumerate())):
            function()

    # Before all hooks of atexit, and before concurrent.futures refuses work, which boto3 needs.
    module: Any = threading
    with suppress(RuntimeError):  # The main thread has ended already.
        module._register_atexit(unless_threads_go_on)
    atexit.register(function)
    multiprocessing.util.Finalize(None, function, exitpriority=100)  # For a forked worker.


def _is_the_programs(thread: threading.Thread) -> bool:
    is_in_a_pool = getattr(thread, "_target", None) is concurrent.futures.thread._worker
    return not (thread.daemon or is_in_a_pool or thread is threading.main_thread())
