"""Picks the watched envs out of whatever a loop holds its data in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array, as_numbers
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.values import check_alike
from torchrl_video.frames.rgb import as_tensor


def is_per_env(batch: Any) -> bool:
    """Whether it has an item for each env, as opposed to one array or one dict of arrays."""
    return isinstance(batch, list | tuple) or (type(batch) is np.ndarray and batch.dtype == object)


def check_batch(batch: Any, envs: EnvSelection, what: str) -> None:
    shape = (len(batch),) if is_per_env(batch) else np.shape(batch)
    if tuple(shape[:1]) != envs.shape:
        raise ValueError(
            f"{what} has shape {tuple(shape)}, but num_envs is {envs.total}. Pass the whole batch, "
            "with the envs on the first dimension; env_indices chooses among them."
        )


def lookup(data: Any, key: Key) -> Any:
    """The value under a key in nested dicts, or in a dict for each env; else ``None``."""
    if is_per_env(data):
        found = [lookup(item, key) for item in data]
        if (example := next((item for item in found if item is not None), None)) is None:
            return None
        # As in Gymnasium's vector envs, one that lacks it has zeros.
        zeros: Any = torch.zeros_like if isinstance(example, Tensor) else np.zeros_like
        blank = "" if isinstance(example, str) else zeros(example)
        return [blank if item is None else item for item in found]
    for name in key:
        data = data.get(name) if isinstance(data, Mapping) else None
    return data


def select(data: Mapping[str, Any], keys: Sequence[Key]) -> dict[str, Any] | None:
    """Nested dicts of only these keys, if it has them all."""
    selected: dict[str, Any] = {}
    for key in keys:
        inner = selected
        for name in key[:-1]:
            inner = inner.setdefault(name, {})
        if (value := lookup(data, key)) is None:
            return None
        inner[key[-1]] = value
    return selected


def leaves(data: Any, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from leaves(value, (*prefix, str(name)))
    else:
        yield prefix, data


def take(batch: Any, indices: Sequence[int] | None, what: str) -> Array:
    """Some rows of a batch, or all: in NumPy on the host, else as a tensor on its device."""
    if is_per_env(batch):
        items = [batch[index] for index in indices] if indices is not None else batch
        items = [numbers(item, what) for item in items]
        if len(shapes := {tuple(item.shape) for item in items}) > 1:
            raise ValueError(f"{what} holds arrays of shapes {sorted(shapes)}. Make them alike.")
        if len(items) == 1:
            return items[0][None]
        if (device := next((i.device for i in items if isinstance(i, Tensor)), None)) is None:
            return np.stack(items)
        return torch.stack([host.upload(item, device) for item in items])
    array = numbers(batch, what)
    if indices is None or indices == range(len(array)):
        return array
    return host.take(array, list(indices))


def watched(batch: Any, envs: EnvSelection, what: str) -> Array:
    """A row for each watched env."""
    if not envs.shape:
        return numbers(batch, what)[None]
    check_batch(batch, envs, what)
    array = batch if is_per_env(batch) else numbers(batch, what)
    return envs.pick(array) if isinstance(array, Tensor) else take(array, envs.indices, what)


def joined(values: Any) -> Any:
    """As one array, if they are listed. Those on an accelerator stay there."""
    if not is_per_env(values):
        return values
    if devices := [each.device for each in values if isinstance(each, Tensor) and not each.is_cpu]:
        return torch.stack([host.upload(torch.as_tensor(each), devices[0]) for each in values])
    return np.asarray(values)


def whole_numbers(values: Any) -> Array:
    """As an array, if they are a row of integers; else ``None``."""
    values = joined(values)
    is_row = "int" in str(getattr(values, "dtype", "")) and values.ndim == 1
    return numbers(values, "mask") if is_row else None


def column(batch: Any, envs: EnvSelection, what: str) -> Array:
    """One number for each watched env."""
    rows = watched(joined(batch), envs, what)
    if rows.ndim > 1 and rows.shape[1:] != (1,) * (rows.ndim - 1):
        remedy = (
            "Reduce it, as by a sum over agents." if envs.shape else "For a batch, pass num_envs."
        )
        raise ValueError(
            f"{what} has shape {np.shape(batch)}, and must be one number for each env. {remedy}"
        )
    return rows.reshape(-1)


def fit_for_torch(rows: Array) -> Array:
    """torch takes no read-only memory and no negative strides, which a flipped render has."""
    is_fit = type(rows) is not np.ndarray or (rows.flags.writeable and min(rows.strides) >= 0)
    return rows if is_fit else rows.copy()


def interleave(
    first: Mapping[Key, Array], is_first: Mask, get_others: Callable[[], Mapping[Key, Array]]
) -> dict[Key, Array]:
    """New rows, from two sources. The second may overwrite the memory of the first."""
    merged: dict[Key, Array] = {}
    for key, rows in first.items():
        shape = (len(is_first), *rows.shape[1:])
        merged[key] = (
            rows.new_empty(shape) if isinstance(rows, Tensor) else np.empty(shape, rows.dtype)
        )
        host.put(merged[key], is_first, rows)
    for key, rows in get_others().items():
        check_alike(target := merged[key], rows)
        host.put(target, ~is_first, rows)
    return merged


def numbers(value: Any, what: str) -> Array:
    if type(value) is np.ndarray and value.dtype.kind in "buif":
        return value
    return as_numbers(as_tensor(value, what))
