"""What all commands write: messages, tables and progress bars."""

import argparse
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeVar

from torchrl_video._checks import printable
from torchrl_video._progress import Bar

EXPECTED_ERRORS = (OSError, ValueError, TypeError, KeyError, RuntimeError, ImportError)
_MAX_PROBLEMS = 10

T = TypeVar("T")


def plain(text: object) -> str:
    return printable(str(text))


def say(text: object) -> None:
    Bar.write(plain(text))
    sys.stdout.flush()


def complain(problem: object) -> None:
    message = problem.args[0] if isinstance(problem, KeyError) else problem
    Bar.write(f"torchrl-video: {plain(message)}", sys.stderr)


def complain_of(problems: Sequence[str]) -> None:
    for problem in problems[:_MAX_PROBLEMS]:
        complain(problem)
    if len(problems) > _MAX_PROBLEMS:
        complain(f"There are {len(problems) - _MAX_PROBLEMS} more such problems.")


def progress(items: Iterable[T], unit: str, total: int | None = None) -> Iterable[T]:
    """A bar on a terminal, once the work has taken a moment."""
    bar: Iterable[T] = Bar(items, total=total, unit=unit, delay=0.5, leave=False, disable=None)
    return bar


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def print_table(rows: Sequence[Sequence[str]], flush_right: Sequence[bool]) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [
            " " * (width - _width(cell)) + cell if right else cell + " " * (width - _width(cell))
            for cell, width, right in zip(row, widths, flush_right, strict=True)
        ]
        print("  ".join(padded).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be a positive number, got {text}")
    return number


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return number
