"""Puts pictures and their panels together."""

import itertools
import math

import numpy as np

from torchrl_video.media import lettering
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays import notes
from torchrl_video.overlays.notes import Notes, Row
from torchrl_video.overlays.plan import MARGIN, TEXT, Dial, Plan
from torchrl_video.overlays.widgets import Bars, Readout, Trace, format_number, lettered, text_size

_COLOURS = (lettering.BLUE, lettering.GREEN, lettering.AMBER, lettering.RED)
_MARKS = {
    notes.TERMINATED: ("terminated", lettering.RED),
    notes.TRUNCATED: ("truncated", lettering.AMBER),
}


class Compositor:
    """Holds each frame until the next notes, which tell what the policy did on seeing it, and
    whether it was its episode's last.
    """

    def __init__(self, plan: Plan) -> None:
        self._frame = np.empty((*plan.size, 3), np.uint8)
        self._frame[...] = lettering.FAINT if plan.count > 1 else lettering.BACKGROUND
        tiles = [self._frame[plan.target(number).area] for number in range(plan.count)]
        self._panels = [_Panel(plan, tile) for tile in tiles]
        self._pictures = [
            (tile[: plan.picture[0], : plan.picture[1]], plan.source(number).area)
            for number, tile in enumerate(tiles)
        ]
        self._rows: list[Row] | None = None

    def hold(self, frame: Pixels, its_notes: Notes) -> None:
        for target, source in self._pictures:
            target[...] = frame[source]
        self._rows = its_notes.tolist()

    def release(self, later: Notes | None, is_final: bool = False) -> Pixels | None:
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
    def __init__(self, plan: Plan, tile: Pixels) -> None:
        tile[...] = lettering.BACKGROUND
        margin, line = plan.scaled(MARGIN), plan.scaled(TEXT)
        header, *cells = (tile[box.area][:, margin:-margin] for box in plan.boxes)
        header = header[-line:]
        split = header.shape[1] - lettered(" terminated ", line, lettering.RED).shape[1]
        self._mark_view, self._outcome = header[:, split:], 0.0
        self._step = None
        dials = [dial for dial in plan.dials if dial.column != notes.STEP]
        if len(dials) < len(plan.dials):
            self._step = Readout(_label(header, "step"))
        keys = itertools.count()
        self._cells = [
            _Cell(dial, next(keys) if dial.column is None else -1, view, line, colour)
            for dial, view, colour in zip(dials, cells, itertools.cycle(_COLOURS))
        ]

    def draw(self, row: Row, later: Row | None, is_final: bool) -> None:
        outcome = notes.outcome_of(row, later, is_final)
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
            self._step.show(format_number(row[notes.STEP]))
        for cell in self._cells:
            cell.draw(row, later)


class _Cell:
    """A name and a value, above a trace or bars."""

    def __init__(
        self, dial: Dial, key: int, view: Pixels, line: int, colour: lettering.Colour
    ) -> None:
        self._dial, self._key = dial, key
        room = view.shape[1] - lettered("  -0.000", line, colour).shape[1]
        face, name = lettering.font(text_size(line)), dial.name
        while "/" in name and face.getlength(name) > room:
            name = name.partition("/")[2]
        name = lettering.shorten(name, face, room)
        self._readout = Readout(_label(view[:line], name))
        graph = view[line : len(view) - line // 6]
        self._trace = Trace(graph, colour)
        self._bars = Bars(graph, colour, (0, 1) if dial.choices else dial.bounds)

    def draw(self, row: Row, later: Row | None) -> None:
        dial = self._dial
        if dial.column is None:
            values = notes.values_of(row, self._key, later)
        else:
            values = [row[dial.column]]
        has_bars = dial.is_action or len(values) > 1
        count = dial.choices or len(values)
        if not values or values[0] == notes.ABSENT:
            self._readout.show("-")
            values = [math.nan] * (count or 1)
        elif len(values) == 1:
            self._readout.show(format_number(values[0]))
            if dial.choices:
                values = [float(choice == values[0]) for choice in range(count)]
        else:
            self._readout.show(str(values.index(1)) if dial.is_one_hot and 1 in values else "")
        if has_bars:
            self._bars.show(values)
        else:
            self._trace.add(values[0])


def _label(view: Pixels, text: str) -> Pixels:
    """Write ``text`` at the left of a line, and return the rest of the line."""
    label = lettered(f"{text}  ", len(view), lettering.MUTED)
    view[:, : label.shape[1]] = label
    return view[:, label.shape[1] :]
