"""The ``(steps, envs, ...)`` arrays that ``extend`` is given."""

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from torch import Tensor

from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.loop.info import Info
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import on_host, unless_empty
from torchrl_video.core.column_reader import ColumnReader
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.rollout import Rollout
from torchrl_video.core.step import Step
from torchrl_video.core.values import NOTHING


class Stacks:
    """Each is converted once. Rewards and flags come to the host, and the rest stays where it is.

    Args:
        others: Arrays, or dicts of them, by the names of their arguments.

    Attributes:
        done: ``(steps, watched envs)``.
    """

    def __init__(
        self, envs: EnvSelection, results: tuple[Any, Any, Any], info: Any, **others: Any
    ) -> None:
        self._envs = envs
        self.length = -1
        self.others = {name: self._stack(data, name, _as_it_lies) for name, data in others.items()}
        names = ("reward", "terminated", "truncated")
        self.results = [self._stack(*pair, _on_host) for pair in zip(results, names, strict=True)]
        if not (info is None or isinstance(info, Mapping)):
            raise TypeError(f"info must be a dict of arrays, not a {type(info).__name__}.")
        self._info = _map(self._if_stacked, info)
        self._terminated, truncated = map(self._flags, self.results[1:], names[1:])
        self.done = self._terminated | truncated

    def at(self, time: int) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of one ``step``."""
        info = _map(lambda each: each[time] if self._is_stacked(each) else each, self._info)
        found = [_map(itemgetter(time), each) for each in (*self.others.values(), *self.results)]
        return found, info

    def stretches(self, mode: AutoReset) -> Iterator[range]:
        """After the first step of each, all envs move in every step, and none waits for a reset."""
        starts = {0}
        if mode is not AutoReset.SAME_STEP:
            starts.update(time + n for time in self.done.any(1).nonzero()[0] for n in (0, 1, 2))
        bounds = sorted({*(int(start) for start in starts if start < self.length), self.length})
        return map(range, bounds, bounds[1:])

    def rollout(
        self, times: range, keys: tuple[Key, ...], reader: ColumnReader | None
    ) -> Rollout | None:
        """``None`` if these steps must be read one by one."""
        steps, frames, reward = (
            slice(times.start, times.stop),
            self.others["frames"],
            self.results[0],
        )
        done = self.done[steps]
        is_plain = type(reward) is np.ndarray and reward.size == self.length * self._envs.total
        if not (is_plain or reward is None) or (columns := self._columns(steps, reader)) is None:
            return None
        found = {k: arrays.lookup(frames, k) if isinstance(frames, dict) else frames for k in keys}
        if any(each is None or arrays.is_per_env(each) for each in found.values()):
            return None
        return Rollout(
            {key: arrays.fit_for_torch(self._watched(each[steps])) for key, each in found.items()},
            np.zeros(done.shape) if reward is None else self._table(reward[steps]),
            done,
            self._terminated[steps],
            columns,
        )

    def _columns(self, steps: slice, reader: ColumnReader | None) -> dict[Any, Array] | None:
        """All these steps are read as one, of a batch that many times as large."""
        if reader is None:
            return {}
        leaves = [each for _, each in arrays.leaves(self._info) if each is not None]
        is_plain = all(self._is_stacked(each) and not isinstance(each, list) for each in leaves)
        if reader.unseen or "final_info" in (self._info or ()) or not is_plain:
            return None

        def flat(stack: Any) -> Any:
            if not self._is_stacked(stack) or stack.shape[1 : 1 + len(shape)] != shape:
                return stack
            rows = self._watched(stack[steps])
            return rows.reshape(done.size, *rows.shape[2:])

        done, shape = self.done[steps], self._envs.shape
        batch = EnvSelection((done.size,), None)
        info = Info(batch, _map(flat, self._info), None, tuple(map(flat, self.results)))
        step = Step(NOTHING, moved=batch.everyone, done=unless_empty(done.ravel()), info=info)
        reader.read(step)
        if any(present is not None for _, _, present in step.columns):
            return None
        return {field: on_host(values).reshape(done.shape) for field, values, _ in step.columns}

    def _stack(self, data: Any, what: str, convert: Callable[[Any, str], Array]) -> Any:
        if isinstance(data, tuple) and (
            what.endswith("frames") or convert is _on_host
        ):  # Of steps.
            data = list(data)

        def checked(leaf: Any) -> Array:
            stack = convert(leaf, what)
            shape = tuple(stack.shape)
            self.length = shape[0] if shape and self.length < 0 else self.length
            if shape[: 1 + len(self._envs.shape)] != (wanted := (self.length, *self._envs.shape)):
                raise ValueError(
                    f"{what} has shape {shape}, which does not begin with {wanted}. extend takes "
                    "the steps on the first dimension, and the envs of a batch on the second."
                )
            return stack

        return None if data is False else _map(checked, data)

    def _is_stacked(self, value: Any) -> bool:
        if isinstance(value, list):
            return len(value) == self.length
        return tuple(getattr(value, "shape", ())[:1]) == (self.length,)

    def _if_stacked(self, value: Any) -> Any:
        """An entry of the info that has no value for each step holds for them all."""
        is_array = self._is_stacked(value) and hasattr(value, "__dlpack__")
        try:
            return _as_it_lies(value, "info") if is_array else value
        except TypeError:  # It holds no numbers, as JAX's random keys.
            return None

    def _flags(self, flags: Any, what: str) -> Array:
        if flags is None:
            return np.zeros((self.length, self._envs.size), bool)
        if type(flags) is not np.ndarray or flags.size != self.length * self._envs.total:
            raise ValueError(f"{what} must be one flag for each step and env.")
        return self._table(flags).astype(bool, copy=False)

    def _table(self, stack: Array) -> Array:
        return self._watched(stack).reshape(len(stack), self._envs.size)

    def _watched(self, stack: Array) -> Array:
        envs = self._envs
        if not envs.shape:
            return stack[:, None]
        if isinstance(envs.indices, range):
            return stack
        if isinstance(stack, Tensor):
            return host.take(stack.transpose(0, 1), envs.indices).transpose(0, 1)
        return stack.take(envs.indices, 1)


def _map(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: _map(function, value) for name, value in data.items()}
    if isinstance(data, tuple):
        return tuple(_map(function, value) for value in data)
    return None if data is None else function(data)


def _as_it_lies(stack: Any, what: str) -> Array:
    first = stack
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, str) or (type(first) is np.ndarray and first.dtype.kind == "U"):
        return np.asarray(stack, object)
    return stack if type(stack) is np.ndarray else arrays.numbers(stack, what)


def _on_host(stack: Any, what: str) -> Array:
    array = arrays.numbers(arrays.joined(stack), what)
    return array.cpu().numpy() if isinstance(array, Tensor) else array
