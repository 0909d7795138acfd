"""Reads masks, done flags and rewards for the watched envs out of tensordicts."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask, on_host, unless_empty
from torchrl_video.compat.tensors import OWN_DICT
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.step import Step
from torchrl_video.core.values import Values


class StepReader:
    """What it gives is in NumPy if the tensordict's entries are on the host, else on their device.

    A mask that is known to have no env is ``None``.

    Attributes:
        last: The result of the last move. Later transforms mostly write into this.
        unreviewed: Until `review`, that result's ``done`` entry, the writes to it so far if torch
            counts them, and its number of entries.
    """

    def __init__(
        self, envs: EnvSelection, done_keys: tuple[Key, ...], reward_keys: tuple[Key, ...]
    ) -> None:
        self.envs = envs
        self._groups = [key[:-1] for key in done_keys if len(key) > 1]
        self._reward_keys = reward_keys
        self.has_groups = any(len(key) > 1 for key in (*done_keys, *reward_keys))
        self.last: TensorDictBase | None = None
        self.unreviewed: tuple[Any, int | None, int] | None = None
        self._done: bytes | None = None

    def move(self, next_td: TensorDictBase, outputs: Values) -> Step:
        """One of all envs. An env is done when all its agents are, and earns what they all do."""
        envs, entries = self.envs, getattr(next_td, OWN_DICT, next_td)
        root, reward = entries.get("done", None), entries.get("reward", None)
        done = self.flag(next_td, "done", True) if root is None else envs.flags(root, True)
        terminated = None if done is None else self.flag(next_td, "terminated", True)
        reward = self._agents_reward(next_td) if reward is None else envs.sums(reward)
        writes = None if root is None or root.is_inference() else root._version
        self.last, self.unreviewed = next_td, (root, writes, len(entries.keys()))
        self._done = done.tobytes() if type(done) is np.ndarray else None
        return Step(outputs, envs.everyone, envs.everyone, done, terminated, reward, outputs)

    def review(self, wants_all_flags: bool) -> Step | None:
        """What a later transform, such as a step counter, has written into the last result."""
        seen, last, self.unreviewed = self.unreviewed, self.last, None
        if seen is None or last is None:
            return None
        done = self.flag(last, "done", every=True)
        is_known = done is None or (type(done) is np.ndarray and done.tobytes() == self._done)
        if wants_all_flags:
            is_known = done is None and not self.has_groups and len(last.keys()) == seen[2]
        if is_known:
            return None
        return Step(
            done=done, terminated=None if done is None else self.flag(last, "terminated", True)
        )

    def flag(self, td: TensorDictBase, name: str, every: bool) -> Array:
        """The flag at the root, or else that of every or any agent of the groups."""
        if (root := getattr(td, OWN_DICT, td).get(name, None)) is not None:
            return self.envs.flags(root, every)
        rows = None
        for flags in self._of_groups(td, name):
            own = self.envs.table(flags != 0)
            own = own.all(1) if every else own.any(1)
            rows = own if rows is None else rows & own if every else rows | own
        return unless_empty(rows)

    def reset_rows(self, td: TensorDictBase | None) -> tuple[Array, bool]:
        """The envs that are reset, and whether a mask says so."""
        if td is None or (
            getattr(td, OWN_DICT, td).get("_reset", None) is None
            and not self._of_groups(td, "_reset")
        ):
            return self.envs.everyone, False
        rows = self.flag(td, "_reset", every=False)
        return None if rows is None else host.copy(rows), True

    def stopped(self, next_td: TensorDictBase) -> Mask:
        """The envs in which any agent is done."""
        rows = self.flag(next_td, "done", every=False)
        return self.envs.nobody if rows is None else on_host(rows)

    def _of_groups(self, td: TensorDictBase, name: str) -> list[Tensor]:
        found = [td.get((*group, name), None) for group in self._groups]
        return [flags for flags in found if flags is not None]

    def _agents_reward(self, next_td: TensorDictBase) -> Array:
        found = (next_td.get(key, None) for key in self._reward_keys)
        rewards = [self.envs.table(reward).sum(1) for reward in found if reward is not None]
        return sum(rewards[1:], rewards[0]) if rewards else None


class RunningRows:
    """For an env with no fixed batch size, which is given only its running rows.

    Nothing says which they are. They are the ones that have not been done.
    """

    def __init__(self, reader: StepReader) -> None:
        self._reader = reader
        self._running = reader.envs.everyone

    def follow(self, last: TensorDictBase | None, next_td: TensorDictBase) -> Tensor | None:
        """The rows that a step's result has, as a mask of the batch, or ``None`` if it has all."""
        envs = self._reader.envs
        if next_td.batch_size == envs.shape:
            self._running = envs.everyone
            return None
        running = self._running if last is None else self._running & ~self._reader.stopped(last)
        if next_td.batch_size != (running.sum(),):
            raise ValueError(
                f"A step has batch size {tuple(next_td.batch_size)}, after a reset with "
                f"{tuple(envs.shape)} of which {running.sum()} envs are not done. The recorder "
                "cannot tell which envs moved. Reset with the new batch size, or step inside "
                "`with recorder.paused():`."
            )
        self._running = running
        return torch.tensor(running).view(envs.shape)


def spread(td: TensorDictBase, rows: Tensor) -> TensorDictBase:
    """Put some rows into a whole batch of zeros."""
    if td.batch_size == rows.shape:
        return td
    full = td.new_zeros(rows.shape)
    full[rows.to(td.device)] = td
    return full
