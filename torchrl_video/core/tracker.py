"""Where each env's episodes begin and end, how long they are, and what they earn and say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchrl_video.arrays.masks import Mask, all_of, any_of
from torchrl_video.core.step import Signals
from torchrl_video.core.summary import CHOICES, SUCCESS, Field, Readings, Tally


class EpisodeTracker:
    """The current episode of each of several envs, as arrays on the host.

    `step` and `truncate` return the envs whose episode they end, or ``None`` if there are none.

    Attributes:
        number: Counts from 0. An episode without a recorded step takes no number.
        reward: That of the last step.
        is_over: The episode has ended, and the next has not begun.
        is_exact: No step of the episode was missed, so its length and return are right.
    """

    def __init__(self, size: int) -> None:
        self.number = np.zeros(size, np.int64)
        self.length = np.zeros(size, np.int64)
        self.returns = np.zeros(size)
        self.reward = np.zeros(size)
        self.is_over = np.zeros(size, bool)
        self.is_terminated = np.zeros(size, bool)
        self.is_exact = np.ones(size, bool)
        self._unrecorded = np.zeros(size, np.int64)
        self._least = np.zeros(size, np.int64)
        self._tallies: dict[Field, Tally] = {}
        # With cold caches, NumPy takes longer over one number than over copying a small frame.
        arrays = self.is_over, self.length, self.reward, self.returns
        self._scalars: list[Any] = [array.data for array in arrays] if size == 1 else []

    @property
    def begun(self) -> list[int]:
        """How many episodes each env has had, which is the number of its next."""
        begun = self.number + (self.length > self._unrecorded)
        return list(np.maximum(begun, self._least).tolist())

    def renumber(self, begun: Sequence[int]) -> list[int]:
        """Give no new episode a number below these. Return the rows whose number has changed."""
        self._least[: len(begun)] = begun[: len(self._least)]
        changed = (self.length == 0) & (self.number < self._least)
        self.number[changed] = self._least[changed]
        return list(changed.nonzero()[0].tolist())

    def reset(self, rows: Mask, readings: Readings = ()) -> None:
        self.number += rows & (self.length > self._unrecorded)
        np.maximum(self.number, self._least, out=self.number, where=rows)
        self.length[rows] = self._unrecorded[rows] = 0
        self.returns[rows] = self.reward[rows] = 0
        self.is_over[rows] = self.is_terminated[rows] = False
        self.is_exact[rows] = True
        for tally in self._tallies.values():
            tally.reset(rows)
        self._gather(readings, rows)

    def step(
        self, signals: Signals, is_recorded: bool = True, readings: Readings = ()
    ) -> Mask | None:
        """A step after an episode's end belongs to no episode."""
        moved, done, terminated, reward = signals
        if readings:
            is_everyone = all_of(moved) and not any_of(self.is_over)
            self._gather(readings, None if is_everyone else moved & ~self.is_over)
        if self._scalars and is_recorded:
            is_over, length, last_reward, returns = self._scalars
            if moved.item() and not is_over[0]:
                length[0] += 1
                if reward is not None:
                    last_reward[0] = earned = float(reward[0])
                    returns[0] += earned
            return self.truncate(done, terminated) if done.item() else None
        if is_recorded and all_of(moved) and not any_of(self.is_over):
            self.length += 1  # NumPy is much quicker without masks and casts.
            if reward is not None:
                self.reward[:] = reward
                with np.errstate(invalid="ignore", over="ignore"):
                    self.returns += self.reward
        else:
            self._count(moved & ~self.is_over, reward, is_recorded)
        return self.truncate(done, terminated) if any_of(done) else None

    def truncate(self, rows: Mask, terminated: Mask | None = None) -> Mask | None:
        """End the episodes that are running in ``rows``."""
        ended: Mask = rows & ~self.is_over & (self.length > 0)
        if not any_of(ended):
            return None
        self.is_over |= ended
        if terminated is not None:
            self.is_terminated |= ended & terminated
        return ended

    def miss(self) -> None:
        """The envs may have taken steps that were not seen."""
        self.is_exact &= self.is_over

    def _count(self, rows: Mask, reward: Any, is_recorded: bool) -> None:
        self.length += rows
        if not is_recorded:
            self._unrecorded += rows
        if reward is not None:
            np.copyto(self.reward, reward, where=rows)
            with np.errstate(invalid="ignore", over="ignore"):
                np.add(self.returns, reward, out=self.returns, where=rows)

    def _gather(self, readings: Readings, rows: Mask | None) -> None:
        for field, values, present in readings:
            if (tally := self._tallies.get(field)) is None:
                tally = self._tallies[field] = Tally(field.how, len(values), values)
            tally.add(
                values, rows if present is None else present if rows is None else present & rows
            )

    def describe(self, row: int) -> dict[str, Any]:
        """The fields of an episode's `Clip`, less those that a missed step may have changed."""
        is_exact, info = bool(self.is_exact[row]), {}
        for field, tally in self._tallies.items():
            value = tally.result(row)
            if value is None and field.name == SUCCESS and self.is_over[row]:
                value = False  # Some envs say so only when they succeed.
            if value is not None and (is_exact or field.how in CHOICES or value is True):
                info[field.name] = value
        return {
            "episode_length": self.length.item(row) if is_exact else None,
            "episode_return": self.returns.item(row) if is_exact else None,
            "terminated": bool(self.is_terminated[row]),
            "_has_ended": bool(self.is_over[row]),
            "success": info.pop(SUCCESS, None),
            "info": info,
        }
