"""Locks on open files."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import portalocker

_DAY = 24 * 3600


def lock_file(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> None:
    """Lock a file until it is closed or its process ends. On Windows, others cannot read it then.

    Raises:
        BlockingIOError: Another holds the lock.
        OSError: The file system has no locks, as some network file systems do not.
    """
    kind = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    while True:
        try:
            return portalocker.lock(file, kind | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked as error:
            if not wait:
                raise BlockingIOError(f"{file.name} is locked") from error
        except portalocker.LockException as error:
            raise OSError(f"{file.name} cannot be locked: {error}") from error
        time.sleep(0.05)  # Windows gives up a blocking attempt after ten seconds.


def unlock_file(file: IO[bytes]) -> None:
    with suppress(OSError, portalocker.LockException):
        portalocker.unlock(file)


def hold(path: Path) -> IO[bytes]:
    """Make a file that tells others, for as long as it is open, that this process lives."""
    file = path.open("wb", buffering=0)
    with suppress(OSError):  # Without locks, or on a full disk, only time tells.
        lock_file(file)
        file.write(socket.gethostname().encode())
    return file


def is_abandoned(held: Path, changed_at: float) -> bool:
    """Whether the process that called `hold` is gone.

    The locks of another host may not reach here, so its work must have lain still for a day.

    Args:
        changed_at: When that process last did some of its work.
    """
    try:
        with held.open("rb") as file:
            lock_file(file, shared=True)
            if file.read() == socket.gethostname().encode():
                return True
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass
    return time.time() > changed_at + _DAY
