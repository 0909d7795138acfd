"""The three events into which an adapter turns its library's habits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrl_video.core.envs import EnvSelection, Mask
from torchrl_video.episodes.entries import Entries, Key
from torchrl_video.frames.host import Array

_HOST_TYPES = {np.ndarray, list, type(None)}


@dataclass(slots=True)
class Images:
    """``rows`` has an image for each watched env, or else a scene: one image of them all."""

    rows: Array
    is_scene: bool = False


class Values(ABC):
    """What the watched envs were given or gave back. Nothing is read until a sink asks for it.

    Tensors have a row for each watched env. The env may write into them again, so only
    `entries` gives what can be kept.
    """

    __slots__ = ()

    @abstractmethod
    def get(self, key: Key) -> Any:
        """A tensor, whatever else is stored under the key, or ``None``."""

    @abstractmethod
    def all_keys(self) -> list[Key]: ...

    @abstractmethod
    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        """Copies of the wanted entries."""

    @abstractmethod
    def images(self, key: Key) -> Images | None:
        """Gives ``None`` for images that wait for `render`, and raises KeyError for no images."""

    def render(self) -> None:
        """Make the images that are made on demand, if that can be done from this thread."""


class Signals(NamedTuple):
    """A value for each watched env, in NumPy arrays or in tensors on an accelerator.

    Attributes:
        reward: That of one env on the host may be a list.
        moved: The envs that took the step. The others stood still.
    """

    moved: Array
    done: Array
    terminated: Array
    reward: Array = None

    def on_host(self) -> "Signals":
        """Read them from their device, all at once."""
        if _HOST_TYPES.issuperset(map(type, self)):
            return self
        tensors = {place: part for place, part in enumerate(self) if isinstance(part, Tensor)}
        device = next(iter(tensors.values())).device
        dtype = torch.float32 if device.type == "mps" else torch.float64
        table = torch.stack([part.to(device, dtype) for part in tensors.values()]).cpu().numpy()
        read = dict(zip(tensors, table, strict=True))
        *flags, reward = (read.get(place, part) for place, part in enumerate(self))
        moved, done, terminated = (flag.astype(bool) for flag in flags)
        return Signals(moved, done, terminated, reward)


@dataclass(slots=True)
class Reset:
    """New episodes begin.

    Attributes:
        rows: The envs that are reset, which counts as a truncation of their episodes; or ``None``
            if all start afresh. Only an automatic reset's mask may be on an accelerator.
        first: The first observation, if it is known.
        is_automatic: The envs have reset themselves in a step.
        is_whole: The episodes really begin here, and not at some time before.
    """

    envs: EnvSelection
    rows: Array
    first: Values | None
    is_paused: bool = False
    is_automatic: bool = False
    is_whole: bool = True

    @property
    def mask(self) -> Array:
        return self.envs.everyone if self.rows is None else self.rows


@dataclass(slots=True)
class Step:
    """The envs have taken a step.

    Attributes:
        signals: Where the sink's `Tracking` asks for them. Without tracking they mean nothing.
        has_frame: The envs whose images in ``outputs`` are true ones, and no fillers.
        shows_next: An env that is done shows the first observation of its next episode.
    """

    envs: EnvSelection
    inputs: Values
    outputs: Values
    signals: Signals
    has_frame: Mask
    is_paused: bool = False
    shows_next: bool = False


@dataclass(slots=True)
class Truncation:
    """The last step's result once more, since something after the recorder may have ended it."""

    outputs: Values
    signals: Signals
    is_paused: bool = False
