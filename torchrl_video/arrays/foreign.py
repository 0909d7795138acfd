"""Tensors from the arrays of other libraries, such as JAX."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from torchrl_video.compat.modules import is_a
from torchrl_video.system.busy import is_interrupt

# JAX reuses the memory of an array that is let go, though torch's stream has yet to read it.
_borrowed: deque[tuple[torch.cuda.Event, Tensor]] = deque()


def borrow(array: Any, what: str) -> Any:
    """A tensor on the array's device, or else a NumPy array."""
    try:
        tensor = from_dlpack(array)
    except (AssertionError, AttributeError, BufferError, RuntimeError, TypeError, ValueError) as e:
        if is_interrupt(e):
            raise
        return _fetch(array, what)
    return _copy_in_time(tensor) if tensor.is_cuda else tensor


def _fetch(array: Any, what: str) -> Any:
    """For one that is sharded, or on a device that this torch lacks."""
    if is_a(array, "jax.core.Tracer"):
        raise TypeError(
            f"{what} is traced by jit, vmap or scan, so it has no values yet. Return the steps "
            "from the scan and give them to extend, or call step in a callback, as in "
            "jax.experimental.io_callback(recorder.step, None, frames, reward, done, ordered=True)."
        ) from None
    values = np.asarray(array)
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def _copy_in_time(tensor: Tensor) -> Tensor:
    copy, event = tensor.clone(), torch.cuda.Event()
    event.record(torch.cuda.current_stream(tensor.device))
    _borrowed.append((event, tensor))
    for _ in range(len(_borrowed)):
        try:
            held = _borrowed.popleft()
        except IndexError:  # Another thread has been quicker.
            break
        if not held[0].query():
            _borrowed.append(held)
    return copy
