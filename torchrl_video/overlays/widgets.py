"""Text, traces and bars that redraw only what has changed, each in its own view of a frame."""

import math
from collections import deque
from functools import lru_cache

import numpy as np

from torchrl_video.media import lettering
from torchrl_video.media.lettering import BACKGROUND, BRIGHT, FAINT, Colour
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.numbers import unpack_text


def format_number(value: float) -> str:
    """At most eight characters."""
    size = abs(value)
    if size < 1e7 and (value.is_integer() or size >= 1e4):
        return f"{value + 0.0:.0f}"  # The sum takes the sign off a negative zero.
    if 1e-3 <= size < 1e4:
        return f"{value:.{3 if size < 1 else 2 if size < 100 else 1}f}"
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def format_briefly(value: float) -> str:
    """At most five characters, unless it is huge or tiny."""
    size = abs(value)
    if size < 1e4 and (value.is_integer() or size >= 99.95):
        return f"{value + 0.0:.0f}"
    if 0.005 <= size < 100:
        return f"{value:.{2 if size < 9.995 else 1}f}"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def face_for(height: int, font: str | None = None) -> lettering.Font:
    return lettering.font(height - 1, font)


@lru_cache(maxsize=1024)
def lettered(
    text: str, height: int, colour: Colour, ground: Colour = BACKGROUND, font: str | None = None
) -> Pixels:
    return lettering.draw([text], face_for(height, font), height, colour, ground)


class Paragraph:
    """A text over as many lines as its view has."""

    def __init__(self, view: Pixels, line: int, font: str | None) -> None:
        self._view, self._line, self._face = view, line, face_for(line, font)
        self._shown: list[float] = []

    def show(self, packed: list[float]) -> None:
        if packed == self._shown:
            return
        self._shown, view = packed, self._view
        lines = lettering.wrap(
            unpack_text(packed), self._face, view.shape[1], len(view) // self._line
        )
        image = lettering.draw(lines, self._face, self._line, BRIGHT)[:, : view.shape[1]]
        view[...] = BACKGROUND
        view[: len(image), : image.shape[1]] = image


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
        if values != self._shown:
            self._shown = values
            finite = [value for value in values if math.isfinite(value)]
            self._low, self._high = min([self._low, *finite]), max([self._high, *finite])
            self._draw(values)

    def _draw(self, values: list[float]) -> None:
        height, width, _ = self._view.shape
        pitch = min(width // max(1, len(values)), height)
        self._view[...] = self._image(values, height, width, pitch)

    def _image(self, values: list[float], height: int, width: int, pitch: int) -> Pixels:
        scale = (height - 1) / max(self._high / 2 - self._low / 2, 1e-30) / 2
        zero = height - 1 + round(self._low * scale)
        ink = np.zeros((height, width), np.uint8)
        ink[zero] = 1
        for number, value in enumerate(values):
            columns = slice(number * pitch, (number + 1) * pitch - min(2, pitch // 3))
            if math.isfinite(value) and value:
                tip = min(height - 1, max(0, zero - round(value * scale)))
                ink[min(zero, tip) : max(zero, tip) + 1, columns] = 2
        return self._palette[ink]


class NumberedBars(Bars):
    """Each bar has a view of its own, with its number beside it."""

    def __init__(
        self, views: list[Pixels], line: int, colour: Colour, bounds: tuple[float, float] | None
    ) -> None:
        super().__init__(views[0], colour, bounds)
        self._pitch, top = line // 2 + 2, (len(views[0]) - line) // 2
        self._bars = [view[:, : self._pitch] for view in views]
        self._readouts = [Readout(view[top : top + line, self._pitch :]) for view in views]

    def _draw(self, values: list[float]) -> None:
        pitch = self._pitch
        image = self._image(values, len(self._view), pitch * len(values), pitch)
        for number, value in enumerate(values):
            self._bars[number][...] = image[:, number * pitch : (number + 1) * pitch]
            self._readouts[number].show("-" if math.isnan(value) else format_briefly(value))
