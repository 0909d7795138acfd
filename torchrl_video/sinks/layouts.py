"""Chooses how each tensor of a transition is stored."""

from collections.abc import Container
from functools import lru_cache

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import Key, without_member
from torchrl_video.episode_files.layout import Column, Image, Layout, Series
from torchrl_video.episodes.columns import column_of

_LARGE = 2048  # Bytes. A smaller array gains little by compression, and is quicker in a row.


def lay_out(transition: Entries, settable: Container[Key]) -> Layout:
    """For the first step of an episode.

    Args:
        settable: The entries that may differ before a step from what the step before gave.
    """
    columns = sorted(column_of(key, values) for key, values in transition.tensors.items())
    order = tuple(key[1:] for key in transition.tensors if key[0] == "next")
    return _layout(
        tuple(columns), tuple(key for key in order if without_member(key) not in settable)
    )


@lru_cache(maxsize=64)
def _layout(columns: tuple[Column, ...], observed: tuple[Key, ...]) -> Layout:
    """Episodes that are alike share one."""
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


def widened(layout: Layout, transition: Entries) -> Layout:
    """With the entries that have come in mid-episode. The rows keep their width."""
    keys = sorted(transition.tensors.keys() - layout.entries.keys())
    return _with(layout, tuple(column_of(key, transition.tensors[key]) for key in keys))


@lru_cache(maxsize=64)
def _with(layout: Layout, columns: tuple[Column, ...]) -> Layout:
    return Layout(layout.columns, (*layout.series, *(Series(column, False) for column in columns)))
