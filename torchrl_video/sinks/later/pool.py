"""Holds the frames of many open clips, in little more memory than they need."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.overlays.numbers import ABSENT

_PAGE = 16  # Frames.
_SPARE = 0.1  # Of the pages, at least, are free after a search for free ones.

Places = NDArray[np.intp]


class Pool:
    """Each slot has pages of the same columns, wherever those are. No work is done for one slot.

    A page belongs to a slot for as long as the two have the same serial number.
    """

    def __init__(self, slots: int) -> None:
        self._columns: list[Array] = []
        self._next: Places = np.zeros(slots, np.intp)  # At the start of a page, it needs one.
        self._pages = np.zeros(slots, np.int64)
        self._serials, self._last_serial = np.arange(slots), slots
        self._page_slots: Places = np.zeros(0, np.intp)
        self._page_serials = np.zeros(0, np.int64)
        self._page_orders = np.zeros(0, np.int64)
        self._free: Places = np.zeros(0, np.intp)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The frames of each slot."""
        return self._pages * _PAGE - (-self._next & (_PAGE - 1))

    def add(self, slots: Places, rows: Sequence[Array], places: Places | None = None) -> None:
        """One frame to each of these slots. ``rows`` has their values for each column."""
        if places is None:
            places = self._next[slots]
            if 1 in (is_due := places & (_PAGE - 1) == 0).tobytes():
                places[is_due] = self._new_pages(slots[is_due], rows) * _PAGE
        for number, values in enumerate(rows):
            column = self._columns[number]
            if type(values) is np.ndarray and type(column) is np.ndarray:
                if values.dtype is not column.dtype or values.shape[1:] != column.shape[1:]:
                    column = self._columns[number] = _widened(column, values)
                _put(column, places, np.ascontiguousarray(values, column.dtype))
            else:
                column = self._columns[number] = _on_device(column, values)
                host.put(column, places, values)
        self._next[slots] = places + 1

    def add_many(self, counts: NDArray[np.int64], rows: Sequence[Array]) -> None:
        """So many frames to each slot. ``rows`` has those of the first slot, then the next."""
        slots, stops = np.arange(len(counts)).repeat(counts), counts.cumsum()
        used = self._next & (_PAGE - 1)
        needed = -(-(used + counts) // _PAGE)
        starts = np.zeros((needed.max(), len(counts)), np.intp)
        starts[0] = self._next - used
        for number, own in enumerate(starts):
            due = ((needed > number) & ((used == 0) | (number > 0))).nonzero()[0]
            own[due] = self._new_pages(due, rows) * _PAGE
        offsets = np.arange(len(slots)) + (used + counts - stops)[slots]
        places = starts.take(offsets // _PAGE * len(counts) + slots) + (offsets & (_PAGE - 1))
        self.add(slots, rows, places)

    def places(self, slot: int) -> Places:
        """Those of a slot's frames, in order."""
        pages = (self._page_serials == self._serials[slot]).nonzero()[0]
        starts = pages[self._page_orders[pages].argsort()] * _PAGE
        places: Places = (starts[:, None] + np.arange(_PAGE)).ravel()
        return places[: len(places) - (-self._next[slot] & (_PAGE - 1))]

    def read(self, places: Places, columns: slice) -> list[Array]:
        """Copies, where the columns are."""
        return [host.take(column, places) for column in self._columns[columns]]

    def clear(self, slots: Places) -> None:
        self._serials[slots] = np.arange(self._last_serial, self._last_serial + len(slots))
        self._last_serial += len(slots)
        self._next[slots] = self._pages[slots] = 0

    def _new_pages(self, slots: Places, examples: Sequence[Array]) -> Places:
        if len(self._free) < len(slots):
            self._find_free(len(slots), examples)
        pages, self._free = self._free[: len(slots)], self._free[len(slots) :]
        self._page_slots[pages], self._page_serials[pages] = slots, self._serials[slots]
        self._page_orders[pages] = self._pages[slots]
        self._pages[slots] += 1
        return pages

    def _find_free(self, needed: int, examples: Sequence[Array]) -> None:
        free = (self._page_serials != self._serials[self._page_slots]).nonzero()[0]
        pages = len(self._page_serials)
        if (more := max(needed, round(_SPARE * pages)) - len(free)) > 0:
            more = max(more, round(_SPARE * pages / 2))
            self._columns = self._columns or [_empty(example) for example in examples]
            for number in range(len(self._columns)):
                self._grow(number, (pages + more) * _PAGE)
            self._page_slots = np.append(self._page_slots, np.zeros(more, np.intp))
            self._page_orders = np.append(self._page_orders, np.zeros(more, np.int64))
            self._page_serials = np.append(self._page_serials, np.full(more, -1))
            free = np.append(free, np.arange(pages, pages + more))
        self._free = free

    def _grow(self, number: int, frames: int) -> None:
        if isinstance(column := self._columns[number], Tensor):
            with torch.inference_mode(False):
                self._columns[number] = column.new_empty((frames, *column.shape[1:]))
            self._columns[number][: len(column)] = column
        else:  # In place, so that it is never there twice. Nothing has a view of it.
            column.resize((frames, *column.shape[1:]), refcheck=False)


def _put(column: NDArray[Any], places: Places, values: NDArray[Any]) -> None:
    """``column[places] = values`` in a third of the time, as each row is one item."""
    row = _row_type(column.nbytes // len(column))
    np.ndarray(len(column), row, column).put(places, np.ndarray(len(values), row, values))


@cache
def _row_type(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))


def _empty(example: Array) -> Array:
    shape = (0, *example.shape[1:])
    return (
        example.new_empty(shape) if isinstance(example, Tensor) else np.empty(shape, example.dtype)
    )


def fit_for(target: Array, values: Array) -> Array:
    """``target``, or else a copy of it that can take these values."""
    is_on_host = type(values) is np.ndarray and type(target) is np.ndarray
    return _widened(target, values) if is_on_host else _on_device(target, values)


def _widened(column: Array, values: Array) -> Array:
    """A reset may give ints where steps give floats, and an overlay's numbers may become more."""
    dtype = np.result_type(column, values)
    if values.shape[1:] == column.shape[1:]:
        return column.astype(dtype, copy=False)
    wider = np.full((len(column), *values.shape[1:]), ABSENT, dtype)
    wider[..., : column.shape[-1]] = column
    return wider


def _on_device(column: Array, values: Array) -> Array:
    """The states of a reset and of a step need not be in the same place, nor of one dtype."""
    if isinstance(column, Tensor) and (column.dtype == values.dtype):
        return column
    device = (column if isinstance(column, Tensor) else values).device
    with torch.inference_mode(False):
        column = host.upload(column, device)
        return column.to(torch.promote_types(column.dtype, torch.as_tensor(values[:0]).dtype))
