"""Files, limits, memory, processes and signals on Linux and macOS."""

import sys

assert sys.platform != "win32"

import ctypes
import fcntl
import os
import resource
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

OPEN_FILES = 8192  # macOS refuses more than 10,240, even where the hard limit is infinite.
_POLL_SECONDS = 0.2
_SLEEP_SECONDS = 0.002
_SLEEPS = 10

# Files and sockets

MAPPED_FILES_CAN_GO = True
"""Whether a file can be deleted while it is mapped into memory."""

REUSE_SPARES_OPEN_PORTS = True
"""Whether a socket that may reuse an address is still refused one that a server listens on."""


def user_id() -> int:
    return os.getuid()


def belongs_to_user(path: Path) -> bool:
    return path.lstat().st_uid == os.getuid()


def allocate(descriptor: int, size: int) -> None:
    """Give an empty file its room. Writing to a mapped hole on a full disk kills the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
    else:
        os.ftruncate(descriptor, size)


def pipe() -> tuple[int, int]:
    """The reading and the writing end of a pipe that holds at least 8 kB."""
    reading, writing = map(_out_of_the_way, os.pipe())
    return reading, writing


def _out_of_the_way(descriptor: int) -> int:
    """A program may close descriptors, even its standard streams. Low numbers are used again."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, min(500, open_file_limit() // 2))
    finally:
        os.close(descriptor)


def fill_standard_streams() -> None:
    """Codecs print to descriptor 2, whatever file has that number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def read_until_orphaned(descriptor: int, size: int) -> Iterator[bytes]:
    """Yield up to ``size`` bytes at a time, until the pipe closes or the parent dies.

    Both are watched, since a process that the parent forked may keep the pipe open. While nothing
    comes, it yields nothing now and then.
    """
    parent = os.getppid()
    sleeps = 0
    while True:
        orphaned = os.getppid() != parent
        if select.select([descriptor], [], [], 0 if orphaned or sleeps else _POLL_SECONDS)[0]:
            if not (received := os.read(descriptor, size)):
                return
            yield received
            sleeps = _SLEEPS
        elif orphaned:
            return
        elif sleeps:
            # Waking a process that waits on the pipe costs the sender more than copying a small
            # frame does. While data keep coming, we look for them instead.
            time.sleep(_SLEEP_SECONDS)
            sleeps -= 1
        else:
            yield b""


# Limits


def open_file_limit() -> int:
    return os.sysconf("SC_OPEN_MAX")


def hard_open_file_limit() -> int | None:
    """How far a process may raise its limit, or ``None`` if as far as it likes."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return None if most < 0 else most


def file_size_limit() -> int | None:
    most = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return None if most < 0 else most


def raise_open_file_limit() -> None:
    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(OPEN_FILES, hard_open_file_limit() or OPEN_FILES)
    if 0 <= now < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Memory


def create_shared_memory(size: int) -> int:
    """Open shared memory that has no name, so that it vanishes with its last user."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("torchrl-video-ring")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    descriptor = _out_of_the_way(descriptor)
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def trim_heap() -> None:
    """Give freed pages back. glibc would keep all that were ever touched."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


# Processes


def after_fork(function: Callable[[], object]) -> None:
    """Have ``function`` called in every child that this process forks."""
    os.register_at_fork(after_in_child=function)


def inherited(descriptor: int) -> int:
    """The number by which a child of `spawn_detached` can `adopt` a descriptor."""
    return descriptor


def adopt(number: int) -> int:
    return number


def spawn_detached(
    command: Sequence[str], stdin: int, descriptors: Sequence[int], env: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one, and that a terminal's signals do not reach."""
    if "RAY_RAYLET_PID" in os.environ:
        # Ray kills the children of an actor that ends, and spares their children.
        command = ["sh", "-c", '"$@"; exit $?', "sh", *command]
    # It inherits the mask, so a job's signals cannot end it before it has come to ignore them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*JOB_SIGNALS, FINISH_SIGNAL])
    try:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,
            env={**os.environ, **env},
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def kill_detached(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


# Signals

JOB_SIGNALS = tuple(
    int(signal.Signals[f"SIG{name}"]) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)
"""Those with which terminals, schedulers and timeouts interrupt a job."""

FINISH_SIGNAL = int(signal.SIGVTALRM)
"""One of our own, for a process of `spawn_detached`. No scheduler sends it."""


def outlast_signals(on_sigterm: Callable[[], None], on_finish: Callable[[], None]) -> None:
    """For a process of `spawn_detached`, which the signals of a job must not end."""
    for number in JOB_SIGNALS:
        signal.signal(
            number, signal.SIG_IGN if number != signal.SIGTERM else lambda *_: on_sigterm()
        )
    signal.signal(FINISH_SIGNAL, lambda *_: on_finish())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, FINISH_SIGNAL])
