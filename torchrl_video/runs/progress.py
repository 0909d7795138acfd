"""Sums of a tag's episodes by step, in a size that does not grow with the run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.runs.clip_ledgers import ClipLedger
from torchrl_video.runs.ledger_format import has_return
from torchrl_video.runs.outcomes import Table

_MOST_EVALUATIONS = 5000  # More steps than this are those of training, whoever has named them.
_MOST_RANGES = 512

Steps = NDArray[np.int64]
Sums = NDArray[np.float64]


class Progress:
    """The episodes that `summarize` counts, in points. A point is a step, or a range of them.

    Attributes:
        first: The lowest step of each point, in rising order.
        last: Its highest step.
        sums: For each measure ``(2, points)``: how many episodes have a value, and their sum.
        pending: How many episodes wait for a step, and so are in no point.
        only_clips: How many in the points have no ledger, so that nothing tells of unfilmed ones.
    """

    def __init__(self) -> None:
        self.first: Steps = np.zeros(0, np.int64)
        self.last: Steps = np.zeros(0, np.int64)
        self.sums: dict[str, Sums] = {}
        self.pending = self.only_clips = 0
        self._has_named_steps = False
        self._shift = 0  # Steps that differ only in this many low bits are one point.

    @property
    def is_of_evaluations(self) -> bool:
        """Dumps or a ``step_fn`` have named its steps, and each is a point of its own."""
        return self._has_named_steps and not self._shift

    def add(self, table: Table) -> None:
        self.pending += int((table.is_counted & table.is_pending).sum())
        if not (is_shown := table.is_counted & ~table.is_pending).any():
            return
        steps = table.steps[is_shown]
        self.only_clips += len(steps) * isinstance(table.ledger, ClipLedger)
        self._has_named_steps |= bool(table.rows["is_given"][is_shown].any()) or any(
            dump.step is not None for dump in table.ledger.dumps
        )
        old, new = np.zeros((2, len(self.first))), np.zeros((2, len(steps)))
        added = {name: sums[:, is_shown] for name, sums in _measures(table).items()}
        self.first, self.last = np.append(self.first, steps), np.append(self.last, steps)
        self.sums = {
            name: np.hstack([self.sums.get(name, old), added.get(name, new)])
            for name in self.sums | added
        }
        self._merge()
        if len(self.first) > _MOST_EVALUATIONS or self._shift:
            self._coarsen()

    def finish(self) -> None:
        if not self.is_of_evaluations:
            self._coarsen()

    def _coarsen(self) -> None:
        while len(np.unique(self.first >> self._shift)) > _MOST_RANGES:
            self._shift += 1
        self._merge()

    def _merge(self) -> None:
        order = self.first.argsort(kind="stable")
        keys = self.first[order] >> self._shift
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        self.first = self.first[order[starts]]
        self.last = np.maximum.reduceat(self.last[order], starts)
        with np.errstate(invalid="ignore", over="ignore"):
            self.sums = {k: np.add.reduceat(v[:, order], starts, 1) for k, v in self.sums.items()}


def _measures(table: Table) -> dict[str, Sums]:
    """A return that is no number spoils its mean, as in `summarize`. In ``info`` it is left out."""
    rows, ones = table.rows, np.ones(len(table.rows))
    is_judged, has_succeeded = ones * table.is_judged, rows["success"] == 1
    measures = {"success": np.stack([is_judged, has_succeeded])} if is_judged.any() else {}
    if (is_known := has_return(rows["return"])).any():
        measures["return"] = np.stack([is_known, np.where(is_known, rows["return"], 0)])
    measures["length"] = np.stack([ones, rows["length"]])
    for name, values in table.info.items():
        if (is_known := ~np.isnan(numbers := _numbers(values))).any():
            measures[f"info.{name}"] = np.stack([is_known, np.where(is_known, numbers, 0)])
    return measures


def _numbers(values: Sequence[Any]) -> Sums:
    if str in set(map(type, values)):
        values = [None if type(value) is str else value for value in values]
    with suppress(OverflowError):
        return np.array(values, np.float64)
    return np.full(len(values), np.nan)
