"""Keeping only the best or worst episodes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from torchrl_video._checks import whole_number
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.ledger_format import InfoColumns, Rows
from torchrl_video.system.busy import is_interrupt

_OWN_FIELDS = ("episode_return", "episode_length", "success")

Score = tuple[bool, bool, float]


@dataclass(frozen=True)
class Ranking:
    k: int = 1
    by: str | Callable[[Clip], Any] | None = None
    _sign: ClassVar[int]

    def __post_init__(self) -> None:
        name = type(self).__name__
        object.__setattr__(self, "k", whole_number(f"k of {name}", self.k, 1))
        if not (self.by is None or isinstance(self.by, str) or callable(self.by)):
            raise TypeError(f"by of {name} must be a name or a function of a Clip: {self.by!r}.")

    def _score(self, clip: Clip) -> Score:
        """Higher wins. The rest of an episode never beats a whole one, and NaN is the worst."""
        if (by := self.by) is None:
            value = math.nan if clip.episode_return is None else clip.episode_return
        elif by == "success" and by not in clip.info:
            value = bool(clip.success)  # Some envs say nothing until their first success.
        elif isinstance(by, str):
            value = clip.info.get(by, getattr(clip, by) if by in _OWN_FIELDS else None)
        else:
            value = by(clip)
        if value is None:
            return unranked(clip)
        if not hasattr(value, "__float__"):
            raise TypeError(f"by of {type(self).__name__} must give a number, got {value!r:.60}.")
        return (
            _shows_start(clip),
            True,
            self._sign * (-math.inf if math.isnan(value) else float(value)),
        )

    def _values(self, rows: Rows, info: InfoColumns) -> NDArray[np.float64] | None:
        """The last part of `_score` for many episodes, or ``None`` where that takes their clips."""
        if isinstance(self.by, str) and self.by in info:
            if None in info[self.by]:
                return None
            values = np.array(info[self.by], float)
        elif self.by == "success":
            values = (rows["success"] == 1).astype(float)
        elif self.by in (None, "episode_return", "episode_length"):
            values = rows["length" if self.by == "episode_length" else "return"].astype(float)
        else:
            return None
        return self._sign * np.where(np.isnan(values), -math.inf, values)


def unranked(clip: Clip) -> Score:
    """For an episode without a value, which only fills a place that is empty."""
    return _shows_start(clip), False, 0.0


def _shows_start(clip: Clip) -> bool:
    return clip.complete or not clip._has_ended


class Best(Ranking):
    """For ``keep``: the ``k`` episodes between two dumps with the highest return, or other value.

    ``by`` is a name in ``info_keys``, ``"episode_length"``, ``"success"``, or a function from a
    `Clip` to a number.
    """

    _sign = 1


class Worst(Ranking):
    """For ``keep``: like `Best`, with the lowest values."""

    _sign = -1


Predicate = Callable[[Clip], bool]
Keep = Ranking | Sequence[Ranking] | Predicate | None


def rankings_of(keep: Keep) -> tuple[Ranking, ...]:
    return (
        (keep,) if isinstance(keep, Ranking) else tuple(keep) if isinstance(keep, Sequence) else ()
    )


class Verdict:
    """Asks a ``keep`` function once. If that raises, the retry keeps the clip."""

    def __init__(self, keep: Keep) -> None:
        self.predicate = keep if callable(keep) else None
        self._is_wanted = True

    def wants(self, clip: Clip) -> bool:
        try:
            if self.predicate is not None:
                self._is_wanted, self.predicate = bool(self.predicate(clip)), None
        except Exception as error:
            self.predicate = self.predicate if is_interrupt(error) else None
            raise
        return self._is_wanted


def parse_keep(keep: Any, info_names: Iterable[str]) -> Keep:
    if keep is None or (callable(keep) and not isinstance(keep, type)):
        return cast(Keep, keep)
    if not (rankings := rankings_of(keep)) or not all(isinstance(r, Ranking) for r in rankings):
        raise TypeError(
            "keep must be Best(k), Worst(k), a list of those, or a function from a Clip to a bool; "
            f"got {keep!r}."
        )
    names = [*_OWN_FIELDS, *info_names]
    for by in (ranking.by for ranking in rankings):
        if isinstance(by, str) and by not in names:
            raise ValueError(
                f"keep ranks by {by!r}, and a clip has {names}. Add it to info_keys, or pass one "
                "of those as by."
            )
    return keep if isinstance(keep, Ranking) else rankings
