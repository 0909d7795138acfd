"""Puts pictures and their panels together."""

import itertools
import math

import numpy as np

from torchrl_video.media import lettering
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays import numbers
from torchrl_video.overlays.layout import (
    BARS,
    MARGIN,
    NUMBERED_BAR,
    TEXT,
    OverlayField,
    OverlayLayout,
)
from torchrl_video.overlays.numbers import Numbers, Row
from torchrl_video.overlays.widgets import (
    Bars,
    NumberedBars,
    Paragraph,
    Readout,
    Trace,
    face_for,
    format_number,
    lettered,
)

_COLOURS = (lettering.BLUE, lettering.GREEN, lettering.AMBER, lettering.RED)
_MARKS = {
    numbers.TERMINATED: ("terminated", lettering.RED),
    numbers.TRUNCATED: ("truncated", lettering.AMBER),
}


class Compositor:
    """Holds each frame until the next numbers, which tell what the policy did on seeing it, and
    whether it was its episode's last.
    """

    def __init__(self, layout: OverlayLayout) -> None:
        self._frame = np.empty((*layout.size, 3), np.uint8)
        self._frame[...] = lettering.FAINT if layout.count > 1 else lettering.BACKGROUND
        tiles = [self._frame[layout.target(number).area] for number in range(layout.count)]
        self._panels = [_Panel(layout, tile) for tile in tiles]
        self._pictures = [
            (tile[: layout.picture[0], : layout.picture[1]], layout.source(number).area)
            for number, tile in enumerate(tiles)
        ]
        self._rows: list[Row] | None = None

    def hold(self, frame: Pixels, its_numbers: Numbers) -> None:
        for target, source in self._pictures:
            target[...] = frame[source]
        self._rows = its_numbers.tolist()

    def release(self, later: Numbers | None, is_final: bool = False) -> Pixels | None:
        """The frame that is held, finished. It is valid until the next `hold`."""
        rows, self._rows = self._rows, None
        if rows is None:
            return None
        laters = later.tolist() if later is not None and len(later) == len(rows) else None
        for number, panel in enumerate(self._panels):
            env = number * len(rows) // len(self._panels)  # An env may have several views.
            panel.draw(rows[env], laters and laters[env], is_final)
        return self._frame


class _Panel:
    def __init__(self, layout: OverlayLayout, tile: Pixels) -> None:
        tile[...] = lettering.BACKGROUND
        margin, line = layout.scaled(MARGIN), layout.scaled(TEXT)
        header, *cells = (tile[box.area][:, margin:-margin] for box in layout.boxes)
        header = header[-line:]
        split = header.shape[1] - lettered(" terminated ", line, lettering.RED).shape[1]
        self._mark_view, self._outcome = header[:, split:], 0.0
        self._step = None
        if len(layout.cells) < len(layout.fields):
            self._step = Readout(_label(header, "step"))
        keys = [field.name for field in layout.fields if field.column is None]
        self._cells: list[_TextCell | _Cell] = []
        colours = itertools.cycle(_COLOURS)
        for field, view in zip(layout.cells, cells, strict=True):
            key = keys.index(field.name) if field.column is None else -1
            self._cells.append(
                _TextCell(key, Paragraph(view[1:], line, layout.font))
                if field.letters
                else _Cell(field, key, view, layout, next(colours))
            )

    def draw(self, row: Row, later: Row | None, is_final: bool) -> None:
        outcome = numbers.outcome_of(row, later, is_final)
        if self._outcome and outcome != self._outcome:
            self._mark_view[...] = lettering.BACKGROUND
            if self._step is not None:
                self._step.show("")
        self._outcome = outcome
        if outcome in _MARKS:
            text, colour = _MARKS[int(outcome)]
            mark = lettered(f" {text} ", len(self._mark_view), lettering.BACKGROUND, colour)
            self._mark_view[:, -mark.shape[1] :] = mark
        if self._step is not None:
            self._step.show(format_number(row[numbers.STEP]))
        for cell in self._cells:
            cell.draw(row, later)


class _TextCell:
    def __init__(self, key: int, paragraph: Paragraph) -> None:
        self._key, self._paragraph = key, paragraph

    def draw(self, row: Row, later: Row | None) -> None:
        values = numbers.values_of(row, self._key, later)
        self._paragraph.show([] if not values or values[0] == numbers.ABSENT else values)


class _Cell:
    """A name and a value, above a trace or bars."""

    def __init__(
        self,
        field: OverlayField,
        key: int,
        view: Pixels,
        layout: OverlayLayout,
        colour: lettering.Colour,
    ) -> None:
        self._field, self._key, line = field, key, layout.scaled(TEXT)
        room = view.shape[1] - lettered("  -0.000", line, colour).shape[1]
        name = lettering.shorten_key(field.name, face_for(line, layout.font), room)
        self._readout = Readout(_label(view[:line], name, layout.font))
        graph = view[line : len(view) - line // 6]
        self._trace = Trace(graph, colour)
        self._bars = Bars(graph, colour, (0, 1) if field.choices else field.bounds)
        if field.is_numbered:
            views = _split(graph, field.values, layout.scaled(BARS), layout.scaled(NUMBERED_BAR))
            self._bars = NumberedBars(views, line, colour, field.bounds)
        # For a text that turns up only after the layout is made.
        self._text = Paragraph(view[:line], line, layout.font)

    def draw(self, row: Row, later: Row | None) -> None:
        field = self._field
        if field.column is None:
            values = numbers.values_of(row, self._key, later)
        else:
            values = [row[field.column]]
        is_absent = not values or values[0] == numbers.ABSENT
        if len(values) == numbers.TEXT_VALUES:
            self._text.show([] if is_absent else values)
            return
        has_bars = field.is_action or field.is_numbered or len(values) > 1
        count = field.choices or field.values or len(values)
        if is_absent or (field.is_numbered and len(values) != count):
            self._readout.show("-")
            values = [math.nan] * (count or 1)
        elif len(values) == 1:
            self._readout.show(format_number(values[0]))
            if field.choices:
                values = [float(choice == values[0]) for choice in range(count)]
        else:
            self._readout.show(str(values.index(1)) if field.is_one_hot and 1 in values else "")
        if has_bars:
            self._bars.show(values)
        else:
            self._trace.add(values[0])


def _split(view: Pixels, count: int, height: int, least_width: int) -> list[Pixels]:
    """``count`` views, in lines."""
    per_line = min(count, max(1, view.shape[1] // least_width))
    width = min(view.shape[1] // per_line, 3 * least_width // 2)
    places = (divmod(number, per_line) for number in range(count))
    return [view[y * height :][: height - 1, x * width : (x + 1) * width] for y, x in places]


def _label(view: Pixels, text: str, font: str | None = None) -> Pixels:
    """Write ``text`` at the left of a line, and return the rest of the line."""
    label = lettered(f"{text}  ", len(view), lettering.MUTED, font=font)
    view[:, : label.shape[1]] = label
    return view[:, label.shape[1] :]
