"""The three events into which an adapter turns its library's habits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.readings import Readable, Reading, StepInfo
from torchrl_video.core.summary import Readings

_HOST_TYPES = {np.ndarray, list, type(None)}


@dataclass(slots=True)
class Images:
    """``rows`` has an image for each watched env, or else a scene: one image of them all.

    Attributes:
        present: The envs that have an image, if not all do.
    """

    rows: Array
    is_scene: bool = False
    present: Mask | None = None

    def of(self, envs: Any) -> Array:
        """The images of some envs that have one, by a mask or a list."""
        return host.take(
            self.rows, envs if self.present is None else self.present.cumsum()[envs] - 1
        )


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
    def reading(self, key: Key) -> Reading | None:
        """The same for a few numbers or a text, in the form that is quickest to use."""

    @abstractmethod
    def all_keys(self) -> list[Key]: ...

    @abstractmethod
    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        """Copies of the wanted entries."""

    @abstractmethod
    def images(self, key: Key) -> Images | None:
        """Gives ``None`` for images that wait for `render`, and raises KeyError for no images."""

    def render(self, rows: Mask) -> None:
        """Make at least these envs' images on demand, if that can be done from this thread."""


class Copies(Values):
    """Values that the env cannot overwrite."""

    __slots__ = ("_entries", "_images", "_keys", "_readings")

    def __init__(
        self,
        entries: Entries,
        images: Mapping[Key, Images | None] | None = None,
        keys: list[Key] | None = None,
        readings: Mapping[Key, Reading] | None = None,
    ) -> None:
        self._entries, self._images, self._keys = entries, images or {}, keys
        self._readings = readings or {}

    @property
    def size(self) -> int:
        arrays = (images.rows for images in self._images.values() if images is not None)
        return sum(array.nbytes for array in (*arrays, *self._entries.tensors.values()))

    def get(self, key: Key) -> Any:
        return self._entries.tensors.get(key, self._entries.objects.get(key))

    def reading(self, key: Key) -> Reading | None:
        return self._readings.get(key)

    def all_keys(self) -> list[Key]:
        return self._entries.all_keys() if self._keys is None else self._keys

    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        return self._entries.select(wanted)

    def images(self, key: Key) -> Images | None:
        return self._images.get(key)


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

    @property
    def is_on_host(self) -> bool:
        return _HOST_TYPES.issuperset(map(type, self))

    def on_host(self) -> "Signals":
        """Read them from their device, all at once."""
        if self.is_on_host:
            return self
        tensors = {place: part for place, part in enumerate(self) if isinstance(part, Tensor)}
        device = next(iter(tensors.values())).device
        dtype = host.widest_float(device)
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
            if all start afresh. It may be on an accelerator.
        first: The first observation, if it is known.
        is_automatic: The envs have reset themselves in a step.
        is_whole: The episodes really begin here, and not at some time before.
        truncates: Without it, the episodes in ``rows`` end unfinished, as with no mask.
        info: What the envs say of their new episodes, if that is known.
        readings: What the stream has read from that.
    """

    envs: EnvSelection
    rows: Array
    first: Values | None
    is_paused: bool = False
    is_automatic: bool = False
    is_whole: bool = True
    truncates: bool = True
    info: Readable | None = None
    readings: Readings = ()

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
        info: What the envs say of this step, if that is not in ``outputs``.
        lost: The envs whose observations in ``outputs`` are not those of this step.
        readings: What the stream has read for the episodes' summaries.
    """

    envs: EnvSelection
    inputs: Values
    outputs: Values
    signals: Signals
    has_frame: Array
    is_paused: bool = False
    shows_next: bool = False
    info: StepInfo | None = None
    lost: Array = None
    readings: Readings = ()


@dataclass(slots=True)
class Truncation:
    """The last step's result once more, since something after the recorder may have ended it."""

    outputs: Values
    signals: Signals
    is_paused: bool = False
