"""Files of an outbox to which lines are added. Each process has its own, and sends them whole."""

import secrets
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from torchrl_video import system
from torchrl_video.stores.outbox import send_bytes

_PREFIX = ".growing-"
_LOCK, _SENT = ".lock", ".sent"


class _Growing:
    def __init__(self) -> None:
        self.locks: dict[Path, IO[bytes]] = {}
        self.start_over()

    def start_over(self) -> None:
        for lock in self.locks.values():
            lock.close()
        self.name, self.locks = secrets.token_hex(4), {}
        self.mutex = threading.Lock()


_own = _Growing()
system.after_fork(_own.start_over)


def growing_file(wanted: Path) -> Path:
    """This process's file for the lines of ``wanted``. The store gets it as ``<stem>-<writer>``."""
    folder = wanted.parent / f"{_PREFIX}{_own.name}"
    with _own.mutex:
        if folder not in _own.locks:
            folder.mkdir(parents=True, exist_ok=True)
            _own.locks[folder] = (folder / _LOCK).open("ab")
            with suppress(OSError):
                system.lock_file(_own.locks[folder])
    return folder / wanted.name


def send_growing(outbox: Path) -> None:
    """Send this process's files that have grown, and all that dead processes have left."""
    for folder in list(outbox.rglob(f"{_PREFIX}*")):
        is_dead = folder not in _own.locks and _is_dead(folder)
        if is_dead or folder in _own.locks:
            with suppress(FileNotFoundError):  # Another process was clearing it up too.
                _send_folder(folder)
        if is_dead:
            shutil.rmtree(folder, ignore_errors=True)


def _send_folder(folder: Path) -> None:
    writer = folder.name.removeprefix(_PREFIX)
    for file in (path for path in folder.iterdir() if path.suffix != _SENT and path.name != _LOCK):
        (sent := file.with_name(file.name + _SENT)).touch()
        if sent.read_text() != str(file.stat().st_size):
            lines = (content := file.read_bytes())[: content.rfind(b"\n") + 1]
            send_bytes(folder.with_name(f"{file.stem}-{writer}{file.suffix}"), lines)
            sent.write_text(str(len(lines)))


def _is_dead(folder: Path) -> bool:
    """The lock is taken before the first line is written."""
    try:
        with (folder / _LOCK).open("rb") as file:
            has_lines = any(path.name != _LOCK for path in folder.iterdir())
            if has_lines:
                system.lock_file(file, shared=True)
            return has_lines
    except OSError:
        return False
