"""The numbers that an overlay shows with each frame."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from torchrl_video.core.envs import EnvInfo, EnvSelection, Mask, all_of, any_of
from torchrl_video.core.step import Reset, Signals, Step, Values
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.episodes.entries import Key, quoted
from torchrl_video.frames.host import Array, as_numbers
from torchrl_video.overlays import numbers
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.overlays.numbers import (
    ABSENT,
    COLUMNS,
    EPISODE,
    LAST_OUTCOME,
    OUTCOME,
    RETURN,
    REWARD,
    STEP,
    Numbers,
)


def overlay_fields(keys: Sequence[Key], info: EnvInfo) -> tuple[OverlayField, ...]:
    fields = []
    for key in keys:
        name = "/".join(key)
        plain = OverlayField(name, COLUMNS.get(name), is_action=name == "action")
        fields.append(plain if name in COLUMNS else info.action_fields.get(key, plain))
    return tuple(fields)


class OverlayReader:
    """Sends an event's signals and values through the device buffer, beside the frames.

    So no step reads them from their device, and `table` is current when a frame arrives.
    """

    def __init__(
        self,
        keys: Sequence[Key],
        info: EnvInfo,
        envs: EnvSelection,
        buffer: DeviceBuffer,
        warn: Callable[[Warning], None],
    ) -> None:
        self._keys = [key for key in keys if "/".join(key) not in COLUMNS]
        self._info, self._envs, self._buffer, self._warn = info, envs, buffer, warn
        self.table = OverlayTable(envs.size, len(self._keys), info.in_env)
        self._seen: dict[Key, int] = {}  # How many values each key has that comes with a frame,
        self._late: dict[Key, int] = {}  # and each that is written on seeing it.
        self._missed: set[Key] = set()
        self._steps = 0

    def reset(self, reset: Reset) -> None:
        rows = reset.mask
        self._buffer.push(
            partial(self.table.reset, reset.rows is not None, reset.is_automatic), rows
        )
        if reset.first is not None and self._keys:
            self._discover(reset.first, None)
            self._buffer.push(self.table.set_seen, rows, *self._read(self._seen, reset.first))

    def step(self, step: Step) -> None:
        push, table = self._buffer.push, self.table
        if self._keys:
            self._steps += not step.is_paused  # A probe's steps lack the policy's keys.
            self._discover(step.outputs, step.inputs)
            push(table.set_late, *self._read(self._late, step.inputs))
        push(table.step_into_next if step.shows_next else table.step, *step.signals)
        if self._seen:
            rows = step.signals.moved if self._info.in_env else self._envs.everyone
            push(table.set_seen, rows, *self._read(self._seen, step.outputs))

    def truncate(self, signals: Signals) -> None:
        self._buffer.push(self.table.truncate, signals.done, signals.terminated)

    def _discover(self, outputs: Values, inputs: Values | None) -> None:
        """Make room for the keys that have turned up."""
        for number, key in enumerate(self._keys):
            if key in self._seen or key in self._late:
                continue
            is_action = self._info.in_env and key in self._info.action_keys
            is_late = is_action or outputs.get(key) is None
            source = inputs if is_late else outputs
            if source is not None and (value := source.get(key)) is not None:
                count = (self._late if is_late else self._seen)[key] = _count_values(key, value)
                self._buffer.push(partial(self.table.add_key, number, count, is_late))
            elif self._steps >= 2 and key not in self._missed:
                # A policy's key is missing from random steps, so this is no error.
                self._missed.add(key)
                found = {
                    quoted(k) for v in (outputs, inputs) if v is not None for k in v.all_keys()
                }
                self._warn(
                    UserWarning(
                        f"overlay names {quoted(key)}, which is not in the data, so it is shown "
                        f"empty until it is. The keys are: {', '.join(sorted(found))}."
                    )
                )

    def _read(self, counts: dict[Key, int], values: Values) -> list[Array]:
        size = self._envs.size
        found = [(values.get(key), count) for key, count in counts.items()]
        return [
            None
            if value is None or value.numel() != size * count
            else as_numbers(value).reshape(size, -1)
            for value, count in found
        ]


class OverlayTable:
    """On the host: the numbers of each env's latest image, and of the one that is held."""

    def __init__(self, size: int, keys: int, in_env: bool) -> None:
        self._tracker = EpisodeTracker(size)
        self._live = np.zeros((size, numbers.FIRST_KEY + 2 * keys))
        self._live[:, REWARD] = ABSENT
        self._held = self._live.copy()
        self._seen: list[slice] = []
        self._late: list[slice] = []
        self._is_shown = np.zeros(size, bool)  # The env's latest image is in a clip.
        self._in_env = in_env
        self._has_rewards = False

    def add_key(self, number: int, count: int, is_late: bool) -> None:
        start, place = self._live.shape[1], numbers.FIRST_KEY + 2 * number
        (self._late if is_late else self._seen).append(slice(start, start + count))
        room = np.full((len(self._live), count), ABSENT)
        self._live, self._held = np.hstack([self._live, room]), np.hstack([self._held, room])
        for table in (self._live, self._held):
            table[:, place : place + 2] = start, -count if is_late else count

    def reset(self, is_masked: bool, is_automatic: bool, rows: Mask) -> None:
        if is_automatic:  # The step may have shown it already.
            rows = rows & (self._tracker.length > 0)
        if not any_of(rows):
            return
        if is_masked:
            self.truncate(rows, None)
        ended = rows & (self._tracker.length > 0)
        self._live[ended, LAST_OUTCOME] = self._live[ended, OUTCOME]
        for columns in self._seen:
            self._live[ended, columns] = ABSENT
        self._tracker.reset(rows)
        self._live[rows, OUTCOME] = 0
        self._live[:, EPISODE] = self._tracker.number
        self._is_shown &= ~rows

    def step(self, *signals: Array) -> Mask | None:
        self._has_rewards = signals[-1] is not None
        if (ended := self._tracker.step(Signals(*signals))) is not None:
            self._mark(ended)
        return ended

    def step_into_next(self, *signals: Array) -> None:
        """A step whose image, in an env that is done, is the first of its next episode."""
        if (ended := self.step(*signals)) is not None:
            self.reset(is_masked=False, is_automatic=True, rows=ended)

    def truncate(self, done: Mask, terminated: Mask | None) -> None:
        if (ended := self._tracker.truncate(done, terminated)) is not None:
            self._mark(ended)

    def miss(self) -> None:
        self._tracker.miss()

    def set_seen(self, rows: Mask, *values: Array) -> None:
        for columns, value in zip(self._seen, values, strict=True):
            self._live[rows, columns] = ABSENT if value is None else value[rows]

    def set_late(self, *values: Array) -> None:
        rows = self._is_shown
        for columns, value in zip(self._late, values, strict=True):
            self._live[rows, columns] = ABSENT if value is None else value[rows]
        rows[:] = False

    def hold(self, rows: Mask) -> None:
        np.copyto(self._held, self.latest(), where=rows[:, None])

    def latest(self) -> Numbers:
        live, tracker = self._live, self._tracker
        live[:, STEP] = tracker.length
        live[:, RETURN] = tracker.returns
        live[:, REWARD] = tracker.reward
        if not self._has_rewards:
            live[:, REWARD] = ABSENT
            live[:, RETURN] = tracker.returns if self._in_env else ABSENT
        elif not tracker.length.all():
            live[tracker.length == 0, REWARD] = ABSENT
        if not all_of(tracker.is_exact):
            live[~tracker.is_exact, STEP] = live[~tracker.is_exact, RETURN] = ABSENT
        return live

    def take(self, rows: list[int] | None, is_fresh: bool) -> Numbers:
        """The numbers to send with these envs' images."""
        taken = self.latest() if is_fresh else self._held
        if self._live.shape[1] > numbers.FIRST_KEY:
            taken, sent = taken.copy(), slice(None) if rows is None else rows
            for columns in self._late:
                taken[:, columns] = self._live[:, columns]
                self._live[sent, columns] = ABSENT
            self._is_shown[sent] = True
        return taken if rows is None or len(rows) == len(taken) else taken[rows]

    def _mark(self, ended: Mask) -> None:
        is_terminated = self._tracker.is_terminated[ended]
        self._live[ended, OUTCOME] = np.where(is_terminated, numbers.TERMINATED, numbers.TRUNCATED)


def _count_values(key: Key, value: object) -> int:
    if not isinstance(value, Tensor) or value.is_complex():
        raise TypeError(
            f"overlay shows real numbers, and {quoted(key)} is a {type(value).__name__}. "
            "Name a tensor in it, with a tuple as the key."
        )
    count = value[0].numel()
    if not 0 < count <= numbers.MAX_VALUES:
        raise ValueError(
            f"{quoted(key)} has {count} values for each env, and overlay shows 1 to "
            f"{numbers.MAX_VALUES}. Write those that matter under a key of their own."
        )
    return count
