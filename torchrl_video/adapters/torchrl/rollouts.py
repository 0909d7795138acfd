"""Turns a finished rollout, or a collector's batches, into resets and steps."""

from itertools import count
from time import perf_counter
from typing import Any, cast

import numpy as np
import torch
from tensordict import TensorDictBase, is_leaf_nontensor

from torchrl_video.adapters.torchrl.fillers import lost_rows
from torchrl_video.adapters.torchrl.steps import StepReader
from torchrl_video.adapters.torchrl.values import TensorDictValues
from torchrl_video.arrays.keys import FLAGS, Key, as_key
from torchrl_video.arrays.masks import Mask, any_of, on_host, unless_empty, without
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Step
from torchrl_video.core.stream import Adapter
from torchrl_video.episode_files.spaces import describe_env, unknown

_IDS = ("collector", "traj_ids")
_MASK = ("collector", "mask")


def replay(core: RecorderCore[Any], data: TensorDictBase) -> None:
    if not data.ndim or "next" not in data.keys():  # noqa: SIM118
        raise ValueError(
            f"extend needs steps with a 'next' entry, and time as the last dimension; got batch "
            f"size {tuple(data.batch_size)} and the keys {sorted(data.keys())}."
        )
    if "time" in data.names[:-1]:
        raise ValueError(f"Time must be the last dimension, and the names are {data.names}.")
    if not core.is_open:
        core.open()
    keys = data.keys(True)
    if _IDS not in keys or (data.ndim > 1 and _MASK not in keys):
        _adapter(core, None, data).take(data)
        return
    # A flattened or split batch has no row for each env, so each trajectory gets a stream.
    rows = data[data[_MASK]].exclude(_MASK) if _MASK in keys else data
    ids, lengths = rows[_IDS].unique_consecutive(return_counts=True)
    for number, piece in zip(ids.tolist(), rows.split(lengths.tolist()), strict=True):
        adapters = (stream.adapter for stream in core.streams.values())
        running = {
            a.trajectory: a.slot
            for a in adapters
            if isinstance(a, RolloutAdapter) and a.trajectory is not None
        }
        slot = running.get(number, next(n for n in count() if n not in running.values()))
        _adapter(core, slot, piece).take(piece)


def _adapter(core: RecorderCore[Any], slot: int | None, data: TensorDictBase) -> "RolloutAdapter":
    if (stream := core.streams.get((RolloutAdapter, slot))) is None:
        stream = core.streams[RolloutAdapter, slot] = RolloutAdapter(core, slot, data).stream
    stream.is_closed = False
    return cast(RolloutAdapter, stream.adapter)


class RolloutAdapter(Adapter):
    """A row goes on from the one before if it has its observation and its trajectory's id."""

    def __init__(self, core: RecorderCore[Any], slot: int | None, data: TensorDictBase) -> None:
        self.slot = slot  # Stands for the env's index, where that is not known.
        before, after = (
            list(map(as_key, td.keys(True, True, is_leaf=is_leaf_nontensor)))
            for td in (data.exclude("next"), data["next"])
        )
        actions = tuple(key for key in before if "action" in key)
        rewards = tuple(key for key in after if key[-1] == "reward")
        self._pauses = core.pauses
        self._done_keys = tuple(key for key in after if key[-1] == "done")
        self._observed = [
            key for key in after if key in before and key[-1] not in (*FLAGS, "reward")
        ]
        observations = (key for key in self._observed if key not in actions)
        info = EnvInfo(
            in_env=True,
            trial_steps=0,
            action_keys=actions,
            reward_keys=rewards,
            description=describe_env(unknown(observations), unknown(actions)),
        )
        self.stream = core.new_stream(info, self)
        self._reader: StepReader | None = None
        self._last: TensorDictBase | None = None
        self._unfinished: set[int] = set()

    @property
    def trajectory(self) -> int | None:
        """The id of the one that a slot has left unfinished."""
        return None if self.slot is None else max(self._unfinished, default=None)

    def take(self, data: TensorDictBase) -> None:
        shape = tuple(data.batch_size[:-1])
        if self._reader is None or self._reader.envs.shape != shape:
            envs = self.stream.envs = EnvSelection(shape, self.stream.sink.options.env_indices)
            envs.indices = envs.indices if self.slot is None else (self.slot,)
            self._reader = StepReader(envs, self._done_keys, self.stream.sink.info.reward_keys)
            self._last = None
        for td in data.unbind(-1):
            if self.call is not None:
                self.stream.miss()
            self.call = td
            self._take_row(self._reader, td)
        if self._last is not None:
            self._last = self._last.clone()  # A collector writes the next batch over this one.

    def _take_row(self, reader: StepReader, td: TensorDictBase) -> None:
        began, envs, steps = perf_counter(), reader.envs, []
        outputs, ids = TensorDictValues(td["next"], envs), self._column(td, _IDS, envs)
        inputs = TensorDictValues(td, envs, ())
        if any_of(begins := self._begins(reader, td)):
            first = TensorDictValues(
                td, envs, set(inputs.all_keys()).difference(outputs.all_keys())
            )
            late = unless_empty(begins & self._is_late(td, ids, envs))
            steps.append(Step(first, envs.everyone, first=begins, first_info=first, gap=late))
        steps.append(move := reader.move(td["next"], outputs))
        move.inputs = inputs
        if (known := self._column(td, ("next", "has_observation"), envs)) is not None:
            move.has_frame = known
        elif move.done is not None:
            lost = lost_rows(outputs, move.done, self._observed, inputs)
            move.has_frame = move.has_frame if lost is None else without(move.has_frame, lost)
        for step in steps if self._pauses else ():
            step.frames = None
        self.stream.add(steps, began)
        if ids is not None:
            self._unfinished.update(ids.tolist())
            self._unfinished.difference_update(ids[self._done(reader, td)].tolist())
        self._last = td

    @staticmethod
    def _done(reader: StepReader, td: TensorDictBase) -> Mask:
        done = reader.flag(td["next"], "done", every=True)
        return on_host(reader.envs.nobody if done is None else done)

    def _begins(self, reader: StepReader, td: TensorDictBase) -> Mask:
        """The envs in which this row does not follow on from the last."""
        envs, last = reader.envs, self._last
        if last is None:
            return envs.everyone
        begins = self._done(reader, last)
        if _IDS in td.keys(True) and _IDS in last.keys(True):
            begins |= on_host(envs.table(td[_IDS] != last[_IDS]).any(1))
        for key in self._observed:
            now, then = td.get(key, None), last.get(("next", *key), None)
            if isinstance(now, torch.Tensor) and isinstance(then, torch.Tensor):
                differs = (now != then) & ((now == now) | (then == then))  # NaN equals NaN here.
                begins |= on_host(envs.table(differs).any(1))
        return begins

    def _is_late(self, td: TensorDictBase, ids: Any, envs: EnvSelection) -> Mask:
        """The envs whose episode is known to have begun before this row."""
        is_late = envs.nobody if ids is None else np.isin(ids, list(self._unfinished))
        if (steps := self._column(td, ("step_count",), envs)) is not None:
            is_late = is_late | (steps > 0)
        if (is_init := self._column(td, ("is_init",), envs)) is not None:
            is_late = is_late | ~is_init
        return is_late

    @staticmethod
    def _column(td: TensorDictBase, key: Key, envs: EnvSelection) -> Any:
        return None if (value := td.get(key, None)) is None else on_host(envs.table(value)[:, 0])
