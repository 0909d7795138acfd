"""What an episode says beside its length and return: whether it succeeded, and its info."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, as_key, outside_next
from torchrl_video.arrays.masks import Mask

HOWS = ("first", "last", "any", "sum", "mean", "min", "max")
CHOICES = ("first", "last")  # These take text, and the value that a reset gives.
SUCCESS = ""  # The name of its field, which no other can have.

_UFUNCS = {"min": np.minimum, "max": np.maximum}
_STARTS = {"min": np.inf, "max": -np.inf}


class Field(NamedTuple):
    name: str
    key: Key
    how: str


Columns = Sequence[tuple[Field, Array, Array]]
"""For each field that a step has: a value for each watched env, and the envs that have one."""


@dataclass(frozen=True)
class SummaryOptions:
    success_key: Key | None = None
    fields: tuple[Field, ...] = ()
    reward_key: Key | None = None

    @classmethod
    def parse(
        cls, success_key: Any = None, info_keys: Any = None, reward_key: Any = None
    ) -> "SummaryOptions":
        return cls(
            None if success_key is None else _parse_key("success_key", success_key),
            () if info_keys is None else _parse_fields(info_keys),
            None if reward_key is None else _parse_key("reward_key", reward_key),
        )

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def is_asked(self) -> bool:
        """Whether the user wants to know more of each episode than comes by default."""
        return self.success_key is not None or bool(self.fields)


def _parse_key(name: str, key: Any) -> Key:
    try:
        parsed = as_key(key)
    except TypeError:
        parsed = ()
    if not any(parsed):
        raise ValueError(f"{name} must be a string or a tuple of strings, got {key!r}.")
    return outside_next(parsed)


def _parse_fields(given: Any) -> tuple[Field, ...]:
    if isinstance(given, Mapping):
        return tuple(_parse_field(name, rule) for name, rule in given.items())
    listed = (
        given if isinstance(given, Sequence) and not isinstance(given, str | tuple) else [given]
    )
    keys = dict.fromkeys(_parse_key("Each of info_keys", key) for key in listed)
    return tuple(Field("/".join(key), key, "last") for key in keys)


def _parse_field(name: Any, rule: Any) -> Field:
    if not (isinstance(name, str) and name):
        raise TypeError(f"The names in info_keys must be strings, got {name!r}.")
    pair = (rule, "last") if isinstance(rule, str) else rule
    if not (isinstance(pair, Sequence) and len(pair) == 2 and pair[1] in HOWS):
        raise ValueError(
            f"info_keys[{name!r}] must be (key, how), where how is one of {', '.join(HOWS)}; "
            f"got {rule!r}. A nested key goes inside, as in (('episode', 'r'), 'last')."
        )
    return Field(name, _parse_key(f"The key of info_keys[{name!r}]", pair[0]), pair[1])


class RunningValue:
    """One field's value so far in the episode of each env."""

    def __init__(self, how: str, size: int, example: Array) -> None:
        self._how, self._start = how, _STARTS.get(how, 0)
        dtype = example.dtype if how in CHOICES else bool if how == "any" else float
        self._values = np.full(size, self._start, dtype)
        self._counts = np.zeros(size, np.int64)  # Of the steps on which only some had a value,
        self._steps = 0  # and of the others, which is quicker.

    def add(self, values: Array, rows: Mask | None) -> None:
        """Take the values of these envs, or of all."""
        how, own = self._how, self._values
        if how == "any":
            is_set = values if values.dtype.kind == "b" else abs(values) > 0  # NaN is not set.
            own |= is_set if rows is None else is_set & rows
        elif how in _STARTS:
            _UFUNCS[how](own, values.astype(float), out=own, where=True if rows is None else rows)
        elif how not in CHOICES:
            np.add(own, values.astype(float), out=own, where=True if rows is None else rows)
        else:
            if values.dtype != own.dtype:  # As an int in one step and a float in the next.
                own = self._values = own.astype(object)
            if how == "first":
                is_new = self._counts == -self._steps
                rows = is_new if rows is None else is_new & rows
            own[... if rows is None else rows] = values if rows is None else values[rows]
        if rows is None:
            self._steps += 1
        else:
            self._counts += rows

    def reset(self, rows: Mask) -> None:
        self._values[rows], self._counts[rows] = self._start, -self._steps

    def result(self, row: int) -> Any:
        """``None`` if the episode has had no value."""
        if not (count := self._counts.item(row) + self._steps):
            return None
        value = self._values.item(row)
        return value / count if self._how == "mean" else value
