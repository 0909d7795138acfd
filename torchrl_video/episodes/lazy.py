"""A tensor whose values are read when it is first used."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video.compat.tensors import map_tensors, tensor_without_data
from torchrl_video.episodes.batches import Steps

_NEEDS_NO_VALUES = {
    *(Tensor.__len__, Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point),
    *(
        getattr(Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "layout", "is_nested", "requires_grad")
    ),
}


class LazyTensor(Tensor):
    """Indexing its rows reads only those. Every operation gives a plain tensor."""

    _read: Callable[[Steps], Tensor]

    @staticmethod
    def __new__(
        cls: type["LazyTensor"],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        read: Callable[[Steps], Tensor],
    ) -> "LazyTensor":
        tensor: LazyTensor = tensor_without_data(cls, shape, dtype)
        tensor._read = read
        return tensor

    @cached_property
    def _all(self) -> Tensor:
        return self._read(np.arange(len(self)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _NEEDS_NO_VALUES:
            return super().__torch_function__(func, types, args, kwargs)
        if func is Tensor.__getitem__ and (rows := _rows(*args)) is not None:
            values = args[0]._read(rows.reshape(-1))
            return values.reshape((*rows.shape, *values.shape[1:]))
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = map_tensors(cls, lambda tensor: tensor._all, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._all.__reduce_ex__(protocol)


def _rows(tensor: Tensor, index: Any) -> Steps | None:
    """The rows that an index asks for, if it asks for nothing else and they are still unread."""
    index = index[0] if isinstance(index, tuple) and len(index) == 1 else index
    is_simple = isinstance(index, int | slice) or (isinstance(index, Tensor) and index.ndim == 1)
    if not (is_simple and isinstance(tensor, LazyTensor)) or "_all" in vars(tensor):
        return None
    rows: Steps = torch.arange(len(tensor))[index].numpy()
    return rows if rows.size else None
