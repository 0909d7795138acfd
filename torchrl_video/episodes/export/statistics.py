"""Statistics of any number of rows, in bounded memory."""

import warnings
from typing import Any

import numpy as np

from torchrl_video.episodes.export.source import Values

_QUANTILES = (1, 10, 50, 90, 99)
_MOST_KEPT = 1 << 21  # Values. Of more than these, the quantiles are those of a random sample.


class Statistics:
    """Of each column. What is not finite is left out."""

    def __init__(self, width: int, expected_rows: int) -> None:
        self._count, self._mean, self._squares = np.zeros((3, width))
        self._low, self._high = np.full((2, width), np.nan)
        self._share = _MOST_KEPT / (width * expected_rows)
        self._kept: list[Values] = []
        self._random = np.random.default_rng(0)

    def add(self, values: Values) -> None:
        rows = values.reshape(-1, len(self._mean)).astype(float)
        is_finite = np.isfinite(rows)
        rows[~is_finite] = np.nan
        count = is_finite.sum(0)
        mean = np.nansum(rows, 0) / np.maximum(count, 1)
        shift, weight = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares += np.nansum((rows - mean) ** 2, 0) + shift**2 * self._count * weight
        self._mean += shift * weight
        self._count += count
        self._low = np.fmin(self._low, np.fmin.reduce(rows))
        self._high = np.fmax(self._high, np.fmax.reduce(rows))
        self._kept.append(rows[self._random.random(len(rows)) < self._share])

    def to_json(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A column may have no finite value.
            quantiles = np.nanpercentile(np.concatenate(self._kept), _QUANTILES, axis=0)
        found = {
            "min": self._low,
            "max": self._high,
            "mean": self._mean,
            "std": np.sqrt(self._squares / np.maximum(self._count, 1)),
            **{f"q{share:02d}": q for share, q in zip(_QUANTILES, quantiles, strict=True)},
        }
        listed = {name: np.nan_to_num(v).reshape(shape).tolist() for name, v in found.items()}
        return listed | {"count": [count]}
