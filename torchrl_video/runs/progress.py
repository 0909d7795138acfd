"""Sums of a tag's episodes by step, in a size that does not grow with the run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.runs.clip_ledgers import ClipLedger
from torchrl_video.runs.ledger_format import has_return
from torchrl_video.runs.outcomes import Table
from torchrl_video.runs.summary import places_by_value

_MOST_EVALUATIONS = 5000  # More steps than this are those of training, whoever has named them.
_MOST_RANGES = 512
_MOST_VALUES = 200

Steps = NDArray[np.int64]
Sums = NDArray[np.float64]


class Points:
    """A point is a step, or a range of them.

    Attributes:
        first: The lowest step of each point, in rising order.
        last: Its highest step.
        sums: For each measure ``(2, points)``: how many values it has, and their sum.
        shift: Steps that differ only in this many low bits are one point.
    """

    def __init__(self) -> None:
        self.first: Steps = np.zeros(0, np.int64)
        self.last: Steps = np.zeros(0, np.int64)
        self.sums: dict[str, Sums] = {}
        self.shift = 0

    def extend(self, steps: Steps, added: dict[str, Sums]) -> None:
        old, new = np.zeros((2, len(self.first))), np.zeros((2, len(steps)))
        self.first, self.last = np.append(self.first, steps), np.append(self.last, steps)
        self.sums = {
            name: np.hstack([self.sums.get(name, old), added.get(name, new)])
            for name in self.sums | added
        }
        self.merge()

    def coarsen(self) -> None:
        while len(np.unique(self.first >> self.shift)) > _MOST_RANGES:
            self.shift += 1
        self.merge()

    def merge(self) -> None:
        order = self.first.argsort(kind="stable")
        keys = self.first[order] >> self.shift
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        self.first = self.first[order[starts]]
        self.last = np.maximum.reduceat(self.last[order], starts)
        with np.errstate(invalid="ignore", over="ignore"):
            self.sums = {k: np.add.reduceat(v[:, order], starts, 1) for k, v in self.sums.items()}


class Progress(Points):
    """The episodes that `summarize` counts.

    Attributes:
        pending: How many episodes wait for a step, and so are in no point.
        only_clips: How many in the points have no ledger, so that nothing tells of unfilmed ones.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending = self.only_clips = 0
        self._has_named_steps = False

    @property
    def is_of_evaluations(self) -> bool:
        """Dumps or a ``step_fn`` have named its steps, and each is a point of its own."""
        return self._has_named_steps and not self.shift

    def add(self, table: Table) -> None:
        self._add(table, _measures(table), table.is_counted.nonzero()[0])

    def _add(self, table: Table, measures: dict[str, Sums], counted: NDArray[np.intp]) -> None:
        shown = counted[~table.is_pending[counted]]
        self.pending += len(counted) - len(shown)
        if not len(shown):
            return
        self.only_clips += len(shown) * isinstance(table.ledger, ClipLedger)
        self._has_named_steps |= bool(table.rows["is_given"][shown].any()) or any(
            dump.step is not None for dump in table.ledger.dumps
        )
        self.extend(table.steps[shown], {name: sums[:, shown] for name, sums in measures.items()})
        if len(self.first) > _MOST_EVALUATIONS or self.shift:
            self.coarsen()

    def finish(self) -> None:
        if not self.is_of_evaluations:
            self.coarsen()


class SplitProgress(Progress):
    """Also for each value of each text in ``info``, in the same ranges of steps.

    Attributes:
        parts: By name and value. Episodes without a text there are under ``None``. A name with too
            many values has no parts.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, dict[str | None, Progress]] = {}

    def add(self, table: Table) -> None:
        measures = _measures(table)
        for name, values in table.info.items():
            if name not in self.parts and str in set(map(type, values)):
                self.parts[name] = {None: (so_far := Progress())}
                vars(so_far).update({key: vars(self)[key] for key in vars(so_far)})
        self._add(table, measures, table.is_counted.nonzero()[0])
        for name, parts in self.parts.items():
            if not parts:
                continue
            texts = [value if type(value) is str else None for value in table.info.get(name, ())]
            if len({*parts, *texts}) > _MOST_VALUES + 1:
                parts.clear()
                continue
            for text, places in places_by_value(texts or None, table.is_counted):
                part = parts.setdefault(text, Progress())
                part.shift = self.shift
                part._add(table, measures, places)

    def finish(self) -> None:
        super().finish()
        for part in (part for parts in self.parts.values() for part in parts.values()):
            part.shift, part._has_named_steps = self.shift, self._has_named_steps
            part.merge()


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
