"""Turns flat entries into a tensordict."""

from typing import Any

from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
)

from torchrl_video.arrays.entries import Entries, PerMember
from torchrl_video.arrays.keys import Key, is_member, member_number


def to_tensordict(
    entries: Entries, length: int, batch: tuple[int, ...] = (), device: str | None = None
) -> TensorDict:
    """``entries`` has a row for each env of ``batch`` at each of ``length`` steps."""
    td = TensorDict(batch_size=[length, *batch], device=device)
    for key, shape in sorted(entries.groups.items()):
        td[key] = TensorDict(batch_size=[length, *batch, *shape])
    apart: dict[Key, Any] = {}
    for key, values in entries.tensors.items():
        (apart if is_member(key) else td)[key] = values.reshape(length, *batch, *values.shape[1:])
    for key, items in entries.objects.items():
        group = entries.groups.get(key[:-1], ())
        (apart if is_member(key) else td)[key] = _stack(items, (length, *batch), group)
    members: dict[Key, tuple[TensorDictBase, ...]] = {}
    for key, value in apart.items():
        name = max((name for name in entries.groups if key[: len(name)] == name), key=len)
        if name not in members:
            members[name] = td[name].unbind(td.ndim)
        members[name][member_number(key)][key[len(name) : -1]] = value
    for name, each in members.items():
        td[name] = LazyStackedTensorDict(*each, stack_dim=td.ndim)
    return td


def _stack(items: list[Any], shape: tuple[int, ...], group: tuple[int, ...]) -> Any:
    if not items:
        return NonTensorData(None, batch_size=[*shape, *group])
    size = len(items) // shape[0]
    parts = (items[start : start + size] for start in range(0, len(items), size))
    return NonTensorStack(*(_wrap(part, shape[1:], group) for part in parts))


def _wrap(items: list[Any], shape: tuple[int, ...], group: tuple[int, ...]) -> Any:
    first = items[0]
    if isinstance(first, PerMember) and not shape:
        return _stack(first, group[:1], group[1:])
    if isinstance(first, PerMember) or any(item is not first for item in items):
        return _stack(items, shape, group)
    return NonTensorData(first, batch_size=[*shape, *group])
