"""What Gymnasium's spaces say about the values in them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files import spaces as stored
from torchrl_video.episode_files.spaces import Space
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.overlays.numbers import MAX_VALUES

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def action_fields(space: Any, key: Key = ("action",)) -> dict[Key, OverlayField]:
    """One for each part of a ``Dict`` or ``Tuple``."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = (action_fields(member, (*key, str(name))) for name, member in _members(space))
        return {key: field for part in parts for key, field in part.items()}
    plain = OverlayField("/".join(key), is_action=True, values=math.prod(space.shape or ()))
    if isinstance(space, spaces.Discrete) and not space.start and space.n <= MAX_VALUES:
        plain = plain._replace(choices=int(space.n))
    elif isinstance(space, spaces.Box) and space.is_bounded():
        plain = plain._replace(bounds=(float(space.low.min()), float(space.high.max())))
    return {key: plain}


def named_parts(action: Any, space: Any) -> Any:
    """An action with dicts in place of tuples."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return action
    if isinstance(space, spaces.Dict) and not isinstance(action, Mapping):
        action = {name: [own[name] for own in action] for name in space}  # A dict for each env.
    return {str(name): named_parts(action[name], member) for name, member in _members(space)}


def _members(space: Any) -> Iterable[tuple[Any, Any]]:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def describe_space(space: Any, key: Key) -> Iterator[Space]:
    """A storable space whose values lie under ``key``, and all spaces in it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        yield stored.space(key, "Dict" if isinstance(space, spaces.Dict) else "Tuple")
        for name, member in _members(space):
            yield from describe_space(member, (*key, str(name)))
    elif isinstance(space, spaces.Box):
        yield stored.box(key, space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        yield stored.space(key, "Discrete", n=space.n, start=space.start)
    elif isinstance(space, spaces.MultiDiscrete):
        yield stored.space(key, "MultiDiscrete", nvec=space.nvec, start=space.start)
    elif isinstance(space, spaces.MultiBinary):
        yield stored.space(key, "MultiBinary")
    elif not isinstance(space, spaces.Text):
        yield stored.space(key, "AnyText")
    else:
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        yield stored.space(key, "Text", charset=space.characters, **lengths)


def check_storable(space: Any, what: str) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for member in space.values() if isinstance(space, spaces.Dict) else space:
            check_storable(member, what)
    elif not isinstance(space, _ARRAYS) and space.dtype != np.dtype(str):  # As a mission has.
        raise TypeError(
            f"The {what} space has a {type(space).__name__}, whose values have no fixed shape. "
            "Episodes can hold Box, Discrete, MultiBinary, MultiDiscrete, Text, Dict and Tuple. "
            "Convert or filter it with a wrapper before this one."
        )


def conform(value: Any, space: Any, batch: tuple[int, ...] = ()) -> Any:
    """A copy of a value in the dtypes of its single env's space, whatever Python type it had."""
    if isinstance(space, spaces.Dict):
        return {name: conform(value[name], member, batch) for name, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return {str(i): conform(value[i], member, batch) for i, member in enumerate(space)}
    if not isinstance(space, _ARRAYS):
        return list(value) if batch else value
    if hasattr(value, "clone"):  # A tensor stays on its device.
        return value.clone()
    given = np.asarray(value)
    is_python_float = given.dtype.kind == space.dtype.kind == "f" and not hasattr(value, "dtype")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = given.astype(space.dtype)
    # Values may be finer than their space declares, or outside it, and must stay as they are.
    if given.dtype.kind == "f" and not np.can_cast(given.dtype, space.dtype):
        return cast if is_python_float else given.copy()
    return cast if np.array_equal(cast, given, equal_nan=True) else given.copy()
