"""Tells the drafts of a running encoder process from those that a dead one has left.

One locked file beside the drafts stands for all of them, so a draft that waits holds no file open.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import IO

from torchrl_video import system
from torchrl_video.runs.drafts import RESCUE_FOLDER
from torchrl_video.runs.fields import DAMAGE

_BEAT_SECONDS = 10.0
SILENT_SECONDS = 12 * _BEAT_SECONDS  # Longer than NFS keeps a file's time in its cache.

_PREFIX = ".owner-"


class Owner:
    """The locks of this process."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self.name = f"{_PREFIX}{secrets.token_hex(8)}"
        self._files: dict[Path, IO[bytes]] = {}
        self._drafts: Counter[Path] = Counter()
        self._lock = threading.Lock()
        self._heart: threading.Thread | None = None

    def add_draft(self, parent: Path) -> None:
        with self._lock:
            if not (parent / self.name).exists():  # The whole folder may have been deleted.
                self._close(parent)
                file = self._files[parent] = (parent / self.name).open("wb")
                with suppress(OSError):  # Some file systems have no locks.
                    system.lock_file(file)
            self._drafts[parent] += 1
            if self._heart is None:
                self._heart = system.start_thread("heart", self._beat)

    def remove_draft(self, parent: Path) -> None:
        with self._lock:
            self._drafts[parent] -= 1
            if not self._drafts[parent]:
                del self._drafts[parent]
                self._close(parent)
                with suppress(OSError):
                    (parent / self.name).unlink()
                    if parent.name == RESCUE_FOLDER:
                        parent.rmdir()

    def _beat(self) -> None:
        """For hosts that its locks do not reach."""
        while True:
            time.sleep(_BEAT_SECONDS)
            for parent in list(self._files):
                with suppress(OSError):
                    os.utime(parent / self.name)

    def _close(self, parent: Path) -> None:
        if (file := self._files.pop(parent, None)) is not None:
            file.close()


def owner_of(draft: Path, description: bytes) -> Path | None:
    """The file that a draft's description names. The drafts of the first release name none."""
    with suppress(*DAMAGE):
        name = json.loads(description)["owner"]
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX).isalnum():
            return draft.parent / str(name)
    return None


def may_live_elsewhere(draft: Path, description: bytes) -> bool:
    """Whether it is of another host, whose locks may not reach here, that has shown life lately."""
    with suppress(*DAMAGE, FileNotFoundError):  # An owner's file goes with the first of its drafts.
        fields = json.loads(description)
        host = (fields.get("manifest") or fields.get("rows") or fields["clip"])["source"]["host"]
        if host != socket.gethostname():
            sign = owner_of(draft, description)
            times = [file.stat().st_mtime for file in ([sign] if sign else draft.iterdir())]
            return time.time() < max(times) + SILENT_SECONDS
    return False


def remove_dead_owner(job_file: Path) -> None:
    """For whoever takes a draft over."""
    with suppress(OSError):
        if (owner := owner_of(job_file.parent, job_file.read_bytes())) is not None:
            check_is_gone(owner)
            owner.unlink()


def check_is_gone(owner: Path | None) -> None:
    """Raise what `system.lock_file` raises, unless the process has ended."""
    if owner is not None:
        with suppress(FileNotFoundError), owner.open("rb") as file:
            system.lock_file(file, shared=True)
