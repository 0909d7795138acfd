"""Puts pictures and their panels together."""

import itertools
import math

import numpy as np

from torchrl_video.media import lettering
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays import numbers
from torchrl_video.overlays.layout import MARGIN, TEXT, OverlayField, OverlayLayout
from torchrl_video.overlays.numbers import Numbers, Row
from torchrl_video.overlays.widgets import Bars, Readout, Trace, format_number, lettered, text_size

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
        fields = [field for field in layout.fields if field.column != numbers.STEP]
        if len(fields) < len(layout.fields):
            self._step = Readout(_label(header, "step"))
        keys = itertools.count()
        self._cells = [
            _Cell(field, next(keys) if field.column is None else -1, view, line, colour)
            for field, view, colour in zip(fields, cells, itertools.cycle(_COLOURS))
        ]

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


class _Cell:
    """A name and a value, above a trace or bars."""

    def __init__(
        self, field: OverlayField, key: int, view: Pixels, line: int, colour: lettering.Colour
    ) -> None:
        self._field, self._key = field, key
        room = view.shape[1] - lettered("  -0.000", line, colour).shape[1]
        face, name = lettering.font(text_size(line)), field.name
        while "/" in name and face.getlength(name) > room:
            name = name.partition("/")[2]
        name = lettering.shorten(name, face, room)
        self._readout = Readout(_label(view[:line], name))
        graph = view[line : len(view) - line // 6]
        self._trace = Trace(graph, colour)
        self._bars = Bars(graph, colour, (0, 1) if field.choices else field.bounds)

    def draw(self, row: Row, later: Row | None) -> None:
        field = self._field
        if field.column is None:
            values = numbers.values_of(row, self._key, later)
        else:
            values = [row[field.column]]
        has_bars = field.is_action or len(values) > 1
        count = field.choices or len(values)
        if not values or values[0] == numbers.ABSENT:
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


def _label(view: Pixels, text: str) -> Pixels:
    """Write ``text`` at the left of a line, and return the rest of the line."""
    label = lettered(f"{text}  ", len(view), lettering.MUTED)
    view[:, : label.shape[1]] = label
    return view[:, label.shape[1] :]
