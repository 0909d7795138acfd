"""How the seed of an episode came out the time before."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.runs.clip import Clip, episode_tags
from torchrl_video.runs.outcomes import Table

Texts = frozenset[tuple[str, str]]


class Before(NamedTuple):
    step: int
    success: bool


class SeedHistory:
    """Of the episodes that count, filmed or not, and have the seed of one of ``clips``."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self._seeds = np.array([*{clip.seed for clip in clips} - {None}], np.int64)
        self._seen: dict[tuple[str, int | None], dict[int, set[tuple[Texts, bool]]]]
        self._seen = defaultdict(lambda: defaultdict(set))
        self._steps: dict[tuple[str, int | None], list[int]] = {}
        self._outcomes: dict[tuple[str, str], bool] = {}
        self._names_of_tasks: set[str] = set()

    def add(self, table: Table) -> None:
        if not len(self._seeds):
            return
        rows = table.rows
        is_wanted = np.isin(rows["seed"], self._seeds) & table.is_counted & ~table.is_pending
        for row in (is_wanted & table.is_judged).nonzero()[0].tolist():
            texts = _texts({name: values[row] for name, values in table.info.items()})
            by_step = self._seen[table.tag, rows["seed"].item(row)]
            by_step[table.steps.item(row)].add((texts, success := rows["success"].item(row) == 1))
            self._names_of_tasks |= {
                pair[0] for pair in texts if self._outcomes.setdefault(pair, success) != success
            }

    def before(self, clip: Clip) -> Before | None:
        """At the last earlier step that had its seed, unless episodes there disagree."""
        keys = [(tag, clip.seed) for tag in episode_tags(clip.tag)]
        if (
            not clip.counted
            or clip.pending
            or not (key := next(filter(self._seen.get, keys), None))
        ):
            return None
        by_step = self._seen[key]
        if key not in self._steps:
            self._steps[key] = sorted(by_step)
        if not (place := bisect_left(self._steps[key], clip.step)):
            return None
        step = self._steps[key][place - 1]
        # Tasks may share their seeds. A text that always goes with one outcome only tells of that.
        task = {pair for pair in _texts(clip.info) if pair[0] in self._names_of_tasks}
        outcomes = {success for texts, success in by_step[step] if task <= texts}
        return Before(step, outcomes.pop()) if len(outcomes) == 1 else None


def _texts(info: Mapping[str, Any]) -> Texts:
    return frozenset((name, value) for name, value in info.items() if type(value) is str)
