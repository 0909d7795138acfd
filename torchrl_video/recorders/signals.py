"""Reads masks, done flags and rewards for the watched envs out of tensordicts."""

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.recorders.batch import Batch, Mask, any_of
from torchrl_video.recorders.survey import EnvFacts


class Signals:
    def __init__(self, facts: EnvFacts, batch: Batch) -> None:
        self._facts = facts
        self._batch = batch
        self._running: Mask | None = None
        self.last: TensorDictBase | None = None
        """The last step's result. Later transforms mostly write into this very tensordict."""

    def reset_rows(self, td: TensorDictBase | None) -> Mask | None:
        """The envs in a reset's mask, or ``None`` for a reset without a mask."""
        flags = None if td is None else self._gather(td, "_reset", self._batch)
        return None if flags is None else np.asarray(flags.any(axis=1))

    def moved_rows(self, td: TensorDictBase) -> Mask:
        """The envs that a step's mask lets move."""
        mask = td.get("_step", None)
        if mask is None:
            return self._batch.everyone
        return np.asarray(self._batch.flags(mask).any(axis=1))

    def flagged(self, td: TensorDictBase, name: str) -> Mask | None:
        """The envs in which every agent has the flag ``name``, or ``None`` if there are none."""
        root = td.get(name, None)
        if root is not None and self._batch.total == 1 == root.numel():  # Spares NumPy's overhead.
            return self._batch.everyone if root.item() else None
        flags = self._gather(td, name, self._batch)
        if flags is None or not any_of(flags):
            return None
        return np.asarray(flags.all(axis=1))

    def flags_on_device(self, td: TensorDictBase, name: str) -> Tensor | None:
        """The flags called ``name``, as ``(envs, flags per env)``, without reading them."""
        batch = self._batch
        found = [batch.pick(flags).reshape(batch.size, -1) for flags in self._find(td, name)]
        return torch.cat(found, dim=1) if found else None

    def reward(self, next_td: TensorDictBase) -> Tensor | None:
        """Each env's reward, on its device: the root's, or else the sum over agents."""
        root = next_td.get("reward", None)
        if root is not None:
            return self._per_env(root)
        found = (next_td.get(key, None) for key in self._facts.reward_keys)
        rewards = [self._per_env(reward) for reward in found if reward is not None]
        return sum(rewards[1:], rewards[0]) if rewards else None

    def widen(self, next_td: TensorDictBase) -> tuple[TensorDictBase, Mask | None]:
        """Give a step's result a row for every env; if some were missing, say which moved.

        An env with no fixed batch size gets only its running rows, with nothing to say which.
        They are the ones that have not been done.
        """
        shape = self._batch.shape
        if next_td.batch_size == shape:
            self._running, self.last = None, next_td
            return next_td, None
        running = np.ones(self._batch.total, bool) if self._running is None else self._running
        if self.last is not None:
            done = self._gather(self.last, "done", Batch(shape, None))
            running = running if done is None else running & ~done.any(axis=1)
        if next_td.batch_size != (running.sum(),):
            raise ValueError(
                f"A step has batch size {tuple(next_td.batch_size)}, after a reset with "
                f"{tuple(shape)} of which {running.sum()} envs are not done. The recorder cannot "
                "tell which envs moved. Reset with the new batch size, or step inside "
                "`with recorder.paused():`."
            )
        self._running = running
        full = self.last = self.spread(next_td)
        return full, self._batch.flags(torch.from_numpy(running))[:, 0]

    def spread(self, td: TensorDictBase) -> TensorDictBase:
        """Put the rows of the step that `widen` last saw into a whole batch of zeros."""
        if td.batch_size == self._batch.shape:
            return td
        full = td.new_zeros(self._batch.shape)
        full[torch.tensor(self._running, device=td.device).view(self._batch.shape)] = td
        return full

    def revise(self, next_td: TensorDictBase) -> None:
        """Take the last step's result as it left the last transform."""
        if self.last is not None and next_td.batch_size == self._batch.shape:
            self.last = next_td

    def forget(self) -> None:
        self._running = self.last = None

    def _per_env(self, reward: Tensor) -> Tensor:
        if reward.requires_grad:
            reward = reward.detach()
        size = self._batch.size
        if self._batch.shape:
            reward = self._batch.pick(reward)
        if reward.shape == (size,):
            return reward
        return reward.reshape(size) if reward.numel() == size else reward.reshape(size, -1).sum(1)

    def _gather(self, td: TensorDictBase, name: str, batch: Batch) -> Mask | None:
        found = [batch.flags(flags) for flags in self._find(td, name)]
        return np.concatenate(found, axis=1) if len(found) > 1 else next(iter(found), None)

    def _find(self, td: TensorDictBase, name: str) -> list[Tensor]:
        """The flags called ``name`` at the root, or else beside each group's done flag."""
        root = td.get(name, None)
        if root is not None:
            return [root]
        groups = [td.get(_beside(key, name), None) for key in self._facts.done_keys]
        return [flags for flags in groups if flags is not None]


def ordinary_reward(td: TensorDictBase, next_td: TensorDictBase) -> float | None:
    """The reward of a lone env on the CPU, if it has moved and is not done."""
    reward, done = next_td._get_str("reward", None), next_td._get_str("done", None)
    if reward is None or done is None or td._get_str("_step", None) is not None:
        return None
    is_ordinary = reward.is_cpu and reward.numel() == 1 == done.numel() and not done.item()
    return reward.item() if is_ordinary else None


def _beside(key: NestedKey, name: str) -> NestedKey:
    return name if isinstance(key, str) else (*key[:-1], name)
