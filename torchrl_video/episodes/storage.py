"""Stored episodes as the storage of a TorchRL replay buffer."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.data import LazyStackStorage, Storage

from torchrl_video.arrays.entries import Entries, concatenate
from torchrl_video.arrays.keys import Key, is_member
from torchrl_video.episodes.batches import Steps, read_steps
from torchrl_video.episodes.kinds import Kind, all_kinds, check_nesting
from torchrl_video.episodes.lazy import LazyTensor
from torchrl_video.episodes.stored import StoredEpisode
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

    def __init__(self, episodes: Sequence[StoredEpisode], cache: Path | None = None) -> None:
        check_nesting(episodes)
        self._episodes, self._cache = list(episodes), cache
        self._starts = np.cumsum([0, *(episode.manifest.steps for episode in episodes)])
        super().__init__(max_size=len(self))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> TensorDictBase:
        if isinstance(index, slice) and index == slice(None):
            return self._with_lazy_entries(self._outline.copy(), self._all_steps)
        if not isinstance(index, tuple) or (steps := self._steps(index)).ndim != 1:
            return self.get(index)
        # This is how a sampler looks at the flags of a batch, before the buffer reads it.
        return self._with_lazy_entries(self._batch(steps, is_member), steps)

    def get(self, index: Any) -> TensorDictBase:
        steps = self._steps(index)
        td = self._batch(steps.reshape(-1), lambda key: True)
        return td if steps.ndim == 1 else td.reshape(steps.shape) if steps.ndim else td[0]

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

    def _steps(self, index: Any) -> Steps:
        if isinstance(index, tuple):
            (index,) = index
        if isinstance(index, slice):
            index = range(len(self))[index]
        wanted = np.asarray(index)
        wanted = wanted.nonzero()[0] if wanted.dtype == bool else wanted.astype(np.int64)
        if not wanted.size or wanted.min() < -len(self) or wanted.max() >= len(self):
            raise IndexError(f"Ask for one or more of the storage's {len(self)} steps.")
        return np.asarray(wanted % len(self))

    def _batch(self, steps: Steps, decodes: Callable[[Key], bool]) -> TensorDictBase:
        owners, entries = self._read(steps, decodes)
        return _label(to_tensordict(entries, len(steps)), torch.from_numpy(owners))

    def _read(self, steps: Steps, decodes: Callable[[Key], bool]) -> tuple[Steps, Entries]:
        """Each step's episode, and the entries."""
        owners = np.searchsorted(self._starts, steps, side="right") - 1
        own = steps - self._starts[owners]
        return owners, read_steps(self._episodes, owners, own, decodes, self._cache)

    def _with_lazy_entries(self, td: TensorDictBase, steps: Steps) -> TensorDictBase:
        present = set(td.keys(include_nested=True))
        for key, (dtype, shape) in self._kinds.items():
            name = key if len(key) > 1 else key[0]
            if not is_member(key) and (key == ("episode",) or name not in present):
                read = partial(self._read_entry, key, steps)
                td[key] = LazyTensor((len(steps), *shape), dtype, read)
        return td

    def _read_entry(self, key: Key, steps: Steps, rows: Steps) -> torch.Tensor:
        dtype, shape = self._kinds[key]
        values = self._read(steps[rows], key.__eq__)[1].tensors.get(key)
        return torch.zeros(len(rows), *shape, dtype=dtype) if values is None else values.to(dtype)

    @cached_property
    def _all_steps(self) -> Steps:
        return np.arange(len(self))

    @cached_property
    def _kinds(self) -> dict[Key, Kind]:
        return all_kinds(self._episodes)

    @cached_property
    def _outline(self) -> TensorDictBase:
        """What the manifests alone tell."""
        manifests = [episode.manifest for episode in self._episodes]
        parts = [
            Entries({}, {key: c.at(range(m.steps)) for key, c in m.objects.items()}, m.groups)
            for m in manifests
        ]
        entries = concatenate(parts, np.diff(self._starts).tolist())
        if any(map(is_member, self._kinds)):  # A stack of unlike agents cannot be lazy twice over.
            entries.tensors = self._read(self._all_steps, is_member)[1].select(is_member).tensors
        td = to_tensordict(entries, len(self))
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
