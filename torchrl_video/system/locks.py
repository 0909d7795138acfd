"""Locks on open files."""

import time
from contextlib import suppress
from typing import IO

import portalocker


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
