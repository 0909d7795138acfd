"""A flag for each env, on the host or on a device."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.arrays.host import Array, copy, upload

Mask = NDArray[np.bool_]


def any_of(mask: Mask) -> bool:
    """Many times faster than ``mask.any()`` on the short masks of every step."""
    return 1 in mask.tobytes()


def all_of(mask: Mask) -> bool:
    return 0 not in mask.tobytes()


def may_be_set(rows: Array) -> bool:
    """False only if that is known without reading from an accelerator."""
    return type(rows) is not np.ndarray or 1 in rows.tobytes()


def unless_empty(rows: Array) -> Array:
    """``None`` for a mask that is known to have no env."""
    return rows if type(rows) is not np.ndarray or 1 in rows.tobytes() else None


def without(rows: Array, others: Array) -> Array:
    """A new mask, on an accelerator if either of the two is."""
    if not may_be_set(others):
        return copy(rows)
    if isinstance(rows, Tensor):
        return rows & ~upload(others, rows.device)
    return (upload(rows, others.device) if isinstance(others, Tensor) else rows) & ~others


def either(first: Array, second: Array) -> Array:
    if isinstance(second, Tensor):
        return second | upload(first, second.device)
    return either(second, first) if isinstance(first, Tensor) else first | second


def on_host(rows: Array) -> Mask:
    return np.array(rows.cpu().numpy() if isinstance(rows, Tensor) else rows)
