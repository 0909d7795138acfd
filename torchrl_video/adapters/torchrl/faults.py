"""Finds the envs in which a step has gone wrong, without reading from an accelerator."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_video.adapters.torchrl.values import TensorDictValues, flat_items
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, without_member
from torchrl_video.arrays.masks import either, unless_empty, without
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.step import Step


def find_faults(
    when: Callable[[TensorDictBase], Any] | None, step: Step, info: EnvInfo
) -> tuple[Array, Array, Array]:
    inputs, outputs = cast("tuple[TensorDictValues, ...]", (step.inputs, step.frames))
    found = _not_finite(outputs, info.observation_keys, None)
    if info.resets_itself and found is not None and step.done is not None:
        found = without(found, step.done)  # NaN stands for what is lost.
    seen = () if info.resets_itself else info.observation_keys  # As a reset gave it.
    found = _not_finite(inputs, info.action_keys + seen, found)
    found = _not_finite(outputs, info.reward_keys, found)
    written = None  # Masks and deterministic policies write infinity, so only NaN counts.
    for key, value in flat_items(inputs.td, (), len(inputs.envs.shape)):
        is_real = isinstance(value, Tensor) and value.is_floating_point() and value.numel()
        is_watched = key in info.action_keys or key in info.observation_keys
        if is_real and not is_watched and _is_the_policys(key, inputs, outputs):
            rows = inputs.envs.rows(value)
            written = _with_faults(written, rows == rows)
    if when is None:
        return found, written, None
    answer = when(inputs.td.copy().set("next", outputs.td))
    return found, written, _flags(answer, tuple(outputs.td.batch_size), len(step.moved))


def _not_finite(values: TensorDictValues, keys: tuple[Key, ...], found: Array) -> Array:
    for value in map(values.tensor, keys):
        if value is not None and value.is_floating_point() and value.numel():
            rows = values.envs.rows(value)
            is_finite: Array = rows.isfinite() if isinstance(rows, Tensor) else np.isfinite(rows)
            if isinstance(rows, Tensor) or 0 in is_finite.tobytes():
                found = _with_faults(found, is_finite)
    return found


def _is_the_policys(key: Key, inputs: TensorDictValues, outputs: TensorDictValues) -> bool:
    return inputs.shows(key) and outputs.tensor(without_member(key)) is None


def _with_faults(found: Array, is_sound: Array) -> Array:
    faulty = ~is_sound.reshape(len(is_sound), -1).all(1)
    return unless_empty(faulty) if found is None else either(found, faulty)


def _flags(answer: Any, shape: tuple[int, ...], size: int) -> Array:
    flags = torch.as_tensor(answer).bool()
    if flags.numel() > 1 and flags.shape[: len(shape)] != shape:
        raise ValueError(
            f"when must return a bool, or one for each env of {shape}; "
            f"it returned shape {tuple(flags.shape)}."
        )
    rows = flags.reshape(size, -1).any(dim=1) if flags.numel() > 1 else flags.reshape(1)
    return unless_empty(host.as_array(rows))
