"""The functions with which users choose episodes and steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from torchrl_video._checks import whole_number
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.tracker import Counts, Tracker

Trigger = Callable[[int], bool]


def parse_trigger(name: str, trigger: Any) -> Trigger | None:
    if trigger is None or callable(trigger):
        return trigger  # type: ignore[no-any-return]
    try:
        return partial(_every, whole_number(name, trigger, 1))
    except TypeError:
        raise TypeError(
            f"{name} must be a function from an int to a bool, or an int for every n-th; "
            f"got {trigger!r}."
        ) from None


def _every(period: int, number: int) -> bool:
    return number % period == 0


class NextEpisodes:
    """An episode trigger that, after each `arm`, wants the next episode of every env."""

    def __init__(self) -> None:
        self._served: set[int] | None = None

    def arm(self) -> None:
        self._served = set()

    def __call__(self, row: int) -> bool:
        if self._served is None or row in self._served:
            return False
        self._served.add(row)
        return True


class EpisodeChoice:
    """Asks a trigger once for each episode, since it may be random or keep a count."""

    def __init__(self, trigger: Trigger | None, default: bool = True) -> None:
        self._trigger = trigger
        self._default = default
        self._answers: dict[int, tuple[int, bool]] = {}

    def ask(self, numbers: Counts) -> Mask:
        """For episodes that are yet to begin. `remember` must get the answers when they do."""
        if self._trigger is None:
            return np.full(len(numbers), self._default)
        return np.array([bool(self._trigger(number)) for number in numbers.tolist()], bool)

    def remember(self, rows: Counts, numbers: Counts, answers: Mask) -> None:
        if self._trigger is not None:
            pairs = zip(numbers.tolist(), answers.tolist(), strict=True)
            self._answers.update(zip(rows.tolist(), pairs, strict=True))

    def wanted(self, rows: Mask, tracker: Tracker) -> Mask:
        """Those of these envs whose next episode is wanted."""
        wanted = rows & (self._default and self._trigger is None)
        if self._trigger is not None:
            begun = tracker.begun
            for row in rows.nonzero()[0].tolist():
                if self._answers.get(row, (None,))[0] != (number := begun.item(row)):
                    question = row if isinstance(self._trigger, NextEpisodes) else number
                    self._answers[row] = (number, bool(self._trigger(question)))
                wanted[row] = self._answers[row][1]
        return wanted
