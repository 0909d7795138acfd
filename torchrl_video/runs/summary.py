"""The numbers of a run's evaluations."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video.runs.ledger_format import has_return
from torchrl_video.runs.outcomes import Table

FIELDS = (
    *("tag", "step", "episodes", "success_rate", "success_low", "success_high"),
    *("return_mean", "return_std", "length_mean"),
)

_Z = NormalDist().inv_cdf(0.975)
_PENDING = np.iinfo(np.int64).max  # Takes the place of a step, and comes after all.
_OWN = "env_index, seed, success, terminated, episode_length, job, host, rank and worker"


class Totals(NamedTuple):
    """Of groups of episodes.

    Attributes:
        scored: Those whose return is known.
        squares: The sum of their squared distances from the mean return.
    """

    steps: NDArray[np.int64]
    episodes: NDArray[Any]
    scored: NDArray[Any]
    returns: NDArray[Any]
    squares: NDArray[Any]
    lengths: NDArray[Any]
    judged: NDArray[Any]
    successes: NDArray[Any]

    @np.errstate(invalid="ignore", over="ignore")
    def merged(self) -> "Totals":
        """With one group for each step."""
        steps, places = np.unique(self.steps, return_inverse=True)
        merged = Totals(steps, *(np.bincount(places, column) for column in self[1:]))
        distances = self.returns / self.scored - (merged.returns / merged.scored)[places]
        between = np.bincount(places, np.where(self.scored, self.scored * distances**2, 0))
        return merged._replace(squares=merged.squares + between)


def summarize_tables(
    tables: Iterable[Table], by: str | None = None, tag: str | None = None, every: int | None = None
) -> list[dict[str, Any]]:
    if by is not None and (not isinstance(by, str) or by in FIELDS):
        raise ValueError(f"by must be a name in info_keys, or one of {_OWN}; got {by!r}.")
    groups: dict[tuple[str, Any], list[Totals]] = defaultdict(list)
    tags, names, is_known = set[str](), set[str](), by is None
    for table in tables:
        tags.add(table.tag)
        if tag in (None, table.tag):
            names.update(table.info)
            column = None if by is None else table.column(by)
            is_known |= column is not None
            for value, places in places_by_value(column, table.is_counted):
                groups[table.tag, value].append(_totals(table, places, every or 1))
    if tags and tag not in (None, *tags):
        raise ValueError(f"No episode has the tag {tag!r}. The tags are: {_listed(tags)}.")
    if tags and not is_known:
        raise ValueError(
            f"No episode has {by!r}. Their info_keys are: {_listed(names)}. by also takes {_OWN}."
        )
    rows = [
        {"tag": own, "step": step, **({} if by is None else {by: value}), **numbers}
        for own, value in sorted(groups, key=lambda group: _order(group[1]))
        for step, numbers in _numbers(groups[own, value])
    ]
    return sorted(rows, key=lambda row: (row["tag"], row["step"] is None, row["step"]))


def wilson(successes: float, episodes: float) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    middle = (successes + _Z**2 / 2) / (episodes + _Z**2)
    reach = _Z * math.sqrt(successes * (1 - successes / episodes) + _Z**2 / 4) / (episodes + _Z**2)
    return middle - reach if successes else 0.0, middle + reach if successes < episodes else 1.0


def places_by_value(column: Any, is_counted: NDArray[np.bool_]) -> Iterator[tuple[Any, Any]]:
    if not len(places := is_counted.nonzero()[0]):
        return
    if column is None:
        yield None, places
        return
    values = np.array(column, object)[places]
    values[values != values] = None  # No NaN equals another.
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
    ends = np.bincount(codes).cumsum()[:-1]
    yield from zip(numbers, np.split(places[codes.argsort(kind="stable")], ends), strict=True)


def _totals(table: Table, places: NDArray[np.intp], every: int) -> Totals:
    rows, ones = table.rows, np.ones(len(places))
    steps = np.where(table.is_pending, _PENDING, table.steps // every * every)[places]
    returns, lengths, success = (rows[name][places] for name in ("return", "length", "success"))
    judged = ones * table.is_judged[places]
    scored = has_return(returns)
    returns = np.where(scored, returns, 0)
    return Totals(steps, ones, scored, returns, 0 * ones, lengths, judged, success == 1).merged()


def _numbers(parts: list[Totals]) -> Iterator[tuple[int | None, dict[str, Any]]]:
    totals = Totals(*map(np.concatenate, zip(*parts, strict=True))).merged()
    columns = (column.tolist() for column in totals)
    for step, count, scored, returns, squares, lengths, judged, successes in zip(
        *columns, strict=True
    ):
        low, high = wilson(successes, judged) if judged else (None, None)
        yield (
            None if step == _PENDING else step,
            {
                "episodes": int(count),
                "success_rate": successes / judged if judged else None,
                "success_low": low,
                "success_high": high,
                "return_mean": returns / scored if scored else None,
                "return_std": math.sqrt(squares / scored) if scored else None,
                "length_mean": lengths / count,
            },
        )


def _order(value: Any) -> tuple[bool, bool, Any]:
    """Numbers, then texts, then ``None``."""
    return value is None, isinstance(value, str), 0 if value is None else value


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names))) or "none"
