"""Where each env's episodes begin and end, how long they are, and what they earn and say."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.columns import CHOICES, SUCCESS, Columns, Field, RunningValue
from torchrl_video.core.step import Step

Counts = NDArray[np.int64]


class Tracker:
    """The current episode of each env, as arrays on the host. A lone env is a batch of one.

    Attributes:
        steps: The recorded moves of the batch so far.
        number: Counts from 0. An episode without a recorded step takes no number.
        returns: It is replaced and never changed, so a sink may keep it.
        is_over: The episode has ended, and the next has not begun.
        is_exact: No step of the episode was missed, so its length and return are right.
        counted: The envs whose episode the last move belonged to, unless that was all.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._least: list[int] = []
        self._clear(0)

    def _clear(self, size: int) -> None:
        self._next_at_least = self._least_numbers(size)
        self.number = self._next_at_least.copy()
        self.returns = np.zeros(size)
        self.is_over = np.zeros(size, bool)
        self.is_terminated = np.zeros(size, bool)
        self.is_exact = np.ones(size, bool)
        self.counted: Mask | None = None
        self._length: Counts = np.zeros(size, np.int64)
        self._uncounted = 0  # Moves of all envs that `_length` lacks.
        self._unrecorded = np.zeros(size, np.int64)
        self._values: dict[Field, RunningValue] = {}

    def start_over(self, size: int) -> None:
        """For another batch, or one that it has lost track of. The numbers go on."""
        self.renumber(self.begun.tolist())
        self._clear(size)

    @property
    def length(self) -> Counts:
        if self._uncounted:
            self._length, self._uncounted = self._length + self._uncounted, 0
        return self._length

    @property
    def begun(self) -> Counts:
        """How many episodes each env has had, which is the number of its next."""
        return np.maximum(self.number + (self.length > self._unrecorded), self._next_at_least)

    def numbers_so_far(self) -> list[int]:
        """`begun`, or what a checkpoint has said if there has been no batch yet."""
        return self.begun.tolist() or self._least

    def renumber(self, begun: Sequence[int]) -> Mask:
        """Give no new episode a number below these. Return the envs whose number has changed."""
        self._least = list(map(max, zip_longest(self._least, begun, fillvalue=0)))
        self._next_at_least = self._least_numbers(len(self.number))
        changed: Mask = (self.length == 0) & (self.number < self._next_at_least)
        self.number[changed] = self._next_at_least[changed]
        return changed

    @np.errstate(invalid="ignore", over="ignore")
    def advance(self, step: Step) -> Mask | None:
        """Take all of a step but its ``first``. Return the envs whose episode it ends, if any."""
        moved = step.moved
        if moved is not None:
            self.steps += step.frames is not None
            if step.frames is None or 0 in moved.tobytes() or 1 in self.is_over.tobytes():
                self._count_some(step)
            else:
                self.counted = None
                self._uncounted += 1
                if step.reward is not None:
                    self.returns = self.returns + step.reward
            if step.columns:
                self._gather(step.columns, self.counted)
        elif step.gap is not None and step.first is None:
            self.is_exact &= self.is_over | ~step.gap
        if step.done is None:
            return None
        ended: Mask = step.done & ~self.is_over
        if 1 not in ended.tobytes() or 1 not in (ended := ended & (self.length > 0)).tobytes():
            return None
        self.is_over |= ended
        if step.terminated is not None:
            self.is_terminated |= ended & step.terminated
        return ended

    def begin(self, rows: Mask, columns: Columns = ()) -> None:
        np.copyto(self.number, self.begun, where=rows)
        self.returns = self.returns.copy()
        self._length[rows] = self._unrecorded[rows] = self.returns[rows] = 0
        self.is_over[rows] = self.is_terminated[rows] = False
        self.is_exact[rows] = True
        for value in self._values.values():
            value.reset(rows)
        if columns:
            self._gather(columns, rows)

    def describe(self, row: int) -> dict[str, Any]:
        """The fields of an episode's `Clip`, less those that a missed step may have changed."""
        is_exact, info = self.is_exact.item(row), {}
        for field, running in self._values.items():
            value = running.result(row)
            if value is None and field.name == SUCCESS and self.is_over[row]:
                value = False  # Some envs say so only when they succeed.
            if value is not None and (is_exact or field.how in CHOICES or value is True):
                info[field.name] = value
        return {
            "episode_length": self.length.item(row) if is_exact else None,
            "episode_return": self.returns.item(row) if is_exact else None,
            "terminated": self.is_terminated.item(row),
            "_has_ended": self.is_over.item(row),
            "success": info.pop(SUCCESS, None),
            "info": info,
        }

    def _least_numbers(self, size: int) -> Counts:
        return np.array([*self._least, *[0] * size][:size], np.int64)

    def _count_some(self, step: Step) -> None:
        """A move after an episode's end belongs to no episode."""
        rows = self.counted = step.moved & ~self.is_over
        self._length += rows
        if step.frames is None:
            self._unrecorded += rows
        if step.reward is not None:
            self.returns = np.where(rows, self.returns + step.reward, self.returns)

    def _gather(self, columns: Columns, rows: Mask | None) -> None:
        for field, values, present in columns:
            if (running := self._values.get(field)) is None:
                running = self._values[field] = RunningValue(field.how, len(values), values)
            running.add(
                values, rows if present is None else present if rows is None else present & rows
            )
