"""Keeping only the best or worst episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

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
T = TypeVar("T")


class TopK(Generic[T]):
    """The leaders so far, best first. Of two equals, the earlier stays."""

    def __init__(self, rule: ByReturn) -> None:
        self._rule = rule
        self._leaders: list[tuple[Clip, T]] = []

    def enter(self, clip: Clip, entry: T) -> T | None:
        """Add an entry, and return the one that has now lost, if any."""
        self._leaders.append((clip, entry))
        self._leaders.sort(key=lambda leader: self._rule._score(leader[0]), reverse=True)
        return self._leaders.pop()[1] if len(self._leaders) > self._rule.k else None

    def take_winners(self) -> list[T]:
        leaders, self._leaders = self._leaders, []
        return [entry for _, entry in leaders]


def parse_keep(keep: Any) -> Keep:
    if isinstance(keep, type) or not (keep is None or isinstance(keep, ByReturn) or callable(keep)):
        raise TypeError(
            f"keep must be Best(k), Worst(k) or a function from a Clip to a bool, got {keep!r}."
        )
    return keep  # type: ignore[no-any-return]
