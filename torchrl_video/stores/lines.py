"""Files of an outbox to which lines are added. Each process has its own, and sends them whole.

When their writer has ended, they become ordinary files of the outbox, which go once they are sent.
"""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from torchrl_video import system
from torchrl_video.stores.outbox import send_bytes
from torchrl_video.stores.urls import make_outboxes, outboxes

_PREFIX, _SENT = ".growing-", ".sent"


class _Writer:
    """One file that it holds stands for all its folders."""

    def __init__(self) -> None:
        self.held: IO[bytes] | None = None
        self.start_over()

    def start_over(self) -> None:
        self.mutex = threading.Lock()
        self.step_down()

    def step_down(self) -> None:
        """Further lines go under a new name, so that they replace none in the store."""
        if self.held is not None:
            self.held.close()
        self.name, self.held = secrets.token_hex(4), None
        self.folders: set[Path] = set()

    def folder_in(self, parent: Path) -> Path:
        folder = parent / f"{_PREFIX}{self.name}"
        if (self.held and not _sign_of(folder).exists()) or (
            folder in self.folders and not folder.exists()
        ):
            self.step_down()  # It has been taken for dead, or the outbox was deleted.
            return self.folder_in(parent)
        if folder not in self.folders:
            make_outboxes()
            self.held = self.held or system.hold(_sign_of(folder))
            folder.mkdir(parents=True, exist_ok=True)
            self.folders.add(folder)
        return folder


_own = _Writer()
system.after_fork(_own.start_over)


@contextmanager
def growing_file(wanted: Path) -> Iterator[Path]:
    """This process's file for the lines of ``wanted``. The store gets it as ``<stem>-<writer>``."""
    with _own.mutex:
        yield _own.folder_in(wanted.parent) / wanted.name


def stop_growing() -> None:
    """This process is ending."""
    with _own.mutex:
        held = _own.held
        _own.step_down()
        if held is not None:
            Path(held.name).unlink(missing_ok=True)


def hand_over_lines(outbox: Path) -> None:
    """Put the files of writers that have ended among those that wait."""
    for folder in _folders(outbox):
        with suppress(FileNotFoundError):  # Another process was seeing to it too.
            if folder not in _own.folders and _has_ended(folder):
                for file in _files(folder):
                    os.truncate(file, size := len(_whole_lines(file)))
                    if _sent_size(file) != size:
                        file.replace(_name_in_store(file))
                shutil.rmtree(folder, ignore_errors=True)


def send_lines(outbox: Path, quiet_seconds: float) -> None:
    """Send the files that have grown. Those of other writers must have lain still for so long."""
    for folder in _folders(outbox):
        with suppress(FileNotFoundError):
            latest = time.time() - quiet_seconds
            if is_own := folder in _own.folders:
                os.utime(_sign_of(folder))
            for file in _files(folder):
                status = file.stat()
                if _sent_size(file) != status.st_size and (is_own or status.st_mtime <= latest):
                    send_bytes(_name_in_store(file), lines := _whole_lines(file))
                    file.with_name(file.name + _SENT).write_text(str(len(lines)))


def _sent_size(file: Path) -> int:
    with suppress(FileNotFoundError, ValueError):
        return int(file.with_name(file.name + _SENT).read_text())
    return 0


def _sign_of(folder: Path) -> Path:
    return outboxes() / f".writer-{folder.name.removeprefix(_PREFIX)}"


def _has_ended(folder: Path) -> bool:
    """Release 0.1 holds a file in each folder."""
    for sign in filter(Path.exists, (_sign_of(folder), folder / ".lock")):
        if not system.is_abandoned(sign, sign.stat().st_mtime):
            return False
        sign.unlink()
    return True


def _folders(outbox: Path) -> list[Path]:
    inside = (Path(top, name) for top, names, _ in os.walk(outbox) for name in names)
    return [folder for folder in inside if folder.name.startswith(_PREFIX)]


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.suffix != _SENT and path.name != ".lock"]


def _name_in_store(file: Path) -> Path:
    writer = file.parent.name.removeprefix(_PREFIX)
    return file.parent.with_name(f"{file.stem}-{writer}{file.suffix}")


def _whole_lines(file: Path) -> bytes:
    return (content := file.read_bytes())[: content.rfind(b"\n") + 1]
