"""Tells tensors in the host's memory from those on an accelerator."""

from typing import Any

import torch
from torch import Tensor

Array = Any  # A NumPy array on the host, where that is faster; else a tensor.


def is_on_host(values: Tensor) -> bool:
    return values.is_cpu


def as_array(values: Tensor) -> Array:
    """A NumPy view where there is one, else the tensor.

    To copy a frame, torch would wake its thread pool, which then spins on the encoder's core.
    """
    return values.numpy() if is_on_host(values) and values.dtype != torch.bfloat16 else values


def as_numbers(values: Tensor) -> Array:
    """Like `as_array`, for values that NumPy must be able to hold once they are on the host."""
    if is_on_host(values):
        try:
            return values.numpy()
        except (RuntimeError, TypeError):  # It needs a gradient, or is bfloat16.
            pass
    values = values.detach().float() if values.dtype is torch.bfloat16 else values.detach()
    return values.numpy() if is_on_host(values) else values
