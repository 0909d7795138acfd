"""What an episode says beside its length and return: whether it succeeded, and its info."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchrl_video._checks import optional_whole_number
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import SUCCESS_NAMES, Key, as_key, outside_next
from torchrl_video.arrays.masks import Mask

HOWS = ("first", "last", "any", "sum", "mean", "min", "max")
CHOICES = ("first", "last")  # These take text, and the value that a reset gives.
FLAG_HOWS = ("any", "end")
# The names of the fields that are no part of an episode's info. No user would choose them.
SUCCESS, SEED, OWN_RETURN, OWN_LENGTH = (f"\0{n}" for n in ("success", "seed", "return", "length"))

_UFUNCS = {"min": np.minimum, "max": np.maximum}
_STARTS = {"min": np.inf, "max": -np.inf}


@dataclass(frozen=True)
class Mean:
    """In place of a key of ``reward_key`` or ``info_keys``: the mean of an env's values there.

    That is the mean over its agents, or over the parts of a vector reward.
    """

    key: Any


class Field(NamedTuple):
    """``how`` is one of `HOWS`, or ``"end"`` for a flag that the last step has."""

    name: str
    key: Key
    how: str
    is_mean: bool = False


SEED_FIELD = Field(SEED, ("seed",), "first")


Columns = Sequence[tuple[Field, Array, Array]]
"""For each field that a step has: a value for each watched env, and the envs that have one."""


@dataclass(frozen=True)
class SummaryOptions:
    """
    Attributes:
        episodes: How many episodes after each dump make an evaluation.
    """

    success_key: Key | None = None
    fields: tuple[Field, ...] = ()
    reward_key: Key | None = None
    is_mean_reward: bool = False
    success_at: str | None = None
    episodes: int | None = None

    @classmethod
    def parse(
        cls,
        success_key: Any = None,
        info_keys: Any = None,
        reward_key: Any = None,
        success_at: Any = None,
        episodes: Any = None,
    ) -> "SummaryOptions":
        if success_at not in (None, "any", "end"):
            raise ValueError(f"success_at must be 'any' or 'end', got {success_at!r}.")
        return cls(
            None if success_key is None else _parse_key("success_key", success_key),
            () if info_keys is None else _parse_fields(info_keys),
            None if reward_key is None else _parse_key("reward_key", _inside_mean(reward_key)),
            isinstance(reward_key, Mean),
            success_at,
            optional_whole_number("episodes", episodes, 1),
        )

    def success_field(self, key: Key) -> Field:
        """The libraries that say ``is_success`` mean the last step."""
        return Field(SUCCESS, key, self.success_at or ("end" if key[-1] == "is_success" else "any"))

    @property
    def success_keys(self) -> tuple[Key, ...]:
        """The first that an env gives is its flag."""
        return (self.success_key,) if self.success_key else tuple((n,) for n in SUCCESS_NAMES)

    @property
    def needed_keys(self) -> tuple[Key, ...]:
        """The entries that a stored episode's outcome comes from."""
        rewards = (self.reward_key, ("info", *self.reward_key)) if self.reward_key else ()
        return (*self.success_keys, *rewards)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def is_asked(self) -> bool:
        """Whether the user wants to know more of each episode than comes by default."""
        return self.success_key is not None or bool(self.fields)


def _inside_mean(key: Any) -> Any:
    return key.key if isinstance(key, Mean) else key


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
    keys = {_parse_key("Each of info_keys", _inside_mean(key)): key for key in listed}
    return tuple(Field("/".join(key), key, "last", isinstance(keys[key], Mean)) for key in keys)


def _parse_field(name: Any, rule: Any) -> Field:
    if not (isinstance(name, str) and name):
        raise TypeError(f"The names in info_keys must be strings, got {name!r}.")
    pair = (rule, "last") if isinstance(rule, str | Mean) else rule
    if not (isinstance(pair, Sequence) and len(pair) == 2 and pair[1] in HOWS):
        raise ValueError(
            f"info_keys[{name!r}] must be (key, how), where how is one of {', '.join(HOWS)}; "
            f"got {rule!r}. A nested key goes inside, as in (('episode', 'r'), 'last')."
        )
    key = _parse_key(f"The key of info_keys[{name!r}]", _inside_mean(pair[0]))
    return Field(name, key, pair[1], isinstance(pair[0], Mean))


class RunningValue:
    """One field's value so far in the episode of each env."""

    def __init__(self, how: str, size: int, example: Array) -> None:
        self._how, self._start = how, _STARTS.get(how, 0)
        dtype = example.dtype if how in CHOICES else bool if how in FLAG_HOWS else float
        if how in _STARTS and example.dtype.kind == "i":  # A float would round a large one.
            limits, dtype = np.iinfo(np.int64), np.int64
            self._start = limits.max if how == "min" else limits.min
        self._values = np.full(size, self._start, dtype)
        self._counts = np.zeros(size, np.int64)  # Of the steps on which only some had a value,
        self._steps = 0  # and of the others, which is quicker.

    def add(self, values: Array, rows: Mask | None) -> None:
        """Take the values of these envs, or of all."""
        how, own = self._how, self._values
        if how in FLAG_HOWS:
            is_set = values if values.dtype.kind == "b" else abs(values) > 0  # NaN is not set.
            np.copyto(own, own | is_set if how == "any" else is_set, where=rows is None or rows)
        elif how in _STARTS:
            if own.dtype.kind == "i" and values.dtype.kind != "i":
                self._start = _STARTS[how]
                own = self._values = np.where(self._counts + self._steps, own, self._start)
            _UFUNCS[how](
                own, values.astype(own.dtype), out=own, where=True if rows is None else rows
            )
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

    def results(self, rows: Array) -> tuple[Array, Mask]:
        """The values of the envs with these indices, and which of them have had any."""
        counts, values = self._counts[rows] + self._steps, self._values[rows]
        return values / counts.clip(1) if self._how == "mean" else values, counts > 0
