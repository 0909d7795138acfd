"""Stored episodes as the storage of a TorchRL replay buffer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.data import LazyStackStorage, Storage

from torchrl_video.episodes.columns import Column
from torchrl_video.episodes.entries import Entries, Key, concatenate
from torchrl_video.episodes.lazy import LazyTensor
from torchrl_video.episodes.stored import Steps, StoredEpisode
from torchrl_video.episodes.tensordicts import to_tensordict


class EpisodeStorage(LazyStackStorage):
    """All steps of some episodes, end to end. It is read-only, and decodes what is sampled.

    Each step has ``"episode"`` and ``("collector", "traj_ids")``: its episode's place in the
    dataset. Samplers read ``storage[:]`` to find the episodes, so its entries are decoded only
    when they are used.
    """

    # A replay buffer takes batches as they are only from a few classes. This inherits nothing else.
    __getstate__ = Storage.__getstate__
    __iter__ = Storage.__iter__

    def __init__(self, episodes: Sequence[StoredEpisode]) -> None:
        self._episodes = list(episodes)
        self._starts = np.cumsum([0, *(episode.manifest.steps for episode in episodes)])
        super().__init__(max_size=len(self))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> TensorDictBase:
        if not (isinstance(index, slice) and index == slice(None)):
            return self.get(index)
        with self._as_one_batch():
            td = self._outline.copy()
            for key, dtype, shape in self._columns:
                if key == ("episode",) or key not in td.keys(include_nested=True):
                    td[key] = LazyTensor((len(self), *shape), dtype, partial(self._read_entry, key))
        return td

    def get(self, index: Any) -> TensorDictBase:
        if isinstance(index, tuple):
            (index,) = index
        if isinstance(index, slice):
            index = range(len(self))[index]
        wanted = np.asarray(index)
        wanted = wanted.nonzero()[0] if wanted.dtype == bool else wanted.astype(np.int64)
        if not wanted.size or wanted.min() < -len(self) or wanted.max() >= len(self):
            raise IndexError(f"Ask for one or more of the storage's {len(self)} steps.")
        flat = wanted.reshape(-1) % len(self)
        with self._as_one_batch():
            owners, entries = self._read(flat)
            td = to_tensordict(entries, len(flat))
        return _label(td, torch.from_numpy(owners)).reshape(wanted.shape)

    def contains(self, item: Any) -> Any:
        return (item >= 0) & (item < len(self))

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        raise RuntimeError("Stored episodes are read-only. Record more with an EpisodeRecorder.")

    def _empty(self) -> None:
        self.set(None, None)

    def dumps(self, path: Any) -> None:
        """The episodes are on disk already, so a buffer's checkpoint needs nothing from here."""

    def loads(self, path: Any) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass

    def _read(self, steps: Steps, only: Key | None = None) -> tuple[Steps, Entries]:
        """Each step's episode, and the entries."""
        owners = np.searchsorted(self._starts, steps, side="right") - 1
        asked, lengths = np.unique(owners, return_counts=True)
        parts = [
            self._episodes[owner].read(steps[owners == owner] - self._starts[owner], only)
            for owner in asked
        ]
        if only is not None:
            parts = [Entries(part.tensors).select(only.__eq__) for part in parts]
        entries = concatenate(parts, lengths.tolist())
        places = np.argsort(np.argsort(owners, kind="stable"))
        return owners, entries.rows(places.tolist()) if (np.diff(places) < 0).any() else entries

    def _read_entry(self, key: Key, steps: Steps) -> torch.Tensor:
        _, dtype, shape = next(column for column in self._columns if column.key == key)
        values = self._read(steps, key)[1].tensors.get(key)
        return torch.zeros(len(steps), *shape, dtype=dtype) if values is None else values.to(dtype)

    @contextmanager
    def _as_one_batch(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, KeyError) as error:
            raise ValueError(
                f"Some episodes in {self._episodes[0].folder.parent} have an entry in different "
                f"shapes ({error}), so they make no batch. Choose alike ones with filter()."
            ) from error

    @cached_property
    def _columns(self) -> list[Column]:
        """Every tensor that any episode has."""
        found: dict[Key, Column] = {}
        for manifest in (episode.manifest for episode in self._episodes):
            images = [
                Column(key, torch.uint8, image.shape)
                for image in manifest.images
                for key in (image.key, ("next", *image.key))
            ]
            for column in (*manifest.columns, *images):
                key, dtype, shape = found.setdefault(column.key, column)
                if shape != column.shape:
                    raise KeyError(key)
                if dtype != column.dtype:
                    found[key] = Column(key, torch.promote_types(dtype, column.dtype), shape)
        return list(found.values())

    @cached_property
    def _outline(self) -> TensorDictBase:
        """What the manifests alone tell."""
        manifests = [episode.manifest for episode in self._episodes]
        parts = [Entries({}, manifest.objects, manifest.groups) for manifest in manifests]
        td = to_tensordict(concatenate(parts, np.diff(self._starts).tolist()), len(self))
        ends = torch.from_numpy(self._starts[1:] - 1)
        done, terminated = torch.zeros(2, len(self), 1, dtype=torch.bool)
        done[ends] = True  # An unfinished episode counts as truncated, so no slice runs past it.
        terminated[ends, 0] = torch.tensor([bool(e.clip.terminated) for e in self._episodes])
        flags = {"done": done, "terminated": terminated, "truncated": done & ~terminated}
        owners = torch.repeat_interleave(torch.from_numpy(np.diff(self._starts)))
        return _label(td.update({"next": flags}), owners)


def _label(td: TensorDictBase, owners: torch.Tensor) -> TensorDictBase:
    td.setdefault("episode", owners)
    return td.set(("collector", "traj_ids"), owners)
