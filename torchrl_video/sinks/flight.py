"""The sink that keeps the last transitions of every env, and watches them for faults."""

import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

from torchrl_video._records import changed
from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries, concatenate
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.lifetime import fatal_error
from torchrl_video.core.sink import Cut, Follower, Sink
from torchrl_video.core.step import Step
from torchrl_video.core.values import Copies, Luggage, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.incidents import MAX_AT_ONCE, HistoriesParcel, History, Save
from torchrl_video.sinks.later.studio import Studio
from torchrl_video.sinks.transitions import DataOptions, TransitionBuilder, is_flag
from torchrl_video.sinks.video.options import Later, VideoOptions

_REASONS = ("NaN or infinity", "NaN from the policy", "when() was true")


@dataclass(frozen=True, kw_only=True)
class FlightOptions(DataOptions):
    """
    Attributes:
        find_faults: Gives the envs of a move that have a NaN or infinity, those for which the
            policy has written a NaN beside its action, and those for which ``when`` is true.
            ``None`` stands for no env.
        save: Writes the data file.
    """

    run: Path
    last: int
    max_saves: int | None
    save: Save
    find_faults: Callable[[Step, EnvInfo], tuple[Array, Array, Array]]
    later: Later = False


class SaveRequest(NamedTuple):
    """With this, a dump saves the last steps of every env, or of the first ``limit``."""

    reason: str
    limit: int | None

    @classmethod
    def after(cls, error: BaseException) -> "SaveRequest":
        first_line = str(error).partition("\n")[0]
        return cls(f"{type(error).__name__}: {first_line}", MAX_AT_ONCE)


class _Incident(NamedTuple):
    row: int
    step: int
    reason: str


class _Kept(NamedTuple):
    before: Entries
    after: Entries
    moved: Mask


class FlightSink(Sink[FlightOptions], Follower):
    """Keeps a copy of each move, whatever its keys and shapes, since those may be the fault.

    It keeps them on the host, since a fault on a GPU may make all memory there unreadable.
    """

    kind = "flight"
    outlives_env = True

    def __init__(self, options: FlightOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self.read, self._fps = self._read, info.frame_rate or Encoding.fps
        keys, self._studio = options.in_keys, None
        if (scene := info.scene) is not None:
            keys = keys and (*keys, *scene.parts)
            video = VideoOptions.parse(options.run, "flight", tuple(scene.parts))
            self._studio = Studio(video, scene, replace(video.encoding, fps=self._fps), delivery)
        self._builder = TransitionBuilder(keys, info, is_kept=True)
        self._kept: deque[_Kept] = deque(maxlen=options.last)
        self._faulty = np.zeros((0, len(_REASONS)), bool)
        self._saves, self._has_room, self._is_on_device = 0, False, False
        self._saved_until = 0  # The steps that there had been at the last save of every env.
        self._source = current_source(info.worker)

    @classmethod
    def new_delivery(cls, options: FlightOptions) -> Delivery:
        return Delivery(
            None, Numbering(first_number=None), raises_plainly=True, folders=[options.run]
        )

    def watch(self, envs: EnvSelection) -> Follower:
        if envs.size != len(self._faulty):
            self._kept.clear()
            self._has_room = False
            self._faulty = np.zeros((envs.size, len(_REASONS)), bool)
        self._builder.forget(envs.size)
        return self

    def prepare(self, step: Step) -> None:
        if step.frames is None and step.moved is None and step.inputs is not None:
            self._builder.take_inputs(step.inputs)

    def add(self, step: Step, ended: Mask | None) -> None:
        if step.frames is None:
            if step.moved is not None or step.first is not None or step.gap is not None:
                self._builder.forget(len(self._faulty))
        elif step.moved is not None:
            before, after = self._builder.step(step)
            self._kept.append(_Kept(before, after, step.moved.copy()))
            if step.extras or 1 in self._faulty.tobytes():
                self._check(step)
        elif step.first is None and self._kept:  # Later transforms have written other flags.
            before, after, moved = self._kept[-1]
            self._kept[-1] = _Kept(before, after | step.frames.entries(is_flag), moved)

    def begin(self, step: Step) -> None:
        if step.frames is not None:
            self._builder.begin(step)

    def cut(self, why: Cut) -> None:
        request = self.delivery.dump and self.delivery.dump.request
        if why.is_dump and isinstance(request, SaveRequest):
            self._save(*request)
        is_last_chance = why in (Cut.CLOSE, Cut.EXIT) and self._saved_until < self.tracker.steps
        if is_last_chance and (error := fatal_error()) is not None:
            self._save(*SaveRequest.after(error), is_news=True)

    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        entries = values.entries(self._builder.needs(step, is_input), copies=False)
        return Luggage(entries, keys=values.all_keys())

    def _read(self, step: Step) -> bool:
        if not self._has_room:
            self._measure(step)
        if step.moved is not None and step.frames is not None:
            faults = self.options.find_faults(step, self.info)
            if faults[0] is not None or faults[1] is not None or faults[2] is not None:
                step.extras = [
                    (why, rows, None) for why, rows in zip(_REASONS, faults, strict=True)
                ]
        return self._is_on_device

    def _measure(self, step: Step) -> None:
        """Refuse now what would run out of memory in mid-run."""
        entries = Entries()
        for values in filter(None, (step.inputs, step.frames)):
            entries |= values.entries(self._builder.wants, copies=False)
        self._is_on_device |= not all(map(host.is_on_host, entries.tensors.values()))
        size = (self.options.last + 1) * sum(value.nbytes for value in entries.tensors.values())
        if step.moved is not None and step.frames is not None:
            if size > psutil.virtual_memory().available:
                raise ValueError(
                    f"There is no room in memory for {size / 1e9:.3g} GB of transitions. "
                    "Keep fewer steps with last=, or fewer entries with in_keys."
                )
            self._has_room = True

    def _save(self, reason: str, limit: int | None, is_news: bool = False) -> None:
        """A step that began and did not return counts as the last."""
        step = self.tracker.steps - (self._builder.inputs is None)
        incidents = [_Incident(row, step, reason) for row in range(len(self._faulty))]
        if histories := self._histories(incidents[:limit]):
            self._deliver(histories, f"The run has ended with {reason!r}." if is_news else None)
            self._saved_until = self.tracker.steps
            if limit is not None and len(incidents) > limit:
                self._warn(
                    f"Only {limit} of {len(incidents)} envs are saved for the exception. "
                    "The recorder's save() saves them all."
                )

    def _check(self, move: Step) -> None:
        """Save each env that has begun to be faulty."""
        step, moved, now = self.tracker.steps - 1, move.moved, np.zeros_like(self._faulty)
        for place, (_, faulty, _) in enumerate(move.extras):
            now[:, place] = False if faulty is None else faulty
        begun = now & moved[:, None] & ~self._faulty
        self._faulty = np.where(moved[:, None], now, self._faulty)
        rows = np.flatnonzero(begun.any(axis=1)).tolist()
        incidents = [_Incident(row, step, _REASONS[begun[row].argmax()]) for row in rows]
        most = self.options.max_saves
        if incidents and most is not None and self._saves >= most:
            if self._saves == most:
                self._saves += 1
                self._warn(
                    f"{incidents[0].reason} at step {step}. The FlightRecorder has made its "
                    f"max_saves of {most}, and saves no more faults. Its save() still works."
                )
        elif incidents:
            # What could not be saved stays in memory, so that has the same limit.
            parcels = list(self.delivery.queue.parcels)
            unsaved = sum(len(p.histories) for p in parcels if isinstance(p, HistoriesParcel))
            allowed = len(incidents) if most is None else most - self._saves
            room = min(MAX_AT_ONCE - unsaved, allowed)
            histories = self._histories(incidents[: max(0, room)])
            self._saves += len(histories)
            first = incidents[0]
            others = f" and in {len(incidents) - 1} more" if len(incidents) > 1 else ""
            news = f"{first.reason} at step {first.step} in env {first.row}{others}."
            self._deliver(histories, news)

    def _deliver(self, histories: list[History], news: str | None = None) -> None:
        log, options = self.delivery.log, self.options
        self.delivery.finish(HistoriesParcel(log, histories, options.run, options.save, news))

    def _warn(self, message: str) -> None:
        self.delivery.log.warn(RuntimeWarning(message))

    def _histories(self, incidents: list[_Incident]) -> list[History]:
        kept, first = list(self._kept), self.tracker.steps - len(self._kept)
        moved = [k.moved.tolist() for k in kept]
        transitions = [k.before | k.after.under("next") for k in kept]
        if (inputs := self._builder.inputs) is not None:
            transitions.append(inputs)
            moved.append([True] * len(self._faulty))
        histories = []
        for row, step, reason in incidents:
            places = range(max(0, step + 1 - self.options.last - first), step + 1 - first)
            if parts := [transitions[place].row(row) for place in places if moved[place][row]]:
                entries = concatenate(_keep_old_shapes(parts), [1] * len(parts)).cpu()
                if step == self.tracker.steps:
                    entries.tensors["completed",] = torch.arange(len(parts)) < len(parts) - 1
                clip = Clip(
                    tag=f"flight_env{row}",
                    step=step,
                    fps=self._fps,
                    caption=reason,
                    env_index=row,
                    source=self._source,
                )
                history = History(clip, entries, len(parts), self.info)
                histories.append(
                    history if self._studio is None else self._draw(self._studio, history)
                )
        return histories

    def _draw(self, studio: Studio, history: History) -> History:
        """A state that is no longer finite cannot be drawn, so the clip ends before it."""
        assert self.info.scene is not None
        steps = history.steps - (("completed",) in history.entries.tensors)
        found = (history.entries.tensors.get(("next", *key)) for key in self.info.scene.parts)
        parts = [host.as_numbers(part[:steps, None]) for part in found if part is not None]
        is_finite = np.all([np.isfinite(part).all(tuple(range(1, part.ndim))) for part in parts], 0)
        if len(parts) == len(self.info.scene.parts) and is_finite.any():
            (draft := studio.new_draft()).unsaved.append([part[is_finite] for part in parts])
            clip = changed(history.clip, id=secrets.token_hex(8), num_frames=int(is_finite.sum()))
            self.delivery.finish(studio.parcel(draft, studio.describe(clip, None, ())))
        return replace(history, is_drawn_later=True)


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
