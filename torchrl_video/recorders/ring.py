"""The last transitions of a batch of envs, in memory on their device."""

import os
from contextlib import suppress
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from torchrl_video.episodes.columns import Key
from torchrl_video.episodes.stored import assemble
from torchrl_video.recorders.leaves import Leaves
from torchrl_video.recorders.saving import loadable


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
                ring = self._make_room(key, value)
            ring[slot] = value
        for key in self._tensors.keys() - leaves.tensors.keys():
            self._tensors[key][slot] = 0
        for key in self._objects.keys() | leaves.objects.keys():
            self._objects.setdefault(key, [None] * self.capacity)[slot] = leaves.objects.get(key)

    def amend(self, step: int, tensors: dict[Key, Tensor]) -> None:
        for key, value in tensors.items():
            ring = self._tensors[key] if key in self._tensors else self._make_room(key, value)
            ring[step % self.capacity] = value

    def _make_room(self, key: Key, value: Tensor) -> Tensor:
        """A stray dtype or shape may be the very fault, so the history before it is kept."""
        old = self._tensors.get(key)
        with torch.inference_mode(False):
            if old is not None and old.shape[1:] == value.shape:
                self._tensors[key] = old.to(torch.promote_types(old.dtype, value.dtype))
            else:
                if old is not None:
                    self._tensors[(*key[:-1], f"{key[-1]}_before")] = old
                self._tensors[key] = self._allocate(key, value)
        return self._tensors[key]

    def _allocate(self, key: Key, value: Tensor) -> Tensor:
        """The system may grant more than it has, and kill the process when that is used."""
        wanted = self.capacity * value.nbytes
        total = wanted + sum(ring.nbytes for ring in self._tensors.values() if ring.is_cpu)
        with suppress(RuntimeError):
            if not value.is_cpu or total < os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
                return value.new_zeros(self.capacity, *value.shape)
        raise ValueError(
            f"There is no room on {value.device} for {wanted / 1e9:.3g} GB of {key}. "
            "Keep fewer steps with last=, or fewer entries with in_keys."
        )

    def column(self, key: Key, steps: range) -> Tensor:
        """One entry at ``steps``, for all envs, on the CPU."""
        return self._tensors[key][[step % self.capacity for step in steps]].cpu()

    def history(self, row: int, steps: range) -> TensorDict:
        slots = [step % self.capacity for step in steps]
        values: dict[Key, Any] = {k: ring[slots, row].cpu() for k, ring in self._tensors.items()}
        for key, ring in self._objects.items():
            values[key] = [
                None if (rows := ring[slot]) is None else loadable(rows[row]) for slot in slots
            ]
        return assemble(values, self._groups, len(slots))
