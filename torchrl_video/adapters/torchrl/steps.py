"""Reads masks, done flags and rewards for the watched envs out of tensordicts."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask, may_be_set, on_host
from torchrl_video.compat.tensors import get_entry, write_count
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.step import Signals


class StepReader:
    """What it gives is in NumPy if the tensordict's entries are on the host, else on their device.

    Attributes:
        nothing: The signals of a step for those who do not follow episodes.
    """

    def __init__(
        self, envs: EnvSelection, done_keys: tuple[Key, ...], reward_keys: tuple[Key, ...]
    ) -> None:
        self.envs = envs
        self.nothing = Signals(envs.everyone, envs.nobody, envs.nobody)
        self._groups = [key[:-1] for key in done_keys if len(key) > 1]
        self._reward_keys = reward_keys
        self._read: tuple[Tensor | None, int | None] = (None, None)

    def signals(self, next_td: TensorDictBase, moved: Array) -> Signals:
        if self.envs.total > 1 and (flag := get_entry(next_td, ("done",))) is not None:
            self._read = (flag, write_count(flag))
        done, terminated = self.ends(next_td)
        return Signals(moved, done, terminated, self._reward(next_td))

    def has_read(self, next_td: TensorDictBase) -> bool:
        """Whether its flag at the root is known to be the one that `signals` last saw."""
        flag, count = self._read
        return (
            count is not None
            and flag is get_entry(next_td, ("done",))
            and count == write_count(flag)
        )

    def ends(self, next_td: TensorDictBase) -> tuple[Array, Array]:
        """The envs in which every agent is done, and in which every agent has terminated."""
        done, nobody = self._flag(next_td, "done", every=True), self.envs.nobody
        if done is None or done is nobody or not may_be_set(done):
            return nobody, nobody
        terminated = self._flag(next_td, "terminated", every=True)
        return done, nobody if terminated is None else terminated

    def moved(self, td: TensorDictBase) -> Array:
        mask = get_entry(td, ("_step",))
        return self.envs.everyone if mask is None else self.envs.table(mask).any(1)

    def reset_rows(self, td: TensorDictBase | None) -> Array:
        """The envs in a reset's mask, or ``None`` for a reset without a mask."""
        rows = None if td is None else self._flag(td, "_reset", every=False)
        return host.copy(rows)

    def stopped(self, next_td: TensorDictBase) -> Mask:
        """The envs in which any agent is done."""
        rows = self._flag(next_td, "done", every=False)
        return self.envs.nobody if rows is None else on_host(rows)

    def _flag(self, td: TensorDictBase, name: str, every: bool) -> Array:
        """The flag at the root, or else that of every or any agent of the groups."""
        if (root := get_entry(td, (name,))) is not None:
            if self.envs.total == 1 == root.numel() and host.is_on_host(root):  # Spares NumPy.
                return self.envs.everyone if root.item() else self.envs.nobody
            return self.envs.flags(root, every)
        found = (td.get((*group, name), None) for group in self._groups)
        rows = None
        for group in (self.envs.flags(f, every) for f in found if f is not None):
            rows = group if rows is None else rows & group if every else rows | group
        return rows

    def _reward(self, next_td: TensorDictBase) -> Array:
        """The root's, or else the sum over agents."""
        if (root := get_entry(next_td, ("reward",))) is not None:
            if self.envs.total == 1 == root.numel() and host.is_on_host(root):  # Spares NumPy.
                return [root.item()]
            table = self.envs.table(root)
            return table[:, 0] if table.shape[1] == 1 else table.sum(1)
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
