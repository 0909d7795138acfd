"""The envs that a recorder watches, and what it knows about them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array, as_array, as_numbers, upload
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import unless_empty
from torchrl_video.frames.origin import UNKNOWN, Bounds, Origin, names_depth
from torchrl_video.overlays.layout import OverlayField


class Scene(NamedTuple):
    """
    Attributes:
        parts: For each key that is read, the key under which ``draw`` gets it. A state that is one
            bare array has the empty key.
    """

    parts: Mapping[Key, Key]
    draw: Callable[[Any], Any]

    @classmethod
    def of(cls, keys: tuple[Key, ...], is_dict: bool, draw: Callable[[Any], Any]) -> "Scene":
        return cls({key: key if is_dict or len(keys) > 1 else () for key in keys}, draw)


@dataclass(frozen=True)
class EnvInfo:
    """Holds no reference to the env. The defaults describe data that comes from none.

    Attributes:
        count: The envs in the batch.
        is_in_a_batch: They are those of one worker of a batched env.
        resets_itself: The observation of a done step may be lost.
        loses_last: The env itself, and not only its renderer, shows nothing of a last step.
        hides_episodes: Its resets cannot be told from its steps.
        omits_frames: A step may have no image for some of the envs.
        on_demand_keys: The images that exist only once `Values.render` has been called.
        scene: For ``render_later``, what makes a state and what draws it.
        state_keys: Observations that the env also takes as input, so that a caller may set them.
        origins: What transforms have made of the images.
        bounds: The range of each image that has a declared one.
        trial_steps: The steps that the library may take only to probe the env.
        action_fields: How an overlay shows each action.
        description: What a stored episode says of its env.
    """

    in_env: bool = False
    is_batched: bool = False
    count: int = 1
    is_in_a_batch: bool = False
    resets_itself: bool = False
    loses_last: bool = False
    hides_episodes: bool = False
    omits_frames: bool = False
    on_demand_keys: tuple[Key, ...] = ()
    action_keys: tuple[Key, ...] = (("action",),)
    reward_keys: tuple[Key, ...] = (("reward",),)
    observation_keys: tuple[Key, ...] = ()
    scene: Scene | None = None
    state_keys: tuple[Key, ...] = ()
    origins: Mapping[Key, Origin] = field(default_factory=dict)
    bounds: Mapping[Key, Bounds] = field(default_factory=dict)
    action_fields: Mapping[Key, OverlayField] = field(default_factory=dict)
    description: Mapping[str, Any] = field(default_factory=dict)
    frame_rate: float | None = None
    worker: int | None = None
    trial_steps: int = 1

    @property
    def info_remedy(self) -> str:
        """Ends a message on a missing key. Only TorchRL's envs declare their observations."""
        if not self.observation_keys:
            return ""
        return (
            " TorchRL drops a Gymnasium env's info, unless you call "
            "env.set_info_dict_reader(default_info_dict_reader([key])) on the GymEnv. That "
            "reader takes NumPy values."
        )

    def origin(self, key: Key) -> Origin:
        origin = self.origins.get(key, UNKNOWN)
        return origin._replace(bounds=self.bounds.get(key), is_depth=names_depth(key))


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
            hint = "" if shape else " For a batch in a plain loop, pass num_envs."
            raise ValueError(
                f"env_indices has {max(env_indices)}, but the batch of shape {tuple(shape)} has "
                f"the envs 0 to {self.total - 1}.{hint}"
            )
        self.indices = range(self.total) if env_indices is None else env_indices
        self.size = len(self.indices)
        self.everyone = np.ones(self.size, bool)
        self.nobody = np.zeros(self.size, bool)
        self._coordinates: Any = None
        self._slice = slice(None)
        first = self.indices[0] if self.size else 0
        if len(shape) == 1 and env_indices == tuple(range(first, first + len(env_indices or ()))):
            self._slice = slice(first, first + self.size)  # A view costs less than a copy.
        elif env_indices is not None and shape:
            self._coordinates = np.unravel_index(self.indices, shape)
        # How NumPy picks them from (*shape, ...), and the one value of each from (*shape, 1).
        axes = self._coordinates or (self._slice,)
        if len(shape) > 1 and self._coordinates is None:
            axes = np.unravel_index(self.indices, shape)
        self._rows: Any = axes if shape else None
        self._column: Any = (*axes, 0) if shape else slice(None)
        self._column_shape = (*shape, 1)
        self._on_device: dict[torch.device, tuple[Tensor, ...]] = {}

    def pick(self, values: Tensor) -> Tensor:
        """``(*shape, ...)`` to ``(size, ...)``, touching only the watched rows."""
        if not self.shape:
            return values.unsqueeze(0)
        if self._coordinates is None:
            flat = values.flatten(0, len(self.shape) - 1)
            return flat if self.size == self.total else flat[self._slice]
        if host.is_on_host(values):
            return torch.as_tensor(as_array(values)[self._coordinates])
        index = self._on_device.get(values.device)
        if index is None:
            with torch.inference_mode(False):
                index = tuple(upload(axis, values.device) for axis in self._coordinates)
            self._on_device[values.device] = index
        return values[index]

    def rows(self, values: Tensor) -> Array:
        """Like `pick`, but in NumPy if the values are on the host, which is much quicker."""
        if host.is_on_host(values) and not (values.requires_grad or values.dtype is torch.bfloat16):
            return values.numpy()[self._rows]
        array = as_numbers(values)
        return array[self._rows] if type(array) is np.ndarray else self.pick(array)

    def copy_rows(self, values: Tensor) -> Tensor:
        """Like `pick`, in memory of its own and with the same dtype."""
        if host.is_on_host(values) and not (values.requires_grad or values.dtype is torch.bfloat16):
            return torch.from_numpy(values.numpy()[self._rows].copy())
        return self.pick(values.detach()).clone()

    def table(self, values: Tensor) -> Array:
        """``(size, values for each env)``, as `rows` gives them."""
        return self.rows(values).reshape(self.size, -1)

    def flags(self, values: Tensor, every: bool) -> Array:
        """The watched envs that have all or any of their values set, or ``None`` for no env."""
        is_column = values.shape == self._column_shape and values.dtype is torch.bool
        if is_column and host.is_on_host(values):
            rows = values.numpy()[self._column]
            return rows if 1 in rows.tobytes() else None
        table = self.table(values)
        table = table if values.dtype is torch.bool else table != 0
        return unless_empty(table[:, 0] if is_column else table.all(1) if every else table.any(1))

    def sums(self, values: Tensor) -> Array:
        """Of each watched env's values."""
        is_column = values.shape == self._column_shape
        is_plain = values.dtype is torch.float32 and not values.requires_grad
        if is_column and is_plain and host.is_on_host(values):
            return values.numpy()[self._column]
        return self.table(values)[:, 0] if is_column else self.table(values).sum(1)
