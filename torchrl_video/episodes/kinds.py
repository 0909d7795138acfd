"""The dtype and shape that each tensor has across some episodes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from torchrl_video._warnings import warn
from torchrl_video.arrays.host import common_dtype
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.episodes.columns import dtype_of
from torchrl_video.episodes.stored import StoredEpisode


class Kind(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def full(self, rows: int, value: bool) -> torch.Tensor:
        return torch.full((rows, *self.shape), value, dtype=self.dtype)


def all_kinds(
    episodes: Sequence[StoredEpisode], is_wanted: Callable[[Key], bool] = lambda key: True
) -> dict[Key, Kind]:
    """Of every tensor that any episode has. Episodes that disagree in a shape are refused."""
    found: dict[Key, Kind] = {}
    first: dict[Key, int] = {}
    seen = set()
    for number, layout in enumerate(episode.manifest.layout for episode in episodes):
        for key, column in () if id(layout) in seen else layout.entries.items():
            if is_wanted(key):
                dtype, shape = found.setdefault(key, Kind(dtype_of(column), column.shape))
                earlier = first.setdefault(key, number)
                if shape != column.shape:
                    raise ValueError(
                        f"Episodes {earlier} and {number} have {quoted(key)} in different shapes, "
                        f"{shape} and {column.shape}. Choose alike ones with filter() or a slice. "
                        f"The second is {episodes[number].folder}."
                    )
                if dtype != dtype_of(column):
                    found[key] = Kind(common_dtype(dtype, dtype_of(column)), shape)
        seen.add(id(layout))
    return found


def widened(key: Key, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """In the dtype that the entry has across episodes."""
    wide = values.to(dtype)
    may_round = values.dtype in (torch.int64, torch.uint64) and dtype.is_floating_point
    if may_round and (wide.abs() >= 2**53).any() and wide.tolist() != values.tolist():
        warn(
            f"{quoted(key)} has floats in some episodes, so its whole numbers beyond 2**53 in "
            "others are rounded here. dataset[i] gives them exactly."
        )
    return wide


def check_nesting(episodes: Sequence[StoredEpisode]) -> None:
    """One batch cannot have a tensor and a group of entries under one key."""
    layouts = {id(episode.manifest.layout): episode for episode in episodes}
    owners = {key: each for each in layouts.values() for key in each.manifest.layout.entries}
    for key, episode in owners.items():
        for group in filter(owners.__contains__, (key[:end] for end in range(1, len(key)))):
            raise ValueError(
                f"{quoted(group)} is a tensor in {owners[group].folder}, and a group of entries "
                f"in {episode.folder}. Choose alike episodes with filter() or a slice."
            )
