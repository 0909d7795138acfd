"""Text, traces and bars that redraw only what has changed, each in its own view of a frame."""

import math
from collections import deque
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from torchrl_video.media.lettering import BACKGROUND, BRIGHT, FAINT, Colour, font
from torchrl_video.media.pixels import Pixels


def format_number(value: float) -> str:
    """At most eight characters."""
    size = abs(value)
    if size < 1e7 and (value.is_integer() or size >= 1e4):
        return f"{value:.0f}"
    if 1e-3 <= size < 1e4:
        return f"{value:.{3 if size < 1 else 2 if size < 100 else 1}f}"
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def text_size(height: int) -> int:
    return height - 1


@lru_cache(maxsize=1024)
def lettered(text: str, height: int, colour: Colour, ground: Colour = BACKGROUND) -> Pixels:
    face = font(text_size(height))
    image = Image.new("RGB", (math.ceil(face.getlength(text)), height), ground)
    ImageDraw.Draw(image).text((0, round(height * 0.82)), text, colour, face, "ls")
    return np.asarray(image)


class Readout:
    """A short text at the left of its view, put together from cached letters."""

    def __init__(self, view: Pixels) -> None:
        self._view = view
        self._text = ""
        self._width = 0

    def show(self, text: str) -> None:
        if text == self._text:
            return
        view = self._view
        letters = [lettered(letter, len(view), BRIGHT) for letter in text]
        line = np.concatenate(letters or [view[:, :0]], axis=1)[:, : view.shape[1]]
        width = line.shape[1]
        if width < self._width:
            view[:, width : self._width] = BACKGROUND
        view[:, :width] = line
        self._text, self._width = text, width


class Trace:
    """A line of the latest values. It grows from the left, and then scrolls."""

    def __init__(self, view: Pixels, colour: Colour) -> None:
        height, width, _ = view.shape
        self._stride = max(1, height // 5)
        self._values: deque[float] = deque(maxlen=width // self._stride)
        self._view = view[:, : width - width % self._stride]
        self._strokes = _strokes(height, self._stride, colour)
        self._low = self._high = math.nan
        self._level = self._age = 0

    def add(self, value: float) -> None:
        values, stride = self._values, self._stride
        is_full = len(values) == values.maxlen
        values.append(value)
        self._age += 1
        # Now and then the range is fitted anew, so that it forgets a spike.
        is_stale = self._age == values.maxlen
        if is_stale or (math.isfinite(value) and not self._low <= value <= self._high):
            self._redraw()
            return
        if is_full:
            self._view[:, :-stride] = self._view[:, stride:]
        self._draw(len(values) - 1, value)

    def _redraw(self) -> None:
        finite = [value for value in self._values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if low == high:
            low, high = min(low, 0), max(high, 0) or float(low == 0)
        spare = high / 8 - low / 8
        self._low, self._high = low and low - spare, high and high + spare
        self._age, self._level = 0, len(self._view)
        for place, value in enumerate(self._values):
            self._draw(place, value)

    def _draw(self, place: int, value: float) -> None:
        level = gap = len(self._view)
        share = (value - self._low) / (self._high - self._low or 1)
        if math.isfinite(share):
            level = round((1 - share) * (gap - 1))
        start = place * self._stride
        self._view[:, start : start + self._stride] = self._strokes[self._level, level]
        self._level = level


@lru_cache(maxsize=32)
def _strokes(height: int, width: int, colour: Colour) -> Pixels:
    """The piece of a trace that goes from one level to another. Level ``height`` is no value."""
    strokes = np.empty((height + 1, height + 1, height, width, 3), np.uint8)
    strokes[...] = BACKGROUND
    shade = np.add(BACKGROUND, np.subtract(colour, BACKGROUND) // 4)
    for level in range(height):
        strokes[:, level, level:] = shade
        strokes[:, level, level] = colour
        for before in range(height):
            strokes[before, level, min(before + 1, level) : max(before, level + 1), 0] = colour
    return strokes


class Bars:
    """One bar for each value, from zero. The range only widens, so that heights compare."""

    def __init__(self, view: Pixels, colour: Colour, bounds: tuple[float, float] | None) -> None:
        self._view = view
        self._palette = np.array([BACKGROUND, FAINT, colour], np.uint8)
        self._low, self._high = (min(0, bounds[0]), max(0, bounds[1])) if bounds else (0.0, 0.0)
        self._shown: list[float] | None = None

    def show(self, values: list[float]) -> None:
        if values == self._shown:
            return
        self._shown = values
        height, width, _ = self._view.shape
        finite = [value for value in values if math.isfinite(value)]
        self._low, self._high = min([self._low, *finite]), max([self._high, *finite])
        scale = (height - 1) / max(self._high / 2 - self._low / 2, 1e-30) / 2
        zero = height - 1 + round(self._low * scale)
        pitch = min(width // max(1, len(values)), height)
        ink = np.zeros((height, width), np.uint8)
        ink[zero] = 1
        for number, value in enumerate(values):
            columns = slice(number * pitch, (number + 1) * pitch - min(2, pitch // 3))
            if math.isfinite(value) and value:
                tip = min(height - 1, max(0, zero - round(value * scale)))
                ink[min(zero, tip) : max(zero, tip) + 1, columns] = 2
        self._view[...] = self._palette[ink]
