"""Stored episodes as the storage of a TorchRL replay buffer."""

from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.data import LazyStackStorage, Storage

from torchrl_video.arrays.keys import Key, is_member
from torchrl_video.episodes.batches import Steps
from torchrl_video.episodes.joined import JoinedEpisodes
from torchrl_video.episodes.lazy import LazyTensor
from torchrl_video.episodes.tensordicts import to_tensordict


class EpisodeStorage(LazyStackStorage):
    """All steps of some episodes, end to end. It is read-only, and decodes what is sampled.

    A sample has the entries of a rollout, so that the two can be joined. Samplers find the episodes
    in a slice of the storage, so that also has ``"episode"`` and ``("collector", "traj_ids")``.
    The entries of ``storage[:]`` are decoded only when they are used.
    """

    # A replay buffer takes batches as they are only from a few classes. This inherits nothing else.
    __getstate__ = Storage.__getstate__
    __iter__ = Storage.__iter__

    def __init__(self, joined: JoinedEpisodes, episode_key: Key | None) -> None:
        self._joined, self._episode_key = joined, episode_key
        super().__init__(max_size=len(self))

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, index: Any) -> TensorDictBase:
        if isinstance(index, slice) and index == slice(None):
            return self._with_lazy_entries(self._outline.copy(), self._all_steps)
        if isinstance(index, slice):
            return self._labelled(self.get(index), self._steps(index))
        if not isinstance(index, tuple) or (steps := self._steps(index)).ndim != 1:
            return self.get(index)
        # This is how a sampler looks at the flags of a batch, before the buffer reads it.
        return self._with_lazy_entries(self._without_values(steps), steps)

    def get(self, index: Any) -> TensorDictBase:
        steps = self._steps(index)
        td = self._batch(steps.reshape(-1), self._joined.kinds)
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
        count = len(self)
        if not wanted.size or wanted.min() < -count or wanted.max() >= count:
            raise IndexError(f"Ask for one or more of the storage's {count} steps.")
        return np.asarray(wanted % count)

    def _batch(self, steps: Steps, keys: Collection[Key]) -> TensorDictBase:
        entries = self._joined.entries(steps, keys)
        if self._episode_key is not None:
            entries.tensors[self._episode_key] = torch.from_numpy(self._joined.owners(steps))
        return to_tensordict(entries, len(steps), device="cpu")

    def _without_values(self, steps: Steps) -> TensorDictBase:
        """A stack of unlike agents cannot be lazy twice over, so only their entries are read."""
        return self._batch(steps, list(filter(is_member, self._joined.kinds)))

    def _with_lazy_entries(self, td: TensorDictBase, steps: Steps) -> TensorDictBase:
        present = set(td.keys(include_nested=True))
        for key, (dtype, shape) in self._joined.kinds.items():
            if not is_member(key) and (key if len(key) > 1 else key[0]) not in present:
                read = partial(self._read_entry, key, steps)
                td[key] = LazyTensor((len(steps), *shape), dtype, read)
        return td

    def _read_entry(self, key: Key, steps: Steps, rows: Steps) -> torch.Tensor:
        return self._joined.tensors(steps[rows], [key])[key]

    def _labelled(self, td: TensorDictBase, steps: Steps) -> TensorDictBase:
        owners = torch.from_numpy(self._joined.owners(steps))
        if ("episode",) not in self._joined.kinds:
            td.setdefault("episode", owners)
        return td.set(("collector", "traj_ids"), owners)

    @cached_property
    def _all_steps(self) -> Steps:
        return np.arange(len(self))

    @cached_property
    def _outline(self) -> TensorDictBase:
        """What the manifests alone tell."""
        joined = self._joined
        done, terminated = np.zeros((2, len(self), 1), bool)
        for episode, end in zip(joined.episodes, joined.starts[1:], strict=True):
            if episode.manifest.usable_steps:
                done[end - 1], terminated[end - 1] = True, bool(episode.clip.terminated)
        flags = {"done": done, "terminated": terminated, "truncated": done & ~terminated}
        td = self._without_values(self._all_steps).update({"next": flags})
        return self._labelled(td, self._all_steps)
