"""Puts frames that each have a time of their own on one even rate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, TypeVar

_MAX_FPS = 120  # Of a file whose rate varies.
_MAX_FRAMES = 10_000_000

T = TypeVar("T")


class Timeline(NamedTuple):
    """``is_even`` says that each frame of the file is shown once."""

    fps: float | None
    num_frames: int
    is_even: bool = True

    @classmethod
    def of(cls, times: Sequence[float], last: float, rates: Sequence[Fraction]) -> "Timeline":
        """
        Args:
            times: When each frame appears, in seconds from the first, in order.
            last: How long the last frame stays.
            rates: Those that the file states or FFmpeg guesses, the likeliest first.
        """
        if not times[-1]:
            return cls(float(rates[0]) if rates else None, len(times))
        duration = times[-1] + last
        for rate in (*map(float, rates), (len(times) - 1) / times[-1]):
            fits = all(abs(time * rate - number) < 0.5 for number, time in enumerate(times))
            if fits and last * rate < 2:
                return cls(rate, len(times))
        gaps = sorted(b - a for a, b in pairwise(times) if b > a)
        quick = 1 / gaps[len(gaps) // 10]
        rate = min(_MAX_FPS, next((float(r) for r in rates if r >= 0.8 * quick), quick))
        if duration * rate > _MAX_FRAMES:
            raise OverflowError(f"its times claim that it lasts {duration:,.0f} s")
        return cls(rate, max(slot(duration, rate), slot(times[-1], rate) + 1), is_even=False)


def slot(time: float, fps: float) -> int:
    return math.floor(time * fps + 0.5)


def evenly(timed: Iterable[tuple[float, T]], fps: float, count: int) -> Iterator[T]:
    """``count`` frames, each the one that is on screen at its time."""
    given, held = 0, None
    for time, frame in timed:
        while held is not None and given < min(count, slot(time, fps)):
            given += 1
            yield held
        held = frame
    if held is not None:
        yield from (held for _ in range(given, count))
