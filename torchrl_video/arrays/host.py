"""Tells tensors in the host's memory from those on an accelerator."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # A NumPy array on the host, where that is faster; else a tensor.

# CUDA can neither scatter the first kind nor choose between two.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


is_on_host: Callable[[Tensor], bool] = attrgetter("is_cpu")


def as_array(values: Tensor) -> Array:
    """A NumPy view where there is one, else the tensor.

    To copy a frame, torch would wake its thread pool, which then spins on the encoder's core.
    """
    return values.numpy() if is_on_host(values) and values.dtype != torch.bfloat16 else values


def copy(values: Any) -> Any:
    """Of a tensor or an array. Anything else is returned as it is."""
    if not isinstance(values, Tensor):
        return values.copy() if isinstance(values, np.ndarray) else values
    array = as_array(values)
    return values.clone() if array is values else torch.from_numpy(array.copy())


def upload(values: Array, device: torch.device) -> Tensor:
    """A tensor on ``device``. The copy from the host waits for nothing that runs there."""
    if isinstance(values, Tensor) and values.device == device:
        return values
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    # torch keeps pinned memory from reuse until its copy is done.
    is_async = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if is_async else tensor).to(device, non_blocking=is_async)


def common_dtype(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    """NumPy's choice, since torch would put an int64 and a float16 into a float16."""
    names = (str(d).removeprefix("torch.").replace("bfloat16", "float32") for d in (first, second))
    return first if first is second else getattr(torch, np.promote_types(*names).name)


def take(values: Array, rows: Any) -> Array:
    """``values[rows]`` for a list or a mask on the host, with which torch would wait."""
    if not isinstance(values, Tensor):
        return values[rows]
    return values.index_select(0, upload(_indices(rows), values.device))


def put(target: Array, rows: Any, values: Array) -> None:
    """``target[rows] = values``, likewise."""
    if isinstance(target, Tensor):
        values = upload(values, target.device).to(target)
        kind = _SIGNED.get(target.dtype, target.dtype)
        target.view(kind)[upload(_indices(rows), target.device)] = values.view(kind)
    else:
        target[rows] = values.cpu().numpy() if isinstance(values, Tensor) else values


def where(rows: Array, chosen: Tensor, others: Tensor, may_overwrite: bool = False) -> Tensor:
    """The rows of ``chosen`` that are in a mask, and those of ``others`` elsewhere.

    The result has the dtype and device of ``chosen``.
    """
    if (others.dtype, others.device) != (chosen.dtype, chosen.device):
        others = others.to(chosen)
    if type(rows) is np.ndarray and isinstance(source := as_array(chosen), np.ndarray):
        merged = others.numpy() if may_overwrite else others.numpy().copy()
        merged[rows] = source[rows]  # Many times quicker for images.
        return others if may_overwrite else torch.from_numpy(merged)
    mask = upload(rows, chosen.device).view(-1, *[1] * (chosen.ndim - 1))
    if kind := _SIGNED.get(chosen.dtype):
        return chosen.view(kind).where(mask, others.view(kind)).view(chosen.dtype)
    return chosen.where(mask, others)


def _indices(rows: Any) -> Array:
    array = np.asarray(rows)
    return array.nonzero()[0] if array.dtype == bool else array.astype(np.int64)


def as_numbers(values: Tensor) -> Array:
    """Like `as_array`, for values that NumPy must be able to hold once they are on the host."""
    if is_on_host(values):
        try:
            return values.numpy()
        except (RuntimeError, TypeError):  # It needs a gradient, or is bfloat16.
            pass
    values = values.detach().float() if values.dtype is torch.bfloat16 else values.detach()
    return values.numpy() if is_on_host(values) else values
