"""Chooses how each tensor of a transition is stored, and puts those of a step in that order."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, without_member
from torchrl_video.episode_files.dtypes import can_convert, common_dtype
from torchrl_video.episode_files.layout import Column, Image, Layout, Series
from torchrl_video.episodes.columns import bytes_of, column_of, dtype_of

_LARGE = 2048  # Bytes. A smaller array gains little by compression, and is quicker in a row.

_Groups = tuple[tuple[Key, tuple[int, ...]], ...]
_Kinds = tuple[tuple[Key, torch.dtype, torch.Size], ...]


class OtherDtypeError(Exception):
    """The step needs a packer that is `adapted` to it."""


class Packer:
    """The fixed columns of the episodes that are alike."""

    def __init__(self, layout: Layout, groups: _Groups) -> None:
        self.layout, self.groups = layout, dict(groups)
        paired = {series.column.key for series in layout.series if series.is_paired}
        # For each place in a record: whether its value is from after the step, and under which key.
        self._sources = [
            (True, key) if (key := column.key) in paired else _side(key)
            for column, _ in layout.places
        ]
        self._columns = [(c, dtype_of(c), c.width) for c, _ in layout.places]
        self._padding = layout.row_width - sum(column.width for column in layout.columns)
        self._images = {image.key for image in layout.images}
        self._keys = [
            {own for side, own in map(_side, layout.entries) if side == s} for s in (0, 1)
        ]
        self._groups = [{own for side, own in map(_side, self.groups) if side == s} for s in (0, 1)]

    def fits(self, before: Entries, after: Entries) -> bool:
        return (
            before.tensors.keys() <= self._keys[0]
            and after.tensors.keys() <= self._keys[1]
            and before.groups.keys() <= self._groups[0]
            and after.groups.keys() <= self._groups[1]
        )

    def adapted(self, transition: Entries) -> "Packer":
        """With the entries that have come in mid-episode, and the dtypes that all have now."""
        now = {key: column_of(key, value) for key, value in transition.tensors.items()}

        def retyped(column: Column, key: Key) -> Column:
            dtype = now.get(key, column).dtype
            fits = can_convert(dtype) and can_convert(column.dtype)  # Else `pack` refuses it.
            return column._replace(dtype=dtype) if fits else column

        series = [
            each
            if (column := retyped(each.column, each.keys[-1])) == each.column
            else Series(column, each.is_paired)
            for each in self.layout.series
        ]
        series += [Series(now[key], False) for key in sorted(now.keys() - self.layout.entries)]
        layout = Layout.of((retyped(column, column.key) for column in self.layout.columns), series)
        return _packer(layout, tuple((transition.groups | self.groups).items()))

    def pack(self, before: Entries, after: Entries, rows: NDArray[np.intp]) -> list[Array]:
        """The columns of these rising rows. Side by side, their bytes are the records."""
        if lacking := self._images.difference(after.tensors):
            raise ValueError(
                f"{min(lacking)} must be there after each step of an episode, and is not. Put "
                "the recorder before the transform that removes it, or leave it out with in_keys."
            )
        sides = before.tensors, after.tensors
        return self._pack([sides[side].get(key) for side, key in self._sources], rows)

    def pack_first(self, before: Entries, after: Entries, rows: NDArray[np.intp]) -> list[Array]:
        """The record of the reset, which has only the first values of the series."""
        series = (_side(series.column.key) for series in self.layout.series)
        firsts = [(after if side else before).tensors[key] for side, key in series]
        return self._pack([*[None] * len(self.layout.columns), *firsts], rows)

    def _pack(self, values: list[Tensor | None], rows: NDArray[np.intp]) -> list[Array]:
        """What is missing is zero."""
        parts = []
        for value, (column, dtype, width) in zip(values, self._columns, strict=True):
            if value is None or not width:
                parts.append(np.zeros((len(rows), width), np.uint8))
                continue
            if value.dtype is not dtype or value.shape[1:] != column.shape:
                value = _widened(value, column)
            if host.is_on_host(value) and dtype is not torch.bfloat16:
                part = value.numpy()
            else:
                part = bytes_of(value).reshape(len(value), width)
            parts.append(part if len(rows) == len(part) else host.take(part, rows))
        parts.insert(len(self.layout.columns), np.zeros((len(rows), self._padding), np.uint8))
        return parts


_packer = lru_cache(maxsize=64)(Packer)


def _widened(value: Tensor, old: Column) -> Tensor:
    """Floats that take turns, as with and without noise, all get the wider dtype."""
    new = column_of(old.key, value)
    if old.shape == new.shape and can_convert(old.dtype) and can_convert(new.dtype):
        if value.is_floating_point() and common_dtype(old.dtype, new.dtype) == old.dtype:
            return value.to(dtype_of(old))
        raise OtherDtypeError
    raise ValueError(
        f"{old.key} was torch.{old.dtype} of shape {old.shape}, and now is torch.{new.dtype} of "
        f"shape {new.shape}. One episode cannot hold both. Make them alike where the entry is "
        "written, as in the policy, or leave it out with in_keys."
    )


def _side(key: Key) -> tuple[bool, Key]:
    return (True, key[1:]) if key[0] == "next" and len(key) > 1 else (False, key)


def lay_out(before: Entries, after: Entries, settable: frozenset[Key]) -> Packer:
    """For the first step of an episode.

    Args:
        settable: The entries that may differ before a step from what the step before gave.
    """
    transition = before | after.under("next")
    kinds = tuple([(key, v.dtype, v.shape[1:]) for key, v in transition.tensors.items()])
    return _first_packer(kinds, tuple(transition.groups.items()), settable)


@lru_cache(maxsize=64)
def _first_packer(kinds: _Kinds, groups: _Groups, settable: frozenset[Key]) -> Packer:
    columns = [Column(key, str(d).removeprefix("torch."), tuple(shape)) for key, d, shape in kinds]
    results = (key[1:] for key, *_ in kinds if key[0] == "next")
    observed = [key for key in results if without_member(key) not in settable]
    return _packer(_layout(sorted(columns), observed), groups)


def _layout(columns: list[Column], observed: list[Key]) -> Layout:
    rest = {column.key: column for column in columns}
    videos, arrays = [], []
    for key in observed:
        after = rest[("next", *key)]._replace(key=key) if ("next", *key) in rest else None
        if after is None or rest.get(key) != after:
            continue
        if (image := Image.of(*after)) is not None:
            videos.append(Series.of_image(image))
        elif after.width >= _LARGE:
            arrays.append(Series(after))
        else:
            continue
        del rest[key], rest[("next", *key)]
    arrays += [Series(column, False) for column in rest.values() if column.width >= _LARGE]
    return Layout(tuple(c for c in rest.values() if c.width < _LARGE), (*videos, *arrays))
