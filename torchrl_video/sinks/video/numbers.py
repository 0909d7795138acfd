"""The numbers that belong to each frame, for its overlay and its curves."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import Mask, all_of, any_of
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.readings import Reading
from torchrl_video.core.step import Reset, Signals, Step, Values
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.media import lettering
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
    TEXT_VALUES,
    Numbers,
)
from torchrl_video.runs.curves import Curve
from torchrl_video.sinks.video.options import VideoOptions


class NumbersReader:
    """Sends an event's signals and values through the device buffer, beside the frames.

    So no step reads them from their device, and `table` is current when a frame arrives.

    Attributes:
        keys: Those that are read from events. The overlay's come first.
        has_news: `fields` has changed since it was last called.
    """

    def __init__(
        self,
        options: VideoOptions,
        info: EnvInfo,
        envs: EnvSelection,
        buffer: DeviceBuffer,
        warn: Callable[[Warning], None],
    ) -> None:
        named = dict.fromkeys((*options.overlay, *options.curves))
        self.keys = [key for key in named if "/".join(key) not in COLUMNS]
        self.has_news = True
        self._options, self._info, self._envs = options, info, envs
        self._buffer, self._warn = buffer, warn
        has_totals = bool(options.overlay) or len(self.keys) < len(named)
        self.table = NumbersTable(envs.size, len(self.keys), info.in_env, has_totals)
        self._seen: dict[Key, int] = {}  # How many values each key has that comes with a frame,
        self._late: dict[Key, int] = {}  # and each that is written on seeing it.
        self._letters: dict[Key, int] = {}
        self._unknown = list(self.keys)
        self._missed: set[Key] = set()
        self._steps = 0
        self._pack = lru_cache(maxsize=1024)(partial(_pack_text, options.font, warn))

    def fields(self) -> tuple[OverlayField, ...]:
        """What the overlay shows, as far as the events so far have told."""
        self.has_news, fields = False, []
        for key in self._options.overlay:
            name = "/".join(key)
            field = OverlayField(name, COLUMNS.get(name), is_action=name == "action")
            if name not in COLUMNS:
                field = self._info.action_fields.get(key, field)
            if key in self._letters:
                field = field._replace(letters=self._letters[key])
            else:
                field = field._replace(values=(self._seen | self._late).get(key, field.values))
            fields.append(field)
        return tuple(fields)

    def reset(self, reset: Reset) -> None:
        rows = reset.mask
        self._buffer.push(
            self.table.reset, rows, given=(reset.rows is not None, reset.is_automatic)
        )
        if reset.first is not None and self.keys:
            self._discover(reset.first, None)
            self._buffer.push(self.table.set_seen, rows, *self._read(self._seen, reset.first))

    def look_at(self, step: Step) -> None:
        """Make room for the keys that turn up in a step, before any frame of it is taken."""
        if self._unknown:
            self._steps += not step.is_paused  # A probe's steps lack the policy's keys.
            self._discover(step.outputs, step.inputs)

    def step(self, step: Step) -> None:
        push, table = self._buffer.push, self.table
        if self._late:
            push(table.set_late, *self._read(self._late, step.inputs))
        push(table.step_into_next if step.shows_next else table.step, *step.signals)
        if self._seen:
            rows = step.signals.moved if self._info.in_env else self._envs.everyone
            push(table.set_seen, rows, *self._read(self._seen, step.outputs))

    def truncate(self, signals: Signals) -> None:
        self._buffer.push(self.table.truncate, signals.done, signals.terminated)

    def miss(self) -> None:
        self._buffer.push(self.table.miss)

    def curves(self, rows: Sequence[Numbers], row: int) -> dict[str, Curve]:
        """From what `table` gave for each frame of one env's clip, which has just ended."""
        last = self.table.latest()[row]
        table = np.full((len(rows) + 1, len(last)), ABSENT)
        whole = next((n for n, own in enumerate(rows) if len(own) == len(last)), len(rows))
        for number, own in enumerate(rows[:whole]):  # Not all keys had turned up yet.
            table[number, : len(own)] = own
        table[whole:] = [*rows[whole:], last]
        table[table == ABSENT] = np.nan
        curves = {}
        for key in self._options.curves:
            start, count = COLUMNS.get(name := "/".join(key), 0), 1
            if name not in COLUMNS:
                start, count = numbers.place_of(last.tolist(), self.keys.index(key))
            values = (table[1:] if count < 0 else table[:-1])[:, start : start + abs(count)]
            values = values if count else np.full((len(rows), 1), np.nan)  # It is yet to come.
            with np.errstate(over="ignore"):
                curves[name] = Curve(values.astype("<f4").tobytes(), values.shape[1])
        return curves

    def _discover(self, outputs: Values, inputs: Values | None) -> None:
        for key in list(self._unknown):
            is_action = self._info.in_env and key in self._info.action_keys
            is_late = is_action or outputs.reading(key) is None
            source = inputs if is_late else outputs
            if source is not None and (reading := source.reading(key)) is not None:
                count = self._count_values(key, reading)
                (self._late if is_late else self._seen)[key] = count
                self._unknown.remove(key)
                self.has_news = True
                self._buffer.push(self.table.add_key, given=(self.keys.index(key), count, is_late))
            elif self._steps >= 2 and key not in self._missed:
                # A policy's key is missing from random steps, so this is no error.
                self._missed.add(key)
                found = {
                    quoted(k) for v in (outputs, inputs) if v is not None for k in v.all_keys()
                }
                self._warn(
                    UserWarning(
                        f"{self._argument(key)} names {quoted(key)}, which is not in the data, so "
                        f"it is empty until it is. The keys are: {', '.join(sorted(found))}."
                    )
                )

    def _count_values(self, key: Key, reading: Reading) -> int:
        values, argument = reading.values, self._argument(key)
        first = values[0]
        if isinstance(first, str) and argument == "overlay":
            self._letters[key] = max(1, *(len(str(text)) for text in values))
            return TEXT_VALUES
        is_complex = values.is_complex() if isinstance(values, Tensor) else values.dtype.kind == "c"
        if reading.has_objects or is_complex:
            raise TypeError(
                f"{argument} takes real numbers{' and text' * (argument == 'overlay')}, and "
                f"{quoted(key)} is a {type(first).__name__}. Name a tensor in it, with a tuple as "
                "the key."
            )
        count = len(first.reshape(-1))
        if not 0 < count <= numbers.MAX_VALUES:
            raise ValueError(
                f"{quoted(key)} has {count} values for each env, and {argument} takes 1 to "
                f"{numbers.MAX_VALUES}. Write those that matter under a key of their own."
            )
        return count

    def _argument(self, key: Key) -> str:
        return "curves" if key in self._options.curves else "overlay"

    def _read(self, counts: dict[Key, int], source: Values) -> list[Array]:
        """For each key, a table of its values and the envs that have any."""
        arrays: list[Array] = []
        for key, count in counts.items():
            table = present = None
            if (reading := source.reading(key)) is not None:
                values, present = reading
                if reading.has_objects:
                    table = np.array([self._pack(str(text)) for text in values])
                else:
                    table = values if values.ndim == 2 else values.reshape(self._envs.size, -1)
            arrays += (table if table is not None and table.shape[1] == count else None, present)
        return arrays


def _pack_text(font: str | None, warn: Callable[[Warning], None], text: str) -> Numbers:
    if (warning := lettering.glyph_warning(text, font)) is not None:
        warn(warning)
    return numbers.pack_text(text)


class NumbersTable:
    """On the host: the numbers of each env's latest image, and of the one that is held.

    Args:
        has_totals: The step, the reward and the return are wanted.
    """

    def __init__(self, size: int, keys: int, in_env: bool, has_totals: bool) -> None:
        self._tracker = EpisodeTracker(size)
        self._live = np.zeros((size, numbers.FIRST_KEY + 2 * keys))
        self._live[:, REWARD] = ABSENT
        self._held = self._live.copy()
        self._seen: list[slice] = []
        self._late: list[slice] = []
        self._is_shown = np.zeros(size, bool)  # The env's latest image is in a clip.
        self._in_env, self._has_totals = in_env, has_totals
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

    def step(self, moved: Mask, done: Mask, terminated: Mask, reward: Array) -> Mask | None:
        self._has_rewards = reward is not None
        signals = Signals(moved, done, terminated, reward if self._has_totals else None)
        if (ended := self._tracker.step(signals)) is not None:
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

    def set_seen(self, rows: Mask, *arrays: Array) -> None:
        self._set(self._seen, rows, arrays)

    def set_late(self, *arrays: Array) -> None:
        if any_of(rows := self._is_shown):
            self._set(self._late, rows, arrays)
            rows.fill(False)

    def hold(self, rows: Mask) -> None:
        np.copyto(self._held, self.latest(), where=rows[:, None])

    def latest(self) -> Numbers:
        live, tracker = self._live, self._tracker
        if not self._has_totals:
            return live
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
        """A copy of the numbers that go with these envs' images."""
        live, source = self._live, self.latest() if is_fresh else self._held
        sent = slice(None) if rows is None or len(rows) == len(live) else np.array(rows)
        taken = source[sent].copy()
        for columns in self._late:
            if not is_fresh:
                taken[:, columns] = live[sent, columns]
            live[sent, columns] = ABSENT
        self._is_shown[sent] = True
        return taken

    def _set(self, places: list[slice], rows: Mask, arrays: Sequence[Array]) -> None:
        """A text holds until the next, or until its episode ends."""
        live, is_everyone = self._live, all_of(rows)
        for number, columns in enumerate(places):
            values, present = arrays[2 * number], arrays[2 * number + 1]
            if values is not None and present is None and is_everyone:
                live[:, columns] = values
                continue
            if columns.stop - columns.start != TEXT_VALUES:
                live[rows, columns] = ABSENT
            if values is not None:
                given = rows if present is None else rows & present
                live[given, columns] = values[given]

    def _mark(self, ended: Mask) -> None:
        is_terminated = self._tracker.is_terminated[ended]
        self._live[ended, OUTCOME] = np.where(is_terminated, numbers.TERMINATED, numbers.TRUNCATED)
