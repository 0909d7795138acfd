"""Hidden folders for work in progress.

One with a `JOB_FILE` holds a recording, which can be recovered. Any other is scratch.
"""

import errno
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from torchrl_video import system

DRAFT = ".partial-"
TEMPORARY_DRAFT = "torchrl-video-"
JOB_FILE, DRAFT_VERSION = "job.json", 3
RESCUE_FOLDER = "undelivered_videos"

_HELD = "held"
_ID = "[0-9a-f]" * 16
_SWEEP_SHARE = 0.02  # Of the time, at most, goes into sweeping a large folder.
_QUICK_SECONDS = 0.005

_next_sweep: dict[Path | None, float] = {}


def new_draft_path(parent: Path | None) -> Path:
    """A name for a folder of unfinished work in ``parent``, or among the temporary files."""
    folder, prefix = _place(parent)
    return folder / f"{prefix}{secrets.token_hex(8)}"


def make_draft_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except FileNotFoundError:  # Another process has just removed an empty `RESCUE_FOLDER`.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def last_rescue_folder() -> Path:
    """For a process that can write neither beside its logger nor in its working directory."""
    return Path(tempfile.gettempdir(), f"torchrl_video-{system.user_id()}", RESCUE_FOLDER)


class Scratch:
    """A draft folder that goes with this object, or after a kill when another is made there."""

    _maker: int | None = None
    _held: IO[bytes] | None = None

    def __init__(self, parent: Path | None) -> None:
        if (began := time.monotonic()) >= _next_sweep.get(parent, 0):
            sweep(parent)
            if (seconds := time.monotonic() - began) > _QUICK_SECONDS:
                _next_sweep[parent] = began + seconds / _SWEEP_SHARE
        self.path = new_draft_path(parent)
        make_draft_folder(self.path)
        self._maker = os.getpid()
        self._held = system.hold(self.path / _HELD)

    def remove(self) -> None:
        if self._held is not None:
            self._held.close()
        if os.getpid() == self._maker:  # A forked child has only a copy of this object.
            shutil.rmtree(self.path, ignore_errors=True)

    def __del__(self) -> None:
        if not sys.is_finalizing():  # Its owner may yet finish the work.
            self.remove()


@contextmanager
def draft_folder(parent: Path | None) -> Iterator[Path]:
    scratch = Scratch(parent)
    try:
        yield scratch.path
    finally:
        scratch.remove()


@contextmanager
def naming_full_disk(target: object) -> Iterator[None]:
    """For the work on a draft, whose own name would tell the user nothing."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = f"{os.strerror(error.errno)}, so {target} was not written"
        raise OSError(error.errno, f"{cause}. Make room, or choose another disk.") from error


def sweep(parent: Path | None) -> None:
    """Remove the scratch that dead processes have left."""
    top, prefix = _place(parent)
    for folder in top.glob(f"{prefix}{_ID}"):
        with suppress(OSError):
            if system.belongs_to_user(folder) and not (folder / JOB_FILE).exists():
                changed_at = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
                if system.is_abandoned(folder / _HELD, changed_at):
                    shutil.rmtree(folder)


def _place(parent: Path | None) -> tuple[Path, str]:
    return (Path(tempfile.gettempdir()), TEMPORARY_DRAFT) if parent is None else (parent, DRAFT)
