"""Turns flat entries into a tensordict."""

from typing import Any

from tensordict import NonTensorData, NonTensorStack, TensorDict

from torchrl_video.episodes.entries import Entries, PerMember


def to_tensordict(entries: Entries, length: int, batch: tuple[int, ...] = ()) -> TensorDict:
    """``entries`` has a row for each env of ``batch`` at each of ``length`` steps."""
    td = TensorDict(batch_size=[length, *batch])
    for key, shape in sorted(entries.groups.items()):
        td[key] = TensorDict(batch_size=[length, *batch, *shape])
    for key, values in entries.tensors.items():
        td[key] = values.reshape(length, *batch, *values.shape[1:])
    for key, items in entries.objects.items():
        td[key] = _stack(items, (length, *batch), entries.groups.get(key[:-1], ()))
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
