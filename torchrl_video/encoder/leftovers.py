"""Finishes the drafts that a killed run has left in a folder, when the next run records there."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from torchrl_video.encoder.recovery import find_drafts, finish_clip, finish_episode, taken_over
from torchrl_video.runs.folder import DRAFT, JOB_FILE
from torchrl_video.runs.owner import BEAT_SECONDS, owner_of

_SILENT_SECONDS = 12 * BEAT_SECONDS  # Longer than NFS keeps a file's time in its cache.


class Leftovers:
    """Whatever is doubtful or damaged is left to ``recover``, which can say why."""

    def __init__(self) -> None:
        self._seen: set[Path] = set()
        self._threads: list[threading.Thread] = []
        self._is_ending = threading.Event()

    def look_beside(self, draft: Path) -> None:
        if draft.name.startswith(DRAFT) and draft.parent not in self._seen:
            self._seen.add(draft.parent)
            self._threads.append(threading.Thread(target=self._finish_all, args=[draft.parent]))
            self._threads[-1].start()

    def close(self) -> None:
        self._is_ending.set()
        for thread in self._threads:
            thread.join()

    def _finish_all(self, folder: Path) -> None:
        drafts = [draft for draft in find_drafts(folder) if draft.parent == folder]
        unsure = list(_finish_dead(drafts))
        if unsure and not self._is_ending.wait(_SILENT_SECONDS):
            list(_finish_dead(unsure))


def _finish_dead(drafts: list[Path]) -> Iterator[Path]:
    """Yield those of another host, whose locks may not reach here, if it has shown life lately."""
    for draft in drafts:
        with suppress(Exception):
            fields = json.loads(description := (draft / JOB_FILE).read_bytes())
            host = (fields.get("manifest") or fields["clip"])["source"]["host"]
            if host != socket.gethostname() and not _is_silent(owner_of(draft, description)):
                yield draft
                continue
            with taken_over(draft, force=False) as fields:
                finish_episode(draft, fields) if "manifest" in fields else finish_clip(
                    draft, fields, False
                )


def _is_silent(owner: Path | None) -> bool:
    try:
        return owner is not None and time.time() - owner.stat().st_mtime > _SILENT_SECONDS
    except FileNotFoundError:  # It went with the first of its drafts.
        return True
