"""A tensordict as the `Values` of the watched envs."""

import math
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDictBase,
    is_leaf_nontensor,
)
from torch import Tensor

from torchrl_video.adapters.torchrl.render import is_scene
from torchrl_video.arrays.entries import Entries, PerMember
from torchrl_video.arrays.host import as_numbers, copy, upload
from torchrl_video.arrays.keys import Key, as_key, member_key, quoted, without_member
from torchrl_video.arrays.masks import Mask
from torchrl_video.compat.tensors import get_entry
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.readings import Reading
from torchrl_video.core.step import Images, Values
from torchrl_video.frames.rgb import as_tensor

Render = Callable[[TensorDictBase], Tensor | None]

_MASKS = ("_step", "_reset")


class TensorDictValues(Values):
    __slots__ = ("_envs", "td")

    def __init__(self, td: TensorDictBase, envs: EnvSelection) -> None:
        self.td = td
        self._envs = envs

    def get(self, key: Key) -> Any:
        try:
            value = get_entry(self.td, key)
        except RuntimeError:  # Its agents differ in shape.
            parts = self.entries(lambda other: without_member(other) == key).tensors.values()
            return torch.cat([part.reshape(len(part), -1) for part in parts], 1)
        return self._envs.pick(value.detach()) if isinstance(value, Tensor) else value

    def reading(self, key: Key) -> Reading | None:
        if (value := get_entry(self.td, key)) is None:
            return None
        if isinstance(value, Tensor):
            return Reading(self._envs.rows(value))
        if isinstance(value, NonTensorData | NonTensorStack):
            return Reading.of_items(list(map(_same_for_all, _objects(value, self._envs))))
        return Reading.of_items([value] * self._envs.size)

    def all_keys(self) -> list[Key]:
        keys = map(as_key, self.td.keys(True, True, is_leaf=is_leaf_nontensor))
        return [key for key in keys if self._shows(key)]

    def entries(self, wanted: Callable[[Key], bool]) -> Entries:
        entries, envs = Entries(), self._envs
        for key, value in _items(self.td, (), len(envs.shape)):
            if not is_leaf_nontensor(type(value)):
                if value.ndim > len(envs.shape):
                    entries.groups[key] = tuple(value.batch_size[len(envs.shape) :])
            elif self._shows(key) and wanted(key):
                if isinstance(value, Tensor):
                    entries.tensors[key] = envs.copy_rows(value)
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

    def render(self, rows: Mask) -> None:
        # A graphics context belongs to the thread that steps the env.
        for key, render in self._renderers.items() if self._thread == threading.get_ident() else ():
            if key not in self._rendered and (images := render(self.td)) is not None:
                # Two cameras may draw into the same memory.
                is_shared = len(self._renderers) > 1
                self._rendered[key] = self._scene_or_rows(copy(images) if is_shared else images)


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
                rows = upload(self._rows, value.device).view(-1, *[1] * (value.ndim - 1))
                entries.tensors[key] = value.where(
                    ~rows, math.nan if value.is_floating_point() else False
                )
        return entries


def _items(td: TensorDictBase, prefix: Key, env_dims: int) -> Iterator[tuple[Key, Any]]:
    """The nested tensordicts and the leaves. What differs in shape between agents comes apart."""
    if not (isinstance(td, LazyStackedTensorDict) and td.ndim > env_dims):
        for name, value in td.items():
            yield (key := (*prefix, name)), value
            if not is_leaf_nontensor(type(value)):
                yield from _items(value, key, env_dims)
        return
    members = [dict(m.items(True, True, is_leaf=is_leaf_nontensor)) for m in td.unbind(env_dims)]
    for name in dict.fromkeys(name for member in members for name in member):
        key = (*prefix, *as_key(name))
        if len({member[name].shape if name in member else None for member in members}) == 1:
            yield key, td.get(name)
        else:
            yield from ((member_key(key, n), m[name]) for n, m in enumerate(members) if name in m)


def _objects(value: Any, envs: EnvSelection) -> list[Any]:
    items = [value]
    for _ in envs.shape:
        if all(isinstance(item, NonTensorData) for item in items):
            break
        items = [member for item in items for member in item.unbind(0)]
    each = envs.total // len(items)
    return [_object(items[index // each]) for index in envs.indices]


def _same_for_all(item: Any) -> Any:
    """A text that all agents of an env share."""
    return item[0] if isinstance(item, PerMember) and item.count(item[0]) == len(item) else item


def _object(value: Any) -> Any:
    return (
        value.data if isinstance(value, NonTensorData) else PerMember(map(_object, value.unbind(0)))
    )
