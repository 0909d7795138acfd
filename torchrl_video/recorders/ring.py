"""The last transitions of a batch of envs, in memory on their device."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from torchrl_video.episodes.columns import Key
from torchrl_video.episodes.stored import assemble
from torchrl_video.recorders.leaves import Leaves


class TransitionRing:
    """Step ``n`` is in slot ``n % capacity``. An entry that a step lacks is zero, or ``None``."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._tensors: dict[Key, Tensor] = {}
        self._objects: dict[Key, list[list[Any] | None]] = {}
        self._groups: dict[Key, tuple[int, ...]] = {}

    def put(self, step: int, leaves: Leaves) -> None:
        slot = step % self.capacity
        self._groups |= leaves.groups
        for key, value in leaves.tensors.items():
            ring = self._tensors.get(key)
            if ring is None or (ring.dtype, ring.shape[1:]) != (value.dtype, value.shape):
                with torch.inference_mode(False):
                    ring = self._tensors[key] = value.new_zeros(self.capacity, *value.shape)
            ring[slot] = value
        for key in self._tensors.keys() - leaves.tensors.keys():
            self._tensors[key][slot] = 0
        for key in self._objects.keys() | leaves.objects.keys():
            self._objects.setdefault(key, [None] * self.capacity)[slot] = leaves.objects.get(key)

    def column(self, key: Key, steps: range) -> Tensor:
        """One entry at ``steps``, for all envs, on the CPU."""
        return self._tensors[key][[step % self.capacity for step in steps]].cpu()

    def history(self, row: int, steps: range) -> TensorDict:
        slots = [step % self.capacity for step in steps]
        values: dict[Key, Any] = {k: ring[slots, row].cpu() for k, ring in self._tensors.items()}
        for key, ring in self._objects.items():
            values[key] = [None if (rows := ring[slot]) is None else rows[row] for slot in slots]
        return assemble(values, self._groups, len(slots))
