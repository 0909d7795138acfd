"""Filters and sorts clips by their fields, as the command line names them."""

import argparse
import ctypes
import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.results import standing

FIELDS: dict[str, Callable[[Clip], Any]] = {
    "tag": operator.attrgetter("tag"),
    "step": lambda clip: clip.step if clip._has_step and not clip.pending else None,
    "host": operator.attrgetter("source.host"),
    "rank": operator.attrgetter("source.rank"),
    "worker": operator.attrgetter("source.worker"),
    "env": operator.attrgetter("env_index"),
    "episode": operator.attrgetter("episode"),
    "seed": operator.attrgetter("seed"),
    "return": operator.attrgetter("episode_return"),
    "length": operator.attrgetter("episode_length"),
    "outcome": operator.attrgetter("_outcome"),
    "success": operator.attrgetter("success"),
    "standing": standing,
    "frames": lambda clip: clip.num_frames or None,
    "file": lambda clip: clip._file and str(clip._file),
    "caption": operator.attrgetter("caption"),
    "complete": operator.attrgetter("complete"),
    "terminated": operator.attrgetter("terminated"),
    "counted": operator.attrgetter("counted"),
    "pending": operator.attrgetter("pending"),
    "discard": operator.attrgetter("_is_discarded"),
    "id": operator.attrgetter("id"),
    "job": operator.attrgetter("job"),
}
INFO = "info."

_AS_IN_PYTHON = {
    "env_index": "env",
    "episode_return": "return",
    "episode_length": "length",
    "num_frames": "frames",
}
FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_SIGNS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "~": operator.contains,
}
_CONDITION = re.compile(rf"\s*(.+?)\s*({'|'.join(_SIGNS)})\s*(.*?)\s*", re.DOTALL)


class Condition(NamedTuple):
    field: str
    sign: str
    text: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if (match := _CONDITION.fullmatch(text)) is None:
            raise argparse.ArgumentTypeError(
                f"must be a field, one of {' '.join(_SIGNS)} and a value, as in 'return>10' in "
                f"quotes or success=no; got {text!r}"
            )
        field, sign, value = match.groups()
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        return cls(field, sign, value[1:-1] if is_quoted else value)

    def holds(self, value: Any) -> bool:
        """A clip without the field passes only a test for ``-``, as the table shows it."""
        compare = _SIGNS[self.sign]
        if isinstance(value, str):
            return compare(value, self.text)
        if value is None or self.text == "-":
            return self.text == "-" and (value is None) == (compare is operator.eq)
        if self.sign == "~":
            return compare(str(value), self.text)
        number = self._number
        is_same = type(number) is float and value == ctypes.c_float(number).value  # As float32.
        return compare(number if is_same else value, number)

    @property
    def is_number(self) -> bool:
        with suppress(ValueError):
            return self._number is not None
        return False

    @property
    def _number(self) -> float:
        if (flag := FLAGS.get(self.text.lower())) is not None:
            return flag
        try:
            return int(self.text) if self.text.lstrip("-").isdecimal() else float(self.text)
        except ValueError:
            raise ValueError(
                f"{self.field} is compared with a number, or with yes or no; got {self.text!r}."
            ) from None


def add_where(parser: argparse.ArgumentParser, verb: str, required: bool = False) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        required=required,
        type=Condition.parse,
        metavar="CONDITION",
        help=f"{verb} only those for which this holds, as in success=no, 'return>10' or "
        "task~red; it may be given several times",
    )


def passing(clips: Sequence[Clip], conditions: Sequence[Condition]) -> list[Clip]:
    passed = list(clips)
    for condition in conditions:
        get = getter(condition.field, clips)
        is_text = not condition.is_number and any(isinstance(get(clip), str) for clip in clips)
        read = _as_text if is_text else lambda value: value
        passed = [clip for clip in passed if condition.holds(read(get(clip)))]
    return passed


def _as_text(value: Any) -> str | None:
    return None if value is None else str(value)


def info_names(clips: Sequence[Clip]) -> list[str]:
    return list(dict.fromkeys(name for clip in clips for name in clip.info))


def getter(name: str, clips: Sequence[Clip]) -> Callable[[Clip], Any]:
    """A name in ``info`` that a field has too is written as ``info.<name>``.

    Where no clip has a value in that field, the name alone will do.
    """
    names, own = info_names(clips), _AS_IN_PYTHON.get(name, name)
    if own in FIELDS and name in names and all(FIELDS[own](clip) is None for clip in clips):
        own = INFO + name
    if own in FIELDS or (name not in names and (own := own.lower()) in FIELDS):
        return FIELDS[own]
    if name not in names and (name := name.removeprefix(INFO)) not in names and clips:
        raise ValueError(f"There is no field {name!r}. These are: {', '.join([*FIELDS, *names])}.")
    return lambda clip: clip.info.get(name)


def sort(clips: Sequence[Clip], get: Callable[[Clip], Any], reverse: bool) -> list[Clip]:
    """Those without a value come last."""

    def has_value(clip: Clip) -> bool:
        return (value := get(clip)) is not None and not (type(value) is float and math.isnan(value))

    known = sorted(
        filter(has_value, clips), key=lambda c: (isinstance(get(c), str), get(c)), reverse=reverse
    )
    return known + [clip for clip in clips if not has_value(clip)]
