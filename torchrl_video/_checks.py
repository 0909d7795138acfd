"""Argument checks whose errors name the argument and what it takes."""

import math
import operator
from typing import Any


def whole_number(name: str, value: Any, minimum: int | None = None) -> int:
    """Return ``value`` as an int. NumPy and torch integers and floats like ``1e6`` pass."""
    wanted = "a whole number" if minimum is None else f"a whole number of at least {minimum}"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be {wanted}, got {value!r}.")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")
    return number


def optional_whole_number(name: str, value: Any, minimum: int | None = None) -> int | None:
    return None if value is None else whole_number(name, value, minimum)


def positive_number(name: str, value: Any) -> float:
    """Return ``value`` as a finite float above zero."""
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a positive number, got {value!r}.")
    number = float(value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, got {value!r}.")
    return number


def parse_fps(fps: Any, name: str = "fps") -> float:
    rate = positive_number(name, fps)
    if not 1e-3 <= rate <= 1e5:
        raise ValueError(f"{name} must be between 0.001 and 100000 to be stored, got {fps!r}.")
    return rate


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {value!r}.")
    if not value.strip("/"):
        raise ValueError(f"{name} must not be empty, got {value!r}.")
    return value
