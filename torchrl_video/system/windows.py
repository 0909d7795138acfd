"""The functions of `posix`, which has their descriptions, on Windows."""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

MAPPED_FILES_CAN_GO = False
REUSE_SPARES_OPEN_PORTS = False
JOB_SIGNALS = (int(signal.SIGINT), int(signal.SIGTERM), int(signal.SIGBREAK))
FINISH_SIGNAL = 0

OPEN_FILES = 8192  # The C runtime's fixed limit.
_PIPE_BYTES = 1 << 16


def user_id() -> int:
    return 0  # Each user has a temporary folder of their own.


def belongs_to_user(path: Path) -> bool:
    return True


def allocate(descriptor: int, size: int) -> None:
    os.ftruncate(descriptor, size)


def pipe() -> tuple[int, int]:
    reading, writing = _winapi.CreatePipe(None, _PIPE_BYTES)
    return adopt(reading), adopt(writing)


def read_until_orphaned(descriptor: int, size: int) -> Iterator[bytes]:
    # Without forks, the pipe closes when the parent ends.
    return iter(lambda: os.read(descriptor, size), b"")


def open_file_limit() -> int:
    return OPEN_FILES


def hard_open_file_limit() -> int | None:
    return OPEN_FILES


def file_size_limit() -> int | None:
    return None


def fill_standard_streams() -> None:
    pass


def raise_open_file_limit() -> None:
    pass


def usable_cores() -> int:
    return os.cpu_count() or 1


def create_shared_memory(size: int) -> int:
    # Windows keeps a temporary file in memory, and deletes it with its last handle.
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return os.dup(file.fileno())


def trim_heap() -> None:
    pass


def after_fork(function: Callable[[], object]) -> None:
    pass


def inherited(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def adopt(number: int) -> int:
    return msvcrt.open_osfhandle(number, os.O_NOINHERIT)


def spawn_detached(
    command: Sequence[str], stdin: int, descriptors: Sequence[int], env: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    handles = list(map(inherited, descriptors))
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW,
        env={**os.environ, **env},
    )


def kill_detached(process: "subprocess.Popen[bytes]") -> None:
    process.kill()


def outlast_signals(on_sigterm: Callable[[], None], on_finish: Callable[[], None]) -> None:
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _nothing(*_: object) -> None:
    pass  # Nothing can put off the end of a process here.


at_termination = after_termination = expect_termination = _nothing
guard_termination = _nothing
