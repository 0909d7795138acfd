"""Argument checks whose errors name the argument and what it takes."""

import math
import operator
import os
import sys
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar

from torchrl_video._warnings import warn

Kind = TypeVar("Kind", bound=type)

_READ_LIMIT = "TORCHRL_VIDEO_READ_GIB"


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


def parse_step(step: Any, name: str = "step") -> int:
    if abs(number := whole_number(name, step)) >= 2**63:
        raise ValueError(f"{name} must fit in 64 bits, got {step!r}.")
    return number


def optional_step(step: Any) -> int | None:
    return None if step is None else parse_step(step)


def dump_step(suffix: Any, step: Any) -> int | None:
    """A dump's first argument is easily taken for its step."""
    if step is None and hasattr(suffix, "__index__"):
        warn(f"The first argument of dump is a suffix, and not the step. Use dump(step={suffix}).")
    return optional_step(step)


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


def parse_step_fn(step_fn: Any) -> Any:
    if step_fn is not None and not callable(step_fn):
        raise TypeError(f"step_fn must be a function that returns the step, got {step_fn!r}.")
    return step_fn


def unnamed(mixin: Kind) -> Kind:
    """Keeps a private base class out of Python's errors for wrong arguments to its methods."""
    for member in vars(mixin).values():
        if isinstance(member, FunctionType):
            member.__qualname__ = member.__name__
    return mixin


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {value!r}.")
    if not value.strip("/"):
        raise ValueError(f"{name} must not be empty, got {value!r}.")
    return value


def check_path(name: str, value: Any, remedy: str) -> None:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, got {type(value).__name__}. {remedy}")


def printable(text: object) -> str:
    """Users' names are text, and must not steer the terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def gibibytes(variable: str, default: float) -> int:
    """The bytes of a limit that an environment variable may set."""
    given = os.environ.get(variable) or default
    with suppress(ValueError, OverflowError):
        if (limit := int(float(given) * 2**30)) > 0:
            return limit
    raise ValueError(f"{variable} must be a positive number of GiB, got {given!r}.")


def check_read_size(size: int, what: str, remedy: str) -> None:
    """Call it before anything is decoded into memory."""
    if size > (limit := gibibytes(_READ_LIMIT, 4)):
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit for one read is "
            f"{limit / 2**30:.3g} GiB. {remedy}, or set {_READ_LIMIT} higher."
        )
