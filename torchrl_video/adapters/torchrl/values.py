"""A tensordict as the `Values` of the watched envs."""

import math
import threading
from collections.abc import Callable, Container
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
from torchrl_video.adapters.torchrl.renderers import Renderers, render_all, render_each
from torchrl_video.arrays.entries import Entries, PerMember
from torchrl_video.arrays.host import Array, as_numbers, upload
from torchrl_video.arrays.keys import Key, as_key, member_key, quoted, without_member
from torchrl_video.arrays.masks import Mask
from torchrl_video.compat.tensors import OWN_DICT
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.readings import Reading
from torchrl_video.core.values import Values
from torchrl_video.frames.rgb import as_tensor

_MASKS = ("_step", "_reset")


class TensorDictValues(Values):
    """``hidden`` is given for a step's input: it is what transforms after the recorder wrote."""

    __slots__ = ("_hidden", "envs", "names", "own", "td")

    def __init__(
        self, td: TensorDictBase, envs: EnvSelection, hidden: Container[Key] | None = None
    ) -> None:
        own = self.own = getattr(td, OWN_DICT, td)
        self.td, self.envs, self._hidden = td, envs, hidden
        self.names = own.keys() if type(own) is dict else None

    def tensor(self, key: Key) -> Tensor | None:
        """That of the whole batch."""
        try:
            value = self.own.get(key[0], None) if len(key) == 1 else self.td.get(key, None)
        except RuntimeError:  # Its agents differ in shape.
            shape = self.envs.shape
            found = (v for k, v in flat_items(self.td, (), len(shape)) if without_member(k) == key)
            return torch.cat([part.reshape(*shape, -1) for part in found], -1)
        return value if isinstance(value, Tensor) else None

    def reading(self, key: Key) -> Reading | None:
        value = self.own.get(key[0], None) if len(key) == 1 else self.td.get(key, None)
        if value is None:
            return None
        if isinstance(value, Tensor):
            return Reading(self.envs.rows(value))
        if isinstance(value, NonTensorData | NonTensorStack):
            return Reading.of_items(list(map(_same_for_all, _objects(value, self.envs))))
        return Reading.of_items([value] * self.envs.size)

    def all_keys(self) -> list[Key]:
        keys = map(as_key, self.td.keys(True, True, is_leaf=is_leaf_nontensor))
        return [key for key in keys if self.shows(key)]

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        entries, envs, hidden = Entries(), self.envs, self._hidden
        for key, value in flat_items(self.td, (), len(envs.shape)):
            is_tensor = isinstance(value, Tensor)
            if not (is_tensor or is_leaf_nontensor(type(value))):
                if value.ndim > len(envs.shape):
                    entries.groups[key] = tuple(value.batch_size[len(envs.shape) :])
            elif key[-1] in _MASKS or (hidden is not None and (key[0] == "next" or key in hidden)):
                continue
            elif wanted(key) and is_tensor:
                entries.tensors[key] = (
                    envs.copy_rows(value) if copies else envs.pick(value.detach())
                )
            elif wanted(key):
                entries.objects[key] = _objects(value, envs)
        return entries.select(entries.__contains__) if entries.groups else entries

    def images(self, key: Key) -> Array:
        value = self.own.get(key[0], None) if len(key) == 1 else self.td.get(key, None)
        if isinstance(value, Tensor):
            return self.envs.rows(value)
        if isinstance(value, NonTensorStack):
            return self.envs.rows(as_tensor(value.tolist(), quoted(key)))
        if isinstance(value, NonTensorData):
            return self._scene_or_rows(as_tensor(value.data, quoted(key)))
        raise KeyError(
            f"There is no image under {quoted(key)}. The keys are: "
            f"{', '.join(sorted(map(quoted, self.all_keys())))}. Name one in in_keys, build the "
            "env with from_pixels=True, or put a PixelRenderTransform before the recorder, in the "
            "same env."
        )

    def shows(self, key: Key) -> bool:
        is_hidden = self._hidden is not None and (key[0] == "next" or key in self._hidden)
        return not (is_hidden or key[-1] in _MASKS)

    def _scene_or_rows(self, images: Tensor) -> Array:
        is_one = is_scene(images.shape, torch.Size(self.envs.shape))
        return as_numbers(images)[None] if is_one else self.envs.rows(images)


class RenderedValues(TensorDictValues):
    """Has images that are rendered on demand, where it can be only for the envs that are wanted."""

    __slots__ = ("_each", "_rendered", "_renderers", "_thread", "present")

    def __init__(self, td: TensorDictBase, envs: EnvSelection, renderers: Renderers) -> None:
        super().__init__(td, envs)
        self._renderers = renderers
        self._rendered: dict[Key, Array] = {}
        self._each: dict[Key, dict[int, Tensor]] = {}
        self._thread = threading.get_ident()
        self.present = None

    def images(self, key: Key) -> Array:
        is_lazy = key in self._renderers.on_demand
        return self._rendered.get(key) if is_lazy else super().images(key)

    def render(self, rows: Mask) -> None:
        # A graphics context belongs to the thread that steps the env.
        if self._thread != threading.get_ident() or (env := self._renderers.env()) is None:
            return
        if self._rendered and (self.present is None or self.present[rows].all()):
            return
        renderers, redirected = self._renderers.on_demand, self._renderers.redirected
        singly = [
            key for key, t in renderers.items() if key in redirected or t._renders_singly(env)
        ]
        if not self._renderers.are_all_lazy or len(singly) < len(renderers):
            rows = self.envs.everyone  # All cameras must have the same rows.
        elif self.present is not None:
            rows = rows | self.present
        self._rendered = {
            key: self._rows_of(key, env, rows)
            if key in singly
            else self._scene_or_rows(render_all(renderer, env, self.td))
            for key, renderer in renderers.items()
        }
        self.present = None if rows.all() else rows.copy()

    def _rows_of(self, key: Key, env: Any, rows: Mask) -> Array:
        indices = [self.envs.indices[row] for row in rows.nonzero()[0].tolist()]
        each = self._each.setdefault(key, {})
        missing = [index for index in indices if index not in each]
        each.update(render_each(self._renderers.on_demand[key], env, self.td, missing))
        return as_numbers(as_tensor([each[index] for index in indices], quoted(key)))


class BlankedValues(TensorDictValues):
    """Does as TorchRL does with observations that already belong to the next episode."""

    __slots__ = ("_keys", "_rows")

    def __init__(
        self, td: TensorDictBase, envs: EnvSelection, keys: Container[Key], rows: Mask
    ) -> None:
        super().__init__(td, envs)
        self._keys, self._rows = keys, rows

    def entries(self, wanted: Callable[[Key], bool], copies: bool = True) -> Entries:
        entries = super().entries(wanted, copies)
        for key, value in entries.tensors.items():
            if key in self._keys:
                rows = upload(self._rows, value.device).view(-1, *[1] * (value.ndim - 1))
                blank = math.nan if value.is_floating_point() else False
                entries.tensors[key] = value.where(~rows, blank)
        return entries


def flat_items(td: TensorDictBase, prefix: Key, env_dims: int) -> list[tuple[Key, Any]]:
    """The nested tensordicts and the leaves. What differs in shape between agents comes apart."""
    items: list[tuple[Key, Any]] = []
    if type(own := getattr(td, OWN_DICT, td)) is dict or not (
        isinstance(td, LazyStackedTensorDict) and td.ndim > env_dims
    ):
        for name, value in own.items():
            items.append((key := (*prefix, name), value))
            if not (isinstance(value, Tensor) or is_leaf_nontensor(type(value))):
                items += flat_items(value, key, env_dims)
        return items
    members = [dict(m.items(True, True, is_leaf=is_leaf_nontensor)) for m in td.unbind(env_dims)]
    for name in dict.fromkeys(name for member in members for name in member):
        key = (*prefix, *as_key(name))
        if len({member[name].shape if name in member else None for member in members}) == 1:
            items.append((key, td.get(name)))
        else:
            items += [(member_key(key, n), m[name]) for n, m in enumerate(members) if name in m]
    return items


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
