"""The keys of nested data, as tuples."""

from collections.abc import Sequence
from typing import Any

Key = tuple[str, ...]

FLAGS = ("done", "terminated", "truncated")
SUCCESS_NAMES = ("success", "is_success")

_MEMBER = "#member-"


def parse_keys(name: str, keys: Any) -> tuple[Key, ...]:
    try:
        parsed = tuple(map(as_key, [keys] if isinstance(keys, str | tuple) else keys))
    except TypeError:
        parsed = ()
    if not parsed or not all(map(any, parsed)) or len(set(parsed)) < len(parsed):
        raise ValueError(
            f"{name} must be a list of different keys, each a string or a tuple of strings, "
            f"got {keys!r}."
        )
    return parsed


def as_key(key: Any) -> Key:
    """A list is as good as a tuple, which YAML lacks."""
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, Sequence):
        raise TypeError(f"A key is a string or a tuple of strings, got {key!r}.")
    return tuple(name for part in key for name in as_key(part))


def member_key(key: Key, number: int) -> Key:
    """Where the members of a group differ in an entry's shape, each has it under its own key."""
    return (*key, f"{_MEMBER}{number}")


def is_member(key: Key) -> bool:
    return key[-1].startswith(_MEMBER)


def without_member(key: Key) -> Key:
    return key[:-1] if is_member(key) else key


def member_number(key: Key) -> int:
    return int(key[-1].removeprefix(_MEMBER))


def outside_next(key: Key) -> Key:
    return key[1:] if key[0] == "next" and len(key) > 1 else key


def quoted(key: Key) -> str:
    """A key as users write it."""
    return repr(key[0] if len(key) == 1 else key)
