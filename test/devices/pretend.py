"""A pretend CUDA with real values: tensors stay on the host, and their storages name a device.

As on a GPU, mixed devices raise, and so does reading one as NumPy. All that would make the host
wait is reported. A copy to pinned memory holds garbage until its event has passed, which takes
until the next `PretendCuda.catch_up`. It knows of no second stream, and holds for one thread.
"""

import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")

_GARBAGE = 0xAB
_READS = {"item", "tolist", "nonzero", "equal", "unique", "unique_consecutive", "masked_select"}
_READS |= {"__bool__", "__int__", "__float__", "__index__"}
_NEED_NO_VALUES = {
    *("size", "dim", "ndimension", "numel", "stride", "element_size", "data_ptr", "device"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_shared", "is_inference"),
    *("untyped_storage", "__len__", "__hash__", "__repr__", "__format__"),
}
_FEW_KERNELS = (torch.uint16, torch.uint32, torch.uint64)


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "pretend_device", HOST)


def sent(tensor, device):
    """An upload that does not wait, for an env that runs inside the package's code."""
    return tensor.pin_memory().to(device, non_blocking=True)


def _placed(result, device):
    for tensor in _tensors_in(result) if device != HOST else ():
        if device.type == "mps" and tensor.dtype is torch.float64:
            raise TypeError("MPS has no float64")
        tensor.untyped_storage().pretend_device = device
    return result


def _pinned(tensor):
    tensor.untyped_storage().is_pretend_pinned = True
    return tensor


def _tensors_in(nested):
    if isinstance(nested, dict | list | tuple):
        items = nested.values() if isinstance(nested, dict) else nested
        return [tensor for item in items for tensor in _tensors_in(item)]
    return [nested] if isinstance(nested, Tensor) else []


def _named(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


class PretendCuda(TorchFunctionMode):
    """``on_wait`` is called with what the host has had to wait for."""

    def __init__(self, on_wait):
        super().__init__()
        self.on_wait, self.time, self.copies = on_wait, 0, []
        self.is_capturing = self.is_dead = False
        self.events = weakref.WeakSet()

    def catch_up(self):
        """The device finishes all that it has been given."""
        self.time += 1

    def doom(self):
        """A kernel is queued that will fail its assertion. Nothing after it is done."""
        self._spared = list(self.events)

    def die(self):
        for event in self._spared:
            event.arrive()
        self.is_dead = True

    def check_alive(self):
        if self.is_dead:
            raise RuntimeError("CUDA error: device-side assert triggered")

    @contextmanager
    def installed(self):
        stream = _Stream(self)
        functions = {
            "current_stream": lambda device=None: stream,
            "current_device": lambda: 0,
            "is_initialized": lambda: True,
            "synchronize": lambda device=None: (self.on_wait("synchronize"), self.catch_up()),
            "is_current_stream_capturing": lambda: self.is_capturing,
            "_lazy_init": lambda: None,
        }
        with mock.patch.multiple(torch.cuda, **functions), self:
            yield self

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in _NEED_NO_VALUES:
            return function(*arguments, **options)
        if self.is_dead and any(device_of(t) != HOST for t in _tensors_in((arguments, options))):
            self.check_alive()
        if (method := getattr(self, f"_on_{name.strip('_')}", None)) is not None:
            return method(function, *arguments, **options)
        if options.get("device") is not None or options.get("pin_memory"):
            return self._make(function, *arguments, **options)
        return self._compute(function, name, arguments, options)

    def _attribute(self, getter, tensor):
        name, device = getter.__self__.__name__, device_of(tensor)
        own = {"device": device, "is_cuda": device.type == "cuda", "is_cpu": device == HOST}
        return own[name] if name in own else getter(tensor)

    def _compute(self, function, name, arguments, options):
        tensors = _tensors_in((arguments, options))
        if name.endswith("_as"):  # Only the shape of the other one counts.
            tensors = tensors[:1]
        if not (devices := set(map(device_of, tensors)) - {HOST}):
            return function(*arguments, **options)
        if len(devices) > 1 or any(device_of(t) == HOST and t.ndim for t in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in ("numpy", "__array__") or any(isinstance(a, np.ndarray) for a in arguments):
            raise TypeError(f"can't convert cuda device type tensor to numpy, in {name}")
        if name == "where" and any(tensor.dtype in _FEW_KERNELS for tensor in tensors):
            raise NotImplementedError("where is not implemented for unsigned types")
        if name in _READS:
            self.on_wait(name)
        return _placed(function(*arguments, **options), devices.pop())

    def _make(self, function, *arguments, device=HOST, pin_memory=False, **options):
        device = _named(device)
        made = function(*arguments, device=HOST, **options)
        if function in (torch.tensor, torch.as_tensor, torch.asarray):
            source = device_of(arguments[0]) if isinstance(arguments[0], Tensor) else HOST
            if source != device:
                made = made.clone()
                self._cross(source, device, is_async=False)
        return _pinned(made) if pin_memory else _placed(made, device)

    def _cross(self, source, target, is_async):
        if (source == HOST) != (target == HOST) and not is_async:
            self.on_wait(f"a copy to {target.type}")

    def _on_pin_memory(self, _, tensor):
        if device_of(tensor) != HOST:
            raise RuntimeError("cannot pin a CUDA tensor")
        return _pinned(tensor.clone())

    def _on_cpu(self, _, tensor):
        return self._on_to(_, tensor, HOST)

    def _on_cuda(self, _, tensor, device="cuda"):
        return self._on_to(_, tensor, device)

    def _on_to(self, _, tensor, *arguments, copy=False, **options):
        device, dtype, is_async, _ = torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor):
            device = device_of(arguments[0])
        source = device_of(tensor)
        target = source if device is None else _named(device)
        self._cross(source, target, is_async)
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy or source != target), target)

    def _on_copy(self, copy, target, source, non_blocking=False):
        is_pinned = hasattr(target.untyped_storage(), "is_pretend_pinned")
        if device_of(source) != HOST and is_pinned and non_blocking:
            self.copies.append((target, source.clone()))
            return target.fill_(_GARBAGE)
        if target.numel():
            is_async = non_blocking and device_of(target) != HOST
            self._cross(device_of(source), device_of(target), is_async)
        return copy(target, source)

    def _on_getitem(self, get, tensor, index):
        self._check_index(tensor, index)
        return _placed(get(tensor, index), device_of(tensor))

    def _on_setitem(self, put, tensor, index, values):
        device, is_scattered = device_of(tensor), self._check_index(tensor, index)
        if is_scattered and device != HOST and tensor.dtype in _FEW_KERNELS:
            raise NotImplementedError(f"index_put is not implemented for {tensor.dtype}")
        if isinstance(values, Tensor) and values.ndim and device_of(values) != device:
            if is_scattered:
                raise RuntimeError("Expected all tensors to be on the same device, in index_put")
            self._cross(device_of(values), device, is_async=False)
        put(tensor, index, values)

    def _check_index(self, tensor, index):
        """Returns whether it lists places, as opposed to slicing."""
        device, parts = device_of(tensor), index if isinstance(index, tuple) else (index,)
        lists = [p for p in parts if isinstance(p, list | np.ndarray) or getattr(p, "ndim", 0)]
        for part in lists:
            own = device_of(part) if isinstance(part, Tensor) else HOST
            if own not in (HOST, device):
                raise RuntimeError("indices should be on the host, or where the tensor is")
            if device != HOST and (own == HOST or part.dtype is torch.bool):
                self.on_wait(f"an index of {type(part).__name__}")
        return bool(lists)


class _Stream:
    def __init__(self, cuda):
        self._cuda = cuda

    def record_event(self):
        return _Event(self._cuda)


class _Event:
    def __init__(self, cuda):
        self._cuda, self._time = cuda, cuda.time
        self._copies, cuda.copies = cuda.copies, []
        cuda.events.add(self)

    def query(self):
        self._cuda.check_alive()
        if has_passed := self._cuda.time > self._time:
            self.arrive()
        return has_passed

    def synchronize(self):
        if not self.query():
            self._cuda.on_wait("an event")
            self.arrive()

    def arrive(self):
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            while self._copies:
                Tensor.copy_(*self._copies.pop())
