"""Observations and actions of any structure, as the `Values` of the watched envs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video.adapters.loop import arrays
from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import FLAGS, Key, quoted
from torchrl_video.arrays.masks import on_host
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.step import Step
from torchrl_video.episode_files.spaces import describe_env, unknown

RESERVED = {"action", "reward", "next", "info", *FLAGS}


class KeyOrder:
    """Describes an env that has no spaces: its entries, in the order in which they first came."""

    def __init__(self) -> None:
        self.description = describe_env((), ())
        self._known: set[Key] = set()

    def see(self, entries: Entries, action: Any, observation: Any, envs: EnvSelection) -> None:
        if self._known.issuperset(entries.all_keys()):
            return
        named = observation if isinstance(observation, Mapping) else {"observation": observation}
        for role, data in {"observations": named, "actions": {"action": action}}.items():
            new = [key for key, _ in _leaves(data, (), envs) if key not in self._known]
            self.description[role] = [*self.description[role], *unknown(new)]
            self._known.update(new)


def read_observation(observation: Any, envs: EnvSelection) -> Entries:
    if not isinstance(observation, Mapping):
        return read(observation, ("observation",), envs)
    if taken := sorted(RESERVED.intersection(observation)):
        raise ValueError(
            f"The observation has the keys {taken}, which an episode needs for its own entries. "
            "Rename them, or pass {'observation': observation}."
        )
    return read(observation, (), envs)


def read(data: Any, prefix: Key, envs: EnvSelection) -> Entries:
    entries = Entries()
    for key, value in _leaves(data, prefix, envs):
        if isinstance(value, str) and not envs.shape:
            entries.objects[key] = [str(value)]
        elif _is_text(value, envs):
            arrays.check_batch(value, envs, quoted(key))
            entries.objects[key] = [str(value[index]) for index in envs.indices]
        else:
            rows = arrays.watched(value, envs, quoted(key))
            is_tensor = isinstance(rows, Tensor)
            entries.tensors[key] = rows.clone() if is_tensor else torch.from_numpy(rows.copy())
    return entries


def read_results(step: Step, truncated: Any) -> Entries:
    """In TorchRL's shapes and dtypes."""
    size, columns = len(step.moved), {}
    for name, flags in zip(FLAGS, (step.done, step.terminated, truncated), strict=True):
        columns[name,] = torch.as_tensor(
            np.zeros(size, bool) if flags is None else host.copy(flags)
        )
    columns["reward",] = torch.as_tensor(host.copy(step.reward)).float().reshape(size)
    return Entries({key: value[:, None] for key, value in columns.items()})


def last_observations(
    observed: Entries, final: Any, ended: Array, envs: EnvSelection
) -> tuple[Entries, Array]:
    """Those of the envs that have ended, and the envs that lack one. Theirs is NaN or zero."""
    if final is None:
        return _blank(observed), ended
    if not (bool(envs.shape) and arrays.is_per_env(final) and not isinstance(final, tuple)):
        return _like(observed, read_observation(final, envs)), envs.nobody
    arrays.check_batch(final, envs, "final_observation")
    last, lacking = _blank(observed), on_host(ended)
    for row in lacking.nonzero()[0].tolist():
        if (item := final[envs.indices[row]]) is not None:
            one = read_observation(item, EnvSelection((), None)).rows([0] * envs.size)
            last = last.with_rows(np.arange(envs.size) == row, _like(observed, one))
            lacking[row] = False
    return last, lacking


def _like(observed: Entries, final: Entries) -> Entries:
    if shapes(final) != shapes(observed):
        raise ValueError(
            f"final_observation has the entries {shapes(final)}, and the observation has "
            f"{shapes(observed)}. They must be alike."
        )
    tensors = {key: value.to(observed.tensors[key]) for key, value in final.tensors.items()}
    return Entries(tensors, final.objects)


def shapes(entries: Entries) -> dict[str, tuple[int, ...]]:
    found = {quoted(key): tuple(value.shape[1:]) for key, value in entries.tensors.items()}
    return found | dict.fromkeys(map(quoted, entries.objects), ())


def _blank(like: Entries) -> Entries:
    tensors = {
        key: torch.full_like(value, math.nan if value.is_floating_point() else 0)
        for key, value in like.tensors.items()
    }
    return Entries(tensors, {key: [None] * len(items) for key, items in like.objects.items()})


def _is_text(value: Any, envs: EnvSelection) -> bool:
    """Whether it is a batch of texts, as a tuple of as many strings as there are envs is."""
    if not envs.shape or not isinstance(value, list | tuple | np.ndarray) or not np.iterable(value):
        return False
    is_tuple_space = isinstance(value, tuple) and len(value) != envs.total
    return not is_tuple_space and all(isinstance(item, str) for item in value)


def _leaves(data: Any, prefix: Key, envs: EnvSelection) -> Iterator[tuple[Key, Any]]:
    """The members of a tuple get their places as keys."""
    for key, value in arrays.leaves(data, prefix):
        if isinstance(value, tuple) and not _is_text(value, envs):
            for place, member in enumerate(value):
                yield from _leaves(member, (*key, str(place)), envs)
        else:
            yield key, value
