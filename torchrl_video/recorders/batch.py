"""The envs of a batch that a recorder watches."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.frames.host import as_array

Mask = NDArray[np.bool_]


def any_of(mask: Mask) -> bool:
    """Many times faster than ``mask.any()`` on the short masks of every step."""
    return 1 in mask.tobytes()


def all_of(mask: Mask) -> bool:
    return 0 not in mask.tobytes()


class Batch:
    """Picks the watched envs out of batched tensors. A single env is a batch of one."""

    def __init__(self, shape: torch.Size, env_indices: tuple[int, ...] | None) -> None:
        self.shape = shape
        self.total = math.prod(shape)
        if env_indices is not None and max(env_indices) >= self.total:
            raise ValueError(
                f"env_indices has {max(env_indices)}, but the batch of shape {tuple(shape)} has "
                f"the envs 0 to {self.total - 1}."
            )
        self.indices = range(self.total) if env_indices is None else env_indices
        self.size = len(self.indices)
        self.everyone = np.ones(self.size, bool)
        self._rows = None if env_indices is None or not shape else np.array(env_indices)
        self._coordinates = () if self._rows is None else np.unravel_index(self._rows, shape)
        self._on_device: dict[torch.device, tuple[Tensor, ...]] = {}

    def pick(self, values: Tensor) -> Tensor:
        """``(*shape, ...)`` to ``(size, ...)``, touching only the watched rows."""
        if not self.shape:
            return values.unsqueeze(0)
        if self._rows is None:
            return values.flatten(0, len(self.shape) - 1)
        if values.is_cpu:
            return torch.as_tensor(as_array(values)[self._coordinates])
        index = self._on_device.get(values.device)
        if index is None:
            with torch.inference_mode(False):
                index = tuple(
                    torch.tensor(axis, device=values.device) for axis in self._coordinates
                )
            self._on_device[values.device] = index
        return values[index]

    def flags(self, values: Tensor) -> Mask:
        """Read a bool entry from the device, as ``(size, flags per env)``."""
        flags = values.cpu().numpy().reshape(self.total, -1).astype(bool, copy=False)
        return flags if self._rows is None else flags[self._rows]
