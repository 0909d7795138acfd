"""Tensors as the bytes that a `Layout` describes, and back."""

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.layout import Column
from torchrl_video.episode_files.pictures import as_pictures
from torchrl_video.media.pixels import Pixels
from torchrl_video.runs.tensors import plain_dtype

_NAMES = {d: str(d).removeprefix("torch.") for d in vars(torch).values() if type(d) is torch.dtype}


def column_of(key: Key, values: Tensor) -> Column:
    """For ``(N, ...)`` values."""
    return Column(key, _NAMES[values.dtype], tuple(values.shape[1:]))


def dtype_of(column: Column) -> torch.dtype:
    if (dtype := plain_dtype(column.dtype)) is None:
        raise TypeError(f"{column.dtype!r} is not a dtype")
    return dtype


def to_pictures(values: Tensor) -> Tensor | None:
    """``(N, ...)`` on the host as ``(N, H, W, 3)`` for a person, if they are uint8 images."""
    pictures = as_pictures(values.numpy()) if values.dtype is torch.uint8 else None
    return None if pictures is None else torch.from_numpy(pictures)


def bytes_of(value: Tensor) -> Array:
    if host.is_on_host(value) and value.dtype is not torch.bfloat16:
        return value.numpy().ravel().view(np.uint8)
    flat = value.flatten()
    if flat.stride(0) != 1:
        flat = flat.new_empty(len(flat)).copy_(flat)
    return host.as_array(flat.view(torch.uint8))


def from_bytes(column: Column, content: Pixels) -> Tensor:
    """``(N, column.width)`` as ``(N, *column.shape)``, in the same memory if that has no gaps."""
    if not content.size:
        return torch.empty(len(content), *column.shape, dtype=dtype_of(column))
    flat = content.reshape(-1) if content.flags.owndata else content.flatten()
    return torch.from_numpy(flat).view(dtype_of(column)).view(len(content), *column.shape)
