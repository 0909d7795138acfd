"""Keeping only the best or worst episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torchrl_video._checks import whole_number
from torchrl_video.runs.clip import Clip


@dataclass(frozen=True)
class ByReturn:
    k: int = 1
    _sign: ClassVar[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number(f"k of {type(self).__name__}", self.k, 1))

    def _score(self, clip: Clip) -> tuple[bool, float]:
        """Higher wins. Part of an episode never beats a whole one; NaN is the worst return."""
        value = clip.episode_return
        if value is None or math.isnan(value):
            value = -math.inf
        return clip.complete, self._sign * value


class Best(ByReturn):
    """For ``keep``: the ``k`` episodes with the highest return between two dumps."""

    _sign = 1


class Worst(ByReturn):
    """For ``keep``: the ``k`` episodes with the lowest return between two dumps."""

    _sign = -1


Predicate = Callable[[Clip], bool]
Keep = ByReturn | Predicate | None
