"""Brings the records of an episode whose dtypes change into one layout, and rounds nothing."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.layout import Column, Layout, Series
from torchrl_video.media.pixels import Pixels


class InexactError(Exception):
    """The entry under this key has a whole number that its wider dtype would round."""


def can_convert(dtype: str) -> bool:
    return dtype == "bfloat16" or dtype in np.sctypeDict


def common_dtype(first: str, second: str) -> str:
    """It holds all values of both, but for whole numbers beyond 2**53 among floats."""
    if first == second:
        return first
    return np.promote_types(*(d.replace("bfloat16", "float32") for d in (first, second))).name


def common_layout(kept: Layout, given: Layout, left_out: Container[Key]) -> Layout:
    """``given`` has every entry of ``kept``."""
    known = {column.key: column.dtype for column, _ in kept.places}

    def widened(column: Column) -> Column:
        dtype = common_dtype(known.get(column.key, column.dtype), column.dtype)
        return column._replace(dtype=dtype)

    series = {each.column.key: each for each in kept.series}
    for each in given.series:
        if series.setdefault(each.column.key, each).column != each.column:
            series[each.column.key] = Series(widened(each.column), each.is_paired)
    return Layout.of(
        (widened(column) for column in given.columns if column.key not in left_out),
        (each for key, each in series.items() if key not in left_out),
    )


def convert(record: Pixels, source: Layout, target: Layout) -> tuple[Pixels, dict[Key, Any]]:
    """The record in the other layout, and as plain numbers what has no place there."""
    places = {column.key: (column, place) for column, place in target.places}
    converted, rest = np.zeros(target.record_width, np.uint8), {}
    for column, place in source.places:
        content = record[place]
        if column.key not in places:
            rest[column.key] = values_of(content, column).reshape(column.shape).tolist()
            continue
        wanted, own = places[column.key]
        if wanted.dtype != column.dtype:
            values = values_of(content, column)
            wide = values.astype(wanted.dtype)
            may_round = values.dtype.kind in "iu" and (abs(wide) >= np.float64(2**53)).any()
            if may_round and wide.tolist() != values.tolist():
                raise InexactError(column.key)
            content = wide.view(np.uint8)
        converted[own] = content
    return converted, rest


def values_of(content: Pixels, column: Column) -> NDArray[Any]:
    if column.dtype == "bfloat16":
        return (content.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return content.view(column.dtype)
