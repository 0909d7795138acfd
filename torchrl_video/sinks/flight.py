"""The sink that keeps the last transitions of every env, and watches them for faults."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries, concatenate
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import FLAGS, Key
from torchrl_video.arrays.masks import Mask, any_of, either, on_host, without
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Progress, Sink, Tracking
from torchrl_video.core.step import Reset, Step, Truncation, Values
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.incidents import MAX_AT_ONCE, HistoriesParcel, History, Save
from torchrl_video.sinks.transitions import DataOptions, TransitionBuilder

MOST_STEPS_LATE = 32

_REASONS = ("NaN or infinity", "when() was true")


@dataclass(frozen=True, kw_only=True)
class FlightOptions(DataOptions):
    """``when`` gives a bool, or a flag for each env. ``save`` writes the data file."""

    run: Path
    last: int
    max_saves: int | None
    save: Save
    when: Callable[[Step], Any] | None = None


class SaveRequest(NamedTuple):
    """With this, a dump saves the last steps of every env, or of the first ``limit``."""

    reason: str
    limit: int | None


class _Incident(NamedTuple):
    row: int
    step: int
    reason: str


class _Kept(NamedTuple):
    transition: Entries
    moved: Array


class FlightSink(Sink[FlightOptions]):
    """Learns of a fault on an accelerator late, so there it keeps some more steps than ``last``."""

    kind = "flight"
    tracking = Tracking.ON_DEVICE
    keeps_flags = keeps_inputs = True
    reads_reset_rows = False

    def __init__(self, options: FlightOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self._builder = TransitionBuilder(options.in_keys, info)
        self._kept: deque[_Kept] = deque()
        self._faulty = np.zeros((0, len(_REASONS)), bool)
        self._steps = self._checked = self._saves = 0
        self._answer: Any = False
        self._buffer = DeviceBuffer(least_bytes=0)
        self.prepares_steps = options.when is not None
        self._source = current_source(info.worker)

    @classmethod
    def new_delivery(cls, options: FlightOptions) -> Delivery:
        return Delivery(raises_plainly=True, folders=[options.run])

    @property
    def outlives_env(self) -> bool:
        return True

    def watch(self, envs: EnvSelection) -> None:
        self.drain()
        if envs.size != len(self._faulty):
            self._kept.clear()
            self._faulty = np.zeros((envs.size, len(_REASONS)), bool)
        self._builder.forget(envs.size)

    def reset(self, reset: Reset) -> None:
        if reset.is_paused:
            self.miss()
        else:
            self._builder.reset(reset)

    def take_inputs(self, inputs: Values) -> None:
        self._builder.take_inputs(inputs)

    def prepare_step(self, step: Step) -> None:
        if self.options.when is not None and not step.is_paused:
            self._answer = _flags(self.options.when(step), step.envs)

    def step(self, step: Step) -> None:
        if step.is_paused:
            self.miss()
            return
        before, after = self._builder.step(step)
        transition = before | after.under("next")
        spare = 1 if all(map(host.is_on_host, after.tensors.values())) else MOST_STEPS_LATE
        if not self._kept:
            _check_room(
                after | before.select(lambda key: key not in after), self.options.last + spare
            )
        self._kept.append(_Kept(transition, moved := host.copy(step.signals.moved)))
        self._steps += 1
        if len(self._kept) > self.options.last + spare:
            self._kept.popleft()
        self._buffer.after(self._check, moved, self._is_not_finite(step), self._answer)
        self._buffer.end_step()
        if self._steps - self._checked >= spare:
            self.drain()

    def drain(self) -> None:
        self._buffer.drain()

    def truncate(self, truncation: Truncation) -> None:
        if self._kept and not truncation.is_paused:
            flags = truncation.outputs.entries(lambda key: key[-1] in FLAGS)
            transition, moved = self._kept[-1]
            self._kept[-1] = _Kept(transition | flags.under("next"), moved)

    def miss(self) -> None:
        self._builder.forget(len(self._faulty))

    def progress(self) -> Progress:
        return Progress(self._steps)

    def resume(self, progress: Progress) -> None:
        self.drain()
        self._steps = self._checked = progress.steps

    def cut(self, why: Cut) -> None:
        self.drain()
        request = self.delivery.dump and self.delivery.dump.request
        if why is Cut.DUMP and isinstance(request, SaveRequest):
            self._save(*request)

    def _save(self, reason: str, limit: int | None) -> None:
        """A step that began and did not return counts as the last."""
        step = self._steps - (self._builder.inputs is None)
        incidents = [_Incident(row, step, reason) for row in range(len(self._faulty))]
        if histories := self._histories(incidents[:limit]):
            self.delivery.finish(
                HistoriesParcel(self.delivery.log, histories, self.options.run, self.options.save)
            )
            if limit is not None and len(incidents) > limit:
                self.delivery.log.warn(
                    RuntimeWarning(
                        f"Only {limit} of {len(incidents)} envs are saved for the exception. "
                        "The recorder's save() saves them all."
                    )
                )

    def _check(self, moved: Mask, *faults: Array) -> None:
        """Save each env that has begun to be faulty in the oldest step that is not yet checked."""
        step, self._checked = self._checked, self._checked + 1
        now = np.empty_like(self._faulty)
        now[:, 0], now[:, 1] = faults
        if not (any_of(now) or any_of(self._faulty)):
            return
        begun = now & moved[:, None] & ~self._faulty
        self._faulty = np.where(moved[:, None], now, self._faulty)
        rows = np.flatnonzero(begun.any(axis=1)).tolist()
        incidents = [_Incident(row, step, _REASONS[begun[row].argmax()]) for row in rows]
        most = self.options.max_saves
        if incidents and most is not None and self._saves >= most:
            if self._saves == most:
                self._saves += 1
                self.delivery.log.warn(
                    RuntimeWarning(
                        f"{incidents[0].reason} at step {step}. The FlightRecorder has made its "
                        f"max_saves of {most}, and saves no more faults. Its save() still works."
                    )
                )
        elif incidents:
            # What could not be saved stays in memory, so that has the same limit.
            unsaved = sum(
                len(p.histories)
                for p in list(self.delivery.queue.parcels)
                if isinstance(p, HistoriesParcel)
            )
            room = min(
                MAX_AT_ONCE - unsaved, len(incidents) if most is None else most - self._saves
            )
            histories = self._histories(incidents[: max(0, room)])
            self._saves += len(histories)
            first = incidents[0]
            others = f" and in {len(incidents) - 1} more" if len(incidents) > 1 else ""
            news = f"{first.reason} at step {first.step} in env {first.row}{others}."
            self.delivery.finish(
                HistoriesParcel(
                    self.delivery.log, histories, self.options.run, self.options.save, news
                )
            )

    def _histories(self, incidents: list[_Incident]) -> list[History]:
        kept, first = list(self._kept), self._steps - len(self._kept)
        moved = [on_host(k.moved).tolist() for k in kept]
        transitions = [k.transition for k in kept]
        if (inputs := self._builder.inputs) is not None:
            transitions.append(inputs)
            moved.append([True] * len(self._faulty))
        histories = []
        for row, step, reason in incidents:
            places = range(max(0, step + 1 - self.options.last - first), step + 1 - first)
            if parts := [transitions[place].row(row) for place in places if moved[place][row]]:
                entries = concatenate(_keep_old_shapes(parts), [1] * len(parts)).cpu()
                if step == self._steps:
                    entries.tensors["completed",] = torch.arange(len(parts)) < len(parts) - 1
                clip = Clip(
                    tag=f"flight_env{row}",
                    step=step,
                    fps=self.info.frame_rate or Encoding.fps,
                    caption=reason,
                    env_index=row,
                    source=self._source,
                )
                histories.append(History(clip, entries, len(parts), bool(self.info.on_demand_keys)))
        return histories

    def _is_not_finite(self, step: Step) -> Array:
        info = self.info
        observed = _not_finite(step.outputs, info.observation_keys)
        if info.resets_itself:  # NaN stands for what is lost.
            observed = [without(rows, step.signals.done) for rows in observed]
        seen = () if info.resets_itself else info.observation_keys  # As a reset gave it.
        given = _not_finite(step.inputs, (*info.action_keys, *seen))
        found = [*observed, *given, *_not_finite(step.outputs, info.reward_keys)]
        return reduce(either, found, step.envs.nobody)


def _not_finite(values: Values, keys: tuple[Key, ...]) -> list[Array]:
    found = []
    for key in keys:
        value = values.get(key)
        if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
            rows = host.as_numbers(value).reshape(len(value), -1)
            found.append(
                ~(rows.isfinite() if isinstance(rows, Tensor) else np.isfinite(rows)).all(1)
            )
    return found


def _flags(answer: Any, envs: EnvSelection) -> Tensor | bool:
    if isinstance(answer, bool):
        return answer
    flags = torch.as_tensor(answer).bool()
    if flags.numel() == 1:
        return flags.reshape(1)
    if flags.shape[: len(envs.shape)] != envs.shape:
        raise ValueError(
            f"when must return a bool, or one for each env of {tuple(envs.shape)}; "
            f"it returned shape {tuple(flags.shape)}."
        )
    return flags.reshape(envs.size, -1).any(dim=1)


def _keep_old_shapes(parts: list[Entries]) -> list[Entries]:
    """A stray shape may be the very fault, so the values before it are kept under another key."""
    latest = {key: value.shape for part in parts for key, value in part.tensors.items()}
    older = {k: v.shape for part in parts for k, v in part.tensors.items() if v.shape != latest[k]}
    for part in parts:
        for key in older.keys() & part.tensors.keys():
            if part.tensors[key].shape != latest[key]:
                value = part.tensors.pop(key)
                if value.shape == older[key]:
                    part.tensors[(*key[:-1], f"{key[-1]}_before")] = value
    return parts


def _check_room(entries: Entries, steps: int) -> None:
    """Refuse now what would run out of memory in mid-run."""
    sizes: dict[torch.device, int] = {}
    for value in entries.tensors.values():
        sizes[value.device] = sizes.get(value.device, 0) + steps * value.nbytes
    for device, size in sizes.items():
        if device.type == "cuda":  # torch may hold more than it uses.
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            room = torch.cuda.mem_get_info(device)[0] + cached
        else:
            room = psutil.virtual_memory().available
        if size > room:
            raise ValueError(
                f"There is no room on {device} for {size / 1e9:.3g} GB of transitions. "
                "Keep fewer steps with last=, or fewer entries with in_keys."
            )
