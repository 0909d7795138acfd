"""Runs models in the middle of training, without training noticing."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 256


@contextmanager
def eval_mode(*owners: Any) -> Iterator[None]:
    """No grad, the owners' modules in eval mode, and every global RNG put back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(not_training(*set(_modules_in(owners, _SEARCH_DEPTH))))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(_forked_rng())
        yield


@contextmanager
def not_training(*roots: nn.Module) -> Iterator[None]:
    """No grad, and these modules in eval mode."""
    modes = [(module, module.training) for root in roots for module in root.modules()]
    try:
        for root in roots:
            root.eval()
        with torch.no_grad():
            yield
    finally:
        _restore_modes(modes)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Random numbers from a seed, on the CPU and this device. Their RNGs are then put back."""
    with _forked_rng():
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def _restore_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    """A layer may override ``train``. Each parent comes before its children, which it also sets."""
    for module, was_training in modes:
        if module.training != was_training:
            module.train(was_training)
    for module, was_training in modes:  # An override may refuse a mode that it was found in.
        module.training = was_training


def _modules_in(owners: Iterable[Any], depth: int) -> Iterator[nn.Module]:
    """A model is often no module itself, but an object or a function that holds some."""
    for owner in owners:
        if isinstance(owner, nn.Module):
            yield owner
        if depth:
            yield from _modules_in(_held_by(owner), depth - 1)


def _held_by(owner: Any) -> list[Any]:
    """Asks the owner's type, since an object's own ``__getattr__`` may do anything."""
    kind = type(owner)
    if issubclass(kind, dict | list | tuple):
        return list(islice(dict.values(owner) if issubclass(kind, dict) else owner, _SEARCH_WIDTH))
    if kind is partial:
        return [owner.func, *owner.args, *owner.keywords.values()]
    if kind is MethodType:
        return [owner.__self__, owner.__func__]
    if kind is FunctionType:
        named = (owner.__globals__.get(name) for name in owner.__code__.co_names)
        held = [value for value in named if issubclass(type(value), nn.Module)]
        for cell in owner.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                held.append(cell.cell_contents)
        return held
    if issubclass(kind, type | ModuleType) or not kind.__dictoffset__:
        return []
    methods = (getattr(kind, name, None) for name in ("observe", "imagine", "decode", "forward"))
    return [*vars(owner).values(), *filter(None, methods)]


@contextmanager
def _forked_rng() -> Iterator[None]:
    """Leaves alone an accelerator that this process has not started."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kind = "cpu" if accelerator is None else accelerator.type
    backend = torch.get_device_module(kind)
    in_use = accelerator is not None and getattr(backend, "is_initialized", lambda: True)()
    devices = range(backend.device_count() if in_use else 0)
    with torch.random.fork_rng(devices, device_type=kind):
        yield
