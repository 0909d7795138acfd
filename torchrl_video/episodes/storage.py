"""Stored episodes as the storage of a TorchRL replay buffer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import LazyStackStorage, Storage

from torchrl_video.episodes.entries import concatenate
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.episodes.tensordicts import to_tensordict


class EpisodeStorage(LazyStackStorage):
    """All steps of some episodes, end to end. It is read-only, and decodes what is sampled.

    Each step has ``"episode"`` and ``("collector", "traj_ids")``: its episode's place in the
    dataset. ``storage[:]`` has only those and the end flags, since samplers read it to find the
    episodes.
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
        return (
            self._outline if isinstance(index, slice) and index == slice(None) else self.get(index)
        )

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
        owners = np.searchsorted(self._starts, flat, side="right") - 1
        asked, lengths = np.unique(owners, return_counts=True)
        parts = [
            self._episodes[owner].read(flat[owners == owner] - self._starts[owner])
            for owner in asked
        ]
        try:
            td = to_tensordict(concatenate(parts, lengths.tolist()), len(flat))
        except (RuntimeError, KeyError, ValueError) as error:
            raise ValueError(
                f"Some episodes in {self._episodes[0].folder.parent} have an entry in different "
                f"shapes ({error}), so they make no batch. Choose alike ones with filter()."
            ) from error
        places = np.argsort(np.argsort(owners, kind="stable"))
        if (np.diff(places) < 0).any():
            td = td[torch.from_numpy(places)]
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

    @cached_property
    def _outline(self) -> TensorDictBase:
        ends = torch.from_numpy(self._starts[1:] - 1)
        done, terminated = torch.zeros(2, len(self), 1, dtype=torch.bool)
        done[ends] = True  # An unfinished episode counts as truncated, so no slice runs past it.
        terminated[ends, 0] = torch.tensor([bool(e.clip.terminated) for e in self._episodes])
        flags = {"done": done, "terminated": terminated, "truncated": done & ~terminated}
        owners = torch.repeat_interleave(torch.from_numpy(np.diff(self._starts)))
        return _label(TensorDict({"next": flags}, [len(self)]), owners)


def _label(td: TensorDictBase, owners: torch.Tensor) -> TensorDictBase:
    td.setdefault("episode", owners)
    return td.set(("collector", "traj_ids"), owners)
