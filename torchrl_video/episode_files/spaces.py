"""An env's name, spaces and resets, as the JSON that a stored episode keeps."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from torchrl_video._warnings import warn
from torchrl_video.arrays.keys import Key

Space = dict[str, Any]
"""Has the ``key`` of an entry, or of a ``Dict`` or ``Tuple`` of them, and a ``type``."""

_MOST_BOUNDS = 4096


def describe_env(
    observations: Iterable[Space],
    actions: Iterable[Space],
    name: Any = None,
    recipe: str | None = None,
) -> dict[str, Any]:
    """``recipe`` is the JSON of a Gymnasium spec, from which the env can be made again."""
    return {
        "id": name if isinstance(name, str) else None,
        "spec": recipe,
        "observations": [*observations],
        "actions": [*actions],
    }


def describe_options(options: Any) -> Any:
    """A copy of those of a reset, in which arrays are lists."""
    try:
        return options and json.loads(json.dumps(options, default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError):
        warn(
            "The options of a reset hold objects that JSON cannot store, so the episode is stored "
            "without them. To be able to replay it, pass numbers, texts, arrays, lists and dicts."
        )
        return None


def space(key: Key, kind: str, **parameters: Any) -> Space:
    plain = {name: np.asarray(value).tolist() for name, value in parameters.items()}
    return {"key": list(key), "type": kind, **plain}


def unknown(keys: Iterable[Key]) -> list[Space]:
    """For entries of which only the order is known."""
    return [space(key, "Any") for key in keys]


def box(key: Key, low: Any, high: Any) -> Space:
    bounds = {"low": _bound(low, np.min), "high": _bound(high, np.max)}
    return space(key, "Box", dtype=np.asarray(low).dtype.name) | bounds


def _bound(values: Any, widest: Any) -> Any:
    """One number where all are equal or there are too many, else a flat list. Infinity is null."""
    flat = np.ravel(values)
    if not flat.size:
        return None
    is_one = flat.size > _MOST_BOUNDS or (flat == flat[0]).all()
    kept = np.array([widest(flat)]) if is_one else flat
    numbers = [value if np.isfinite(float(value)) else None for value in kept.tolist()]
    return numbers[0] if is_one else numbers
