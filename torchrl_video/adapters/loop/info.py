"""The info of one call, wherever its library has put that of an episode's last step."""

from collections.abc import Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video.adapters.loop import arrays
from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import may_be_set
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.readings import Reading, choose

_FINAL = ("final_info",)
_STATISTICS = ("episode", "_episode")  # RecordEpisodeStatistics adds these outside final_info.
_RESULTS = ("reward", "terminated", "truncated")
_SCALARS = (bool, int, float)
_LAST_OBSERVATIONS = ("final_obs", "final_observation", "terminal_observation")


class Info:
    """A key is looked for in the info, then in the observation, and then among the results.

    Args:
        info: A dict of batches with Gymnasium's masks beside them, or a dict for each env.
        results: The reward, which may be a dict, and the two flags.
        final: The last observations of envs that have reset themselves, if they are known.
    """

    __slots__ = ("_envs", "_final", "_info", "_observation", "_results")

    def __init__(
        self,
        envs: EnvSelection,
        info: Any,
        observation: Any = None,
        results: tuple[Any, ...] = (),
        final: Any = None,
    ) -> None:
        self._envs, self._info, self._results, self._final = envs, info, results, final
        self._observation = observation

    def reading(self, key: Key) -> Reading | None:
        info = self._info
        may_have = key[0] in info if type(info) is dict else info is not None
        if may_have and (found := self._read(info, key)):
            return found
        if self._observation is not None and (found := self._observed(key)):
            return found
        return self._result(key) if self._results else None

    @property
    def names(self) -> Set[str] | None:
        info, observation = {} if self._info is None else self._info, self._observation
        is_array = type(observation) is np.ndarray and observation.dtype.kind != "O"
        is_alone = (observation is None or is_array) and not (
            self._results and isinstance(self._results[0], Mapping)
        )
        return info.keys() if is_alone and type(info) is dict else None

    def reward(self, key: Key) -> Reading | None:
        """Agents' names are keys of the observation too, so a dict of rewards comes first."""
        is_dict = bool(self._results) and isinstance(self._results[0], Mapping)
        table = rewards_under(key, self._results[0], self._envs) if is_dict else None
        return self.reading(key) if table is None else Reading(table)

    def all_keys(self) -> list[Key]:
        infos = [self._info]
        if arrays.is_per_env(self._info):
            infos = [self._info[index] for index in self._envs.indices]
        sources = (*infos, self._observation, *self._results[:1])
        found = (key for s in sources if isinstance(s, Mapping) for key, _ in arrays.leaves(s))
        keys = (key[1:] if key[:1] == _FINAL and key[1:] else key for key in found)
        return [key for key in dict.fromkeys(keys) if _is_own(key)]

    def split(self, ended: Array) -> tuple["Info", "Info"]:
        """As `apart` does, for the envs that have reset themselves. The others keep theirs."""
        last, first = apart(self._info)
        before = Info(self._envs, last, self._final, self._results)
        return _Merged(ended, before, self), Info(self._envs, first, self._observation)

    def _observed(self, key: Key) -> Reading | None:
        """An observation that is one array is called "observation"."""
        data = self._observation
        is_list = type(data) is not np.ndarray or data.dtype == object
        parts = data if is_list and arrays.is_per_env(data) and self._envs.shape else [data]
        if is_list and any(isinstance(part, Mapping) for part in parts):
            return self._read(data, key)
        if key != ("observation",):
            return None
        named = [{key[0]: part} for part in parts]
        return self._read(named if parts is data else named[0], key)

    def _result(self, key: Key) -> Reading | None:
        if isinstance(reward := self._results[0], Mapping):
            return self._read(reward, key)
        if key[0] not in _RESULTS:
            return None
        return self._read(dict(zip(_RESULTS, self._results, strict=False)), key)

    def _read(self, data: Any, key: Key) -> Reading | None:
        envs = self._envs
        if envs.shape and arrays.is_per_env(data):
            arrays.check_batch(data, envs, "info")
            return Reading.of_items([arrays.lookup(data[index], key) for index in envs.indices])
        if (value := arrays.lookup(data, key)) is None:
            return None
        if not envs.shape:
            if type(value) in _SCALARS:
                return Reading(np.array([value]))
            return Reading.of_items([np.array(value) if arrays.is_per_env(value) else value])
        if isinstance(value, str | Mapping):  # One for all envs.
            return Reading.of_items([value] * envs.size)
        what = f"info[{quoted(key)}]"
        if arrays.is_per_env(value) or getattr(getattr(value, "dtype", None), "kind", "") == "U":
            arrays.check_batch(value, envs, what)
            found = Reading.of_items([value[index] for index in envs.indices])
        else:
            found = Reading(arrays.watched(value, envs, what))
        for end, name in enumerate(key):  # Each dict on the way may have a mask.
            mask = arrays.lookup(data, (*key[:end], f"_{name}"))
            if found is not None and np.shape(mask) == envs.shape:
                lacking = arrays.watched(mask, envs, what) == 0
                found = found.less(lacking) if may_be_set(~lacking) else None
        return found


def rewards_under(key: Key, reward: Any, envs: EnvSelection) -> Array:
    """A row of them for each watched env, or ``None``. ``"reward"`` stands for all there are."""
    found = arrays.lookup(reward, key) if isinstance(reward, Mapping) else None
    if (found := reward if found is None and key == ("reward",) else found) is None:
        return None
    parts = [
        arrays.watched(arrays.joined(part), envs, "reward") for _, part in arrays.leaves(found)
    ]
    tables = [part.reshape(envs.size, -1) for part in parts] or [np.zeros((envs.size, 1))]
    if (device := next((t.device for t in tables if isinstance(t, Tensor)), None)) is None:
        return np.hstack(tables)
    return torch.hstack([host.upload(table, device) for table in tables])


def each_reward(reward: Any, envs: EnvSelection) -> Entries:
    """The parts of a vector or a dict, to be stored beside the one number that they make."""
    parts = arrays.leaves(reward, ("info", "rewards"))
    tables = {key: torch.as_tensor(rewards_under(("reward",), part, envs)) for key, part in parts}
    return Entries({key: table.float().squeeze(1) for key, table in tables.items()})


def with_seeds(info: Any, seeds: Any, count: int | None) -> Any:
    """A copy of a reset's info with its seed, as a plain loop would give it.

    Args:
        seeds: One for each env of a batch; or the first env's, from which the others count on.
    """
    if seeds is None or not isinstance(info, Mapping | list | tuple):
        return info
    listed = [int(seeds) + n for n in range(count or 1)] if np.ndim(seeds) == 0 else list(seeds)
    known = [
        int(seed) if isinstance(seed, Integral) and int(seed) < 2**63 else -1 for seed in listed
    ]
    if not isinstance(info, Mapping):
        return [{**own, "seed": n} if n >= 0 else own for own, n in zip(info, known, strict=False)]
    rest = {name: value for name, value in info.items() if name != "_seed"}
    return rest | {"seed": known[0] if count is None else np.array(known)}


class _Merged(Info):
    __slots__ = ("_ended", "_last", "_others")

    def __init__(self, ended: Array, last: Info, others: Info) -> None:
        self._ended, self._last, self._others = ended, last, others

    @property
    def names(self) -> Set[str] | None:
        last, others = self._last.names, self._others.names
        return None if last is None or others is None else last | others

    def reading(self, key: Key) -> Reading | None:
        return choose(self._ended, self._last.reading(key), self._others.reading(key))

    def reward(self, key: Key) -> Reading | None:
        return choose(self._ended, self._last.reward(key), self._others.reward(key))

    def all_keys(self) -> list[Key]:
        return self._others.all_keys()


def apart(info: Any) -> tuple[Any, Any]:
    """For envs that have reset themselves: the info of their last step, and that of the reset.

    Gymnasium and ManiSkill move the first to ``final_info``. Others give only the first.
    """
    if arrays.is_per_env(info):
        pairs = [apart(own) for own in info]
        return [last for last, _ in pairs], [first for _, first in pairs]
    if (final := arrays.lookup(info, _FINAL)) is None:
        return info, None
    statistics = {name: info[name] for name in _STATISTICS if name in info}
    first = {name: value for name, value in info.items() if name not in statistics}
    return ({**final, **statistics} if isinstance(final, Mapping) else final), first


def _is_own(key: Key) -> bool:
    """Whether it is the env's, and not its library's."""
    return bool(key) and not (key[-1].startswith("_") or key[0] in (*_FINAL, *_LAST_OBSERVATIONS))
