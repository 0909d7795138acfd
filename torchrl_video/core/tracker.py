"""Where each env's episodes begin and end, how long they are and what they earn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchrl_video.core.envs import Mask, any_of
from torchrl_video.core.step import Signals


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

    def reset(self, rows: Mask) -> None:
        self.number += rows & (self.length > self._unrecorded)
        np.maximum(self.number, self._least, out=self.number, where=rows)
        self.length[rows] = self._unrecorded[rows] = 0
        self.returns[rows] = self.reward[rows] = 0
        self.is_over[rows] = self.is_terminated[rows] = False
        self.is_exact[rows] = True

    def step(self, signals: Signals, is_recorded: bool = True) -> Mask | None:
        """A step after an episode's end belongs to no episode."""
        moved, done, terminated, reward = signals
        if self._scalars and is_recorded:
            is_over, length, last_reward, returns = self._scalars
            if moved.item() and not is_over[0]:
                length[0] += 1
                if reward is not None:
                    last_reward[0] = earned = float(reward[0])
                    returns[0] += earned
            return self.truncate(done, terminated) if done.item() else None
        counted = moved & ~self.is_over if any_of(self.is_over) else moved
        self.length += counted
        if not is_recorded:
            self._unrecorded += counted
        if reward is not None:
            np.copyto(self.reward, reward, where=counted)
            with np.errstate(invalid="ignore", over="ignore"):
                np.add(self.returns, reward, out=self.returns, where=counted)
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

    def totals(self, row: int) -> tuple[int | None, float | None]:
        """An episode's length and return, if they are known."""
        if not self.is_exact[row]:
            return None, None
        return self.length.item(row), self.returns.item(row)
