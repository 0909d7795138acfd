"""All that differs between operating systems: locks, forks, limits, signals and processes."""

import ctypes
import fcntl
import os
import resource
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

# Files


def lock_file(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> None:
    """Lock a file until it is closed or its process ends.

    Raises:
        BlockingIOError: Another holds the lock.
        OSError: The file system has no locks, as some network file systems do not.
    """
    fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))


def belongs_to_user(path: Path) -> bool:
    return path.lstat().st_uid == os.getuid()


def is_readable(descriptor: int, timeout: float) -> bool:
    """Wait up to ``timeout`` seconds for a pipe to have data, or to be closed."""
    return bool(select.select([descriptor], [], [], timeout)[0])


# Limits


def open_file_limit() -> int:
    return os.sysconf("SC_OPEN_MAX")


def hard_open_file_limit() -> int | None:
    """How far a process may raise its limit, or ``None`` if as far as it likes."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return None if most < 0 else most


def raise_open_file_limit() -> None:
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if most < 0 else most, most))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Memory


def total_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def create_shared_memory(size: int) -> int:
    """Open shared memory that has no name, so that it vanishes with its last user."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("torchrl-video-ring")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def trim_heap() -> None:
    """Give freed pages back. glibc would keep all that were ever touched."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


# Processes


def after_fork(function: Callable[[], object]) -> None:
    """Have ``function`` called in every child that this process forks."""
    os.register_at_fork(after_in_child=function)


def spawn_detached(
    command: Sequence[str], stdin: int, descriptors: Sequence[int], env: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one, and that a terminal's signals do not reach."""
    if "RAY_RAYLET_PID" in os.environ:
        # Ray kills the children of an actor that ends, and spares their children.
        command = ["sh", "-c", '"$@"; exit $?', "sh", *command]
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
        env={**os.environ, **env},
    )


def kill_detached(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


# Signals

JOB_SIGNALS = tuple(
    int(signal.Signals[f"SIG{name}"]) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)
"""Those with which terminals, schedulers and timeouts interrupt a job."""

_signal: Any = import_module("_signal")  # The public functions spend 10 us on enums.
_sigaction = ctypes.PyDLL(None).sigaction
_native_handler = ctypes.create_string_buffer(256)  # Larger than any system's struct sigaction.

get_handler: Callable[[int], Any] = _signal.getsignal


def swap_handler(number: int, handler: Callable[..., object]) -> None:
    """Change which Python function a signal runs, and nothing else. For the main thread only.

    ``signal.signal`` alone would remove a handler that native code has put over Python's, as
    ``faulthandler.register`` does, and would forget ``signal.siginterrupt``.
    """
    _sigaction(number, None, _native_handler)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, _native_handler, None)


def ignore_job_signals() -> None:
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
