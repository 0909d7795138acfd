"""The statistics that LeRobot keeps of a feature: over the dataset, and for each episode."""

from typing import Any

import numpy as np

from torchrl_video.episodes.export.source import Values

_QUANTILES = np.array([1, 10, 50, 90, 99])
_NAMES = ("min", "max", "mean", "std", *(f"q{share:02d}" for share in _QUANTILES))
_MOST_KEPT = 1 << 21  # Values. Of more than these, the quantiles are those of a random sample.


class Summary:
    """Of each column of any number of rows, in bounded memory. What is not finite is left out."""

    def __init__(self, width: int, expected_rows: int) -> None:
        self._count, self._mean, self._squares = np.zeros((3, width))
        self._low, self._high = np.full((2, width), np.nan)
        self._share = _MOST_KEPT / (width * expected_rows)
        self._kept: list[Values] = []
        self._random = np.random.default_rng(0) if self._share < 1 else None

    def add(self, values: Values) -> None:
        rows = values.reshape(-1, len(self._mean)).astype(float)
        is_finite = np.isfinite(rows)
        rows[~is_finite] = np.nan
        count = is_finite.sum(0)
        mean = rows.sum(0, where=is_finite) / np.maximum(count, 1)
        shift, weight = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares += ((rows - mean) ** 2).sum(0, where=is_finite)
        self._squares += shift**2 * self._count * weight
        self._mean += shift * weight
        self._count += count
        self._low = np.fmin(self._low, np.fmin.reduce(rows))
        self._high = np.fmax(self._high, np.fmax.reduce(rows))
        if self._random is not None:
            rows = rows[self._random.random(len(rows)) < self._share]
        self._kept.append(rows)

    def table(self) -> Values:
        """A row for each statistic. A column without a finite value has zeros."""
        rows = np.sort(np.concatenate(self._kept), axis=0)  # NaN comes last.
        places = _QUANTILES[:, None] / 100 * np.maximum(np.isfinite(rows).sum(0) - 1, 0)
        below, above = (
            np.take_along_axis(rows, side(places).astype(int), 0) for side in (np.floor, np.ceil)
        )
        std = np.sqrt(self._squares / np.maximum(self._count, 1))
        quantiles = below + (above - below) * (places % 1)
        return np.nan_to_num(np.array([self._low, self._high, self._mean, std, *quantiles]))


class Statistics:
    """LeRobot's tools for splitting and deleting make the whole anew from those of the episodes.

    Args:
        shape: That of each statistic, whose first side is the number of columns.
        rows_in_a_step: How many values of each column a step has.
    """

    def __init__(self, shape: tuple[int, ...], rows_in_a_step: int, steps: int) -> None:
        self._shape, self._rows = shape, rows_in_a_step
        self.whole = self.summary(steps)
        self._episodes: list[Values] = []
        self._lengths: list[int] = []

    def summary(self, steps: int) -> Summary:
        return Summary(self._shape[0], self._rows * steps)

    def add_episode(self, summary: Summary, length: int) -> None:
        self._episodes.append(summary.table())
        self._lengths.append(length)

    def to_json(self) -> dict[str, Any]:
        rows = self.whole.table().reshape(-1, *self._shape).tolist()
        return dict(zip(_NAMES, rows, strict=True)) | {"count": [sum(self._lengths)]}

    def columns(self) -> dict[str, Values]:
        """With a row for each episode."""
        tables = np.stack(self._episodes, 1).reshape(len(_NAMES), -1, *self._shape)
        return dict(zip(_NAMES, tables, strict=True)) | {"count": np.array(self._lengths)[:, None]}
