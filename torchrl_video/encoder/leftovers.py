"""Finishes the drafts that a killed run has left in a folder, when the next run records there."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path

from torchrl_video.encoder.recovery import (
    MaybeInUseError,
    find_drafts,
    finish_clip,
    finish_episode,
    finish_states,
    taken_over,
)
from torchrl_video.runs.drafts import DRAFT, JOB_FILE, sweep
from torchrl_video.runs.owner import SILENT_SECONDS


class Leftovers:
    """Whatever is doubtful or damaged is left to ``recover``, which can say why."""

    def __init__(self) -> None:
        self._seen: set[Path] = set()
        self._threads: list[threading.Thread] = []
        self._is_ending = threading.Event()

    def look_beside(self, draft: Path) -> None:
        """Call it before the draft is made. Windows cannot remove one that we are looking at."""
        if draft.name.startswith(DRAFT) and (folder := draft.parent) not in self._seen:
            self._seen.add(folder)
            drafts = [found for found in find_drafts(folder) if found.parent == folder]
            self._threads.append(threading.Thread(target=self._finish_all, args=[folder, drafts]))
            self._threads[-1].start()

    def close(self) -> None:
        self._is_ending.set()
        for thread in self._threads:
            thread.join()

    def _finish_all(self, folder: Path, drafts: list[Path]) -> None:
        sweep(folder)
        unsure = list(_finish_dead(drafts))
        if unsure and not self._is_ending.wait(SILENT_SECONDS):
            list(_finish_dead(unsure))


def _finish_dead(drafts: list[Path]) -> Iterator[Path]:
    """Yield those that may belong to a live process on another host."""
    for draft in drafts:
        try:
            if "rows" in json.loads((draft / JOB_FILE).read_bytes()):  # They need torch.
                continue
            with taken_over(draft, force=False) as fields:
                if "manifest" in fields:
                    finish_episode(draft, fields)
                elif "states" in fields:
                    finish_states(draft, fields)
                else:
                    finish_clip(draft, fields, force=False)
        except MaybeInUseError:
            yield draft
        except Exception:
            continue
