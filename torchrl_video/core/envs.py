"""The envs that a recorder watches, and what it knows about them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.episodes.entries import Key
from torchrl_video.frames.host import Array, as_array, as_numbers
from torchrl_video.frames.levels import Bounds
from torchrl_video.overlays.layout import OverlayField

Mask = NDArray[np.bool_]


def any_of(mask: Mask) -> bool:
    """Many times faster than ``mask.any()`` on the short masks of every step."""
    return 1 in mask.tobytes()


def all_of(mask: Mask) -> bool:
    return 0 not in mask.tobytes()


@dataclass(frozen=True)
class EnvInfo:
    """Holds no reference to the env. The defaults describe data that comes from none.

    Attributes:
        resets_itself: The observation of a done step may be lost.
        omits_frames: A step may have no image for some of the envs.
        on_demand_keys: The images that exist only once `Values.render` has been called.
        state_keys: Observations that the env also takes as input, so that a caller may set them.
        stacked_keys: The images that are known to hold several frames each.
        bounds: The range of each image that has a declared one.
        action_fields: How an overlay shows each action.
    """

    in_env: bool = False
    is_batched: bool = False
    resets_itself: bool = False
    omits_frames: bool = False
    on_demand_keys: tuple[Key, ...] = ()
    action_keys: tuple[Key, ...] = (("action",),)
    reward_keys: tuple[Key, ...] = (("reward",),)
    observation_keys: tuple[Key, ...] = ()
    state_keys: tuple[Key, ...] = ()
    stacked_keys: tuple[Key, ...] = ()
    bounds: Mapping[Key, Bounds] = field(default_factory=dict)
    action_fields: Mapping[Key, OverlayField] = field(default_factory=dict)
    frame_rate: float | None = None
    worker: int | None = None


class EnvSelection:
    """Picks the watched envs out of batched tensors. A single env is a batch of one.

    Attributes:
        total: The envs in the batch.
        size: The envs that are watched. Each has a *row* in the masks and arrays of the core.
        indices: The flat index in the batch of each row.
    """

    def __init__(self, shape: tuple[int, ...], env_indices: tuple[int, ...] | None) -> None:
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
        self.nobody = np.zeros(self.size, bool)
        picks = env_indices is not None and bool(shape)
        self._coordinates = np.unravel_index(self.indices, shape) if picks else None
        self._on_device: dict[torch.device, tuple[Tensor, ...]] = {}

    def pick(self, values: Tensor) -> Tensor:
        """``(*shape, ...)`` to ``(size, ...)``, touching only the watched rows."""
        if not self.shape:
            return values.unsqueeze(0)
        if self._coordinates is None:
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

    def rows(self, values: Tensor) -> Array:
        """Like `pick`, but in NumPy if the values are on the host, which is much quicker."""
        array = as_numbers(values)
        if type(array) is not np.ndarray:
            return self.pick(array)
        if not self.shape:
            return array[None]
        if self._coordinates is not None:
            return array[self._coordinates]
        return array.reshape(self.total, *array.shape[len(self.shape) :])

    def table(self, values: Tensor) -> Array:
        """``(size, values for each env)``, as `rows` gives them."""
        return self.rows(values).reshape(self.size, -1)
