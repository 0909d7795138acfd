"""Joins the summaries of runs that are seeds of one setting."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]


def over_seeds(summaries: Iterable[list[Row]], by: str | None) -> list[Row]:
    """A row for each tag, step and value of ``by``, in which each seed that has it counts once."""
    groups = defaultdict(list)
    names = ["tag", "step", *([] if by is None else [by])]
    for rows in summaries:
        for row in rows:
            groups[tuple(row[name] for name in names)].append(row)
    return [
        dict(zip(names, key, strict=True)) | _joined(groups[key])
        for key in sorted(groups, key=lambda key: [*map(_order, key)])
    ]


def _order(value: Any) -> tuple[bool, bool, Any]:
    return value is None, isinstance(value, str), 0 if value is None else value


def _joined(seeds: list[Row]) -> Row:
    """Episodes of different seeds are no sample of one policy, so they get no Wilson interval."""
    rates = [row["success_rate"] for row in seeds if row["success_rate"] is not None]
    scored = [row for row in seeds if row["return_mean"] is not None]
    returns = [row["return_mean"] for row in scored]
    within = sum(row["return_std"] * row["return_std"] for row in scored)
    return {
        "seeds": len(seeds),
        "episodes": sum(row["episodes"] for row in seeds),
        "success_rate": _mean(rates) if rates else None,
        **{k: seeds[0][k] if len(seeds) == 1 else None for k in ("success_low", "success_high")},
        "success_spread": _spread(rates),
        "return_mean": _mean(returns) if scored else None,
        "return_std": math.sqrt((within + _squares(returns)) / len(scored)) if scored else None,
        "return_spread": _spread(returns),
        "length_mean": _mean([row["length_mean"] for row in seeds]),
    }


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _squares(values: list[float]) -> float:
    mean = _mean(values)
    return sum((value - mean) * (value - mean) for value in values)


def _spread(values: list[float]) -> float | None:
    return math.sqrt(_squares(values) / (len(values) - 1)) if len(values) > 1 else None
