"""A tensordict as the `Values` of the watched envs."""

import math
import threading
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDictBase, is_leaf_nontensor
from torch import Tensor

from torchrl_video.adapters.torchrl.render import is_scene
from torchrl_video.compat import get_entry
from torchrl_video.core.envs import EnvSelection, Mask
from torchrl_video.core.step import Images, Values
from torchrl_video.episodes.entries import Entries, Key, PerMember, as_key, quoted
from torchrl_video.frames.host import as_array, as_numbers
from torchrl_video.frames.rgb import as_tensor

Render = Callable[[TensorDictBase], Tensor | None]

_MASKS = ("_step", "_reset")


class TensorDictValues(Values):
    __slots__ = ("_envs", "td")

    def __init__(self, td: TensorDictBase, envs: EnvSelection) -> None:
        self.td = td
        self._envs = envs

    def get(self, key: Key) -> Any:
        value = get_entry(self.td, key)
        return self._envs.pick(value.detach()) if isinstance(value, Tensor) else value

    def all_keys(self) -> list[Key]:
        keys = map(as_key, self.td.keys(True, True, is_leaf=is_leaf_nontensor))
        return [key for key in keys if self._shows(key)]

    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        entries, envs = Entries(), self._envs
        for name, value in self.td.items(True, is_leaf=is_leaf_nontensor):
            key = as_key(name)
            if not is_leaf_nontensor(type(value)):
                if value.ndim > len(envs.shape):
                    entries.groups[key] = tuple(value.batch_size[len(envs.shape) :])
            elif self._shows(key) and wanted(key):
                if isinstance(value, Tensor):
                    entries.tensors[key] = _copy(envs.pick(value.detach()))
                else:
                    entries.objects[key] = _objects(value, envs)
        return entries.select(entries.__contains__) if entries.groups else entries

    def images(self, key: Key) -> Images | None:
        value = get_entry(self.td, key)
        if isinstance(value, Tensor):
            return Images(self._envs.rows(value))
        if isinstance(value, NonTensorStack):
            return Images(self._envs.rows(as_tensor(value.tolist(), quoted(key))))
        if isinstance(value, NonTensorData):
            return self._scene_or_rows(as_tensor(value.data, quoted(key)))
        raise KeyError(
            f"There is no image under {quoted(key)}. The keys are: "
            f"{', '.join(sorted(map(quoted, self.all_keys())))}. Name one in in_keys, build the "
            "env with from_pixels=True, or put a PixelRenderTransform before the recorder, in the "
            "same env."
        )

    def _shows(self, key: Key) -> bool:
        return key[-1] not in _MASKS

    def _scene_or_rows(self, images: Tensor) -> Images:
        if is_scene(images.shape, torch.Size(self._envs.shape)):
            return Images(as_numbers(images)[None], is_scene=True)
        return Images(self._envs.rows(images))


class InputValues(TensorDictValues):
    """A step's input, whose entries leave out what the transforms after the recorder wrote."""

    __slots__ = ("_hidden",)

    def __init__(self, td: TensorDictBase, envs: EnvSelection, hidden: Container[Key]) -> None:
        self.td, self._envs, self._hidden = td, envs, hidden

    def _shows(self, key: Key) -> bool:
        return key[0] != "next" and key not in self._hidden and super()._shows(key)


class RenderedValues(TensorDictValues):
    """Has images that are rendered on demand."""

    __slots__ = ("_rendered", "_renderers", "_thread")

    def __init__(
        self, td: TensorDictBase, envs: EnvSelection, renderers: Mapping[Key, Render]
    ) -> None:
        super().__init__(td, envs)
        self._renderers = renderers
        self._rendered: dict[Key, Images] = {}
        self._thread = threading.get_ident()

    def images(self, key: Key) -> Images | None:
        return self._rendered.get(key) if key in self._renderers else super().images(key)

    def render(self) -> None:
        # A graphics context belongs to the thread that steps the env.
        for key, render in self._renderers.items() if self._thread == threading.get_ident() else ():
            if key not in self._rendered and (images := render(self.td)) is not None:
                # Two cameras may draw into the same memory.
                is_shared = len(self._renderers) > 1
                self._rendered[key] = self._scene_or_rows(_copy(images) if is_shared else images)


class BlankedValues(TensorDictValues):
    """Does as TorchRL does with observations that already belong to the next episode."""

    __slots__ = ("_keys", "_rows")

    def __init__(
        self, td: TensorDictBase, envs: EnvSelection, keys: Container[Key], rows: Mask
    ) -> None:
        super().__init__(td, envs)
        self._keys, self._rows = keys, rows

    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        entries = super().entries(wanted)
        for key, value in entries.tensors.items():
            if key in self._keys:
                value[torch.tensor(self._rows)] = math.nan if value.is_floating_point() else 0
        return entries


def _copy(values: Tensor) -> Tensor:
    array = as_array(values)
    return values.clone() if array is values else torch.from_numpy(array.copy())


def _objects(value: Any, envs: EnvSelection) -> list[Any]:
    items = [value]
    for _ in envs.shape:
        if all(isinstance(item, NonTensorData) for item in items):
            break
        items = [member for item in items for member in item.unbind(0)]
    each = envs.total // len(items)
    return [_object(items[index // each]) for index in envs.indices]


def _object(value: Any) -> Any:
    return (
        value.data if isinstance(value, NonTensorData) else PerMember(map(_object, value.unbind(0)))
    )
