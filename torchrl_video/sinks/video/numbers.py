"""The numbers that belong to each frame, for its overlay and its curves."""

from collections.abc import Sequence

import numpy as np

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask, all_of, any_of
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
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
from torchrl_video.runs.ledger_format import UNCOUNTED
from torchrl_video.sinks.video.camera import Rows
from torchrl_video.sinks.video.numbers_reader import Track, keys_to_read
from torchrl_video.sinks.video.options import VideoOptions


class NumbersTable:
    """The numbers of each env's latest image, and of the one that is held."""

    def __init__(self, options: VideoOptions, info: EnvInfo, size: int, tracker: Tracker) -> None:
        self._options, self._info, self._tracker = options, info, tracker
        self._keys = keys_to_read(options)
        self._has_totals = bool(options.overlay) or len(self._keys) < len(options.curves)
        self._live = np.zeros((size, numbers.FIRST_KEY + 2 * len(self._keys)))
        self._live[:, REWARD] = ABSENT
        self._live[:, RETURN] = 0 if info.in_env else ABSENT
        self._held = self._live.copy()
        self._places: dict[Track, slice] = {}
        self._chosen: list[slice] = []
        self._is_shown = np.zeros(size, bool)  # The env's latest image is in a clip.
        self._has_news = True
        self._has_rewards = False

    def make_room(self, step: Step) -> bool:
        """For the tracks that are new in this step. Return whether `fields` has changed."""
        for track, _, _ in step.extras:
            if track not in self._places:
                self._add_track(track)
        return self._has_news

    def fields(self) -> tuple[OverlayField, ...]:
        """What the overlay shows, as far as the steps so far have told."""
        self._has_news, fields = False, []
        tracks = {track.key: track for track in self._places}
        for key in self._options.overlay:
            name, track = "/".join(key), tracks.get(key)
            field = OverlayField(name, COLUMNS.get(name), is_action=name == "action")
            if name not in COLUMNS:
                field = self._info.action_fields.get(key, field)
            if track is not None and track.letters is not None:
                field = field._replace(letters=track.letters)
            elif track is not None:
                field = field._replace(values=track.width)
            fields.append(field)
        return tuple(fields)

    def add(self, step: Step, ended: Mask | None) -> None:
        """Call this while the tracker still has the episodes that the step's ``first`` replaces."""
        tracker, live = self._tracker, self._live
        if step.moved is not None and self._chosen and any_of(self._is_shown):
            acted = self._is_shown
            if step.first is not None:
                acted = acted & (step.moved | ~step.first)
            self._set(step, acted, is_chosen=True)
            self._is_shown.fill(False)
        if self._has_totals and (step.moved is not None or step.gap is not None):
            self._set_totals(step)
        if ended is not None:
            is_terminated = tracker.is_terminated[ended]
            live[ended, OUTCOME] = np.where(is_terminated, numbers.TERMINATED, numbers.TRUNCATED)
        if step.first is not None:
            self._begin(step.first)
        if step.extras:
            rows = step.first if step.moved is None else step.moved
            if step.first is not None:
                rows = rows | step.first
            self._set(step, rows if self._info.in_env else rows | True, is_chosen=False)

    def hold(self, rows: Mask) -> None:
        np.copyto(self._held, self._live, where=rows[:, None])

    def take(self, rows: Rows, is_fresh: bool) -> Numbers:
        """A copy of the numbers that go with these envs' images."""
        live = self._live
        sent = slice(None) if rows is None or len(rows) == len(live) else rows
        taken = (live if is_fresh else self._held)[sent].copy()
        for columns in self._chosen:
            if not is_fresh:
                taken[:, columns] = live[sent, columns]
            live[sent, columns] = ABSENT
        self._is_shown[sent] = True
        return taken

    def after_last(self, row: int | None, is_full: bool) -> Numbers:
        """What follows the last frame of an env's clip, or of a grid's."""
        last = self._live.copy() if row is None else self._live[[row]]
        if is_full:
            last[:, EPISODE] = -1  # It may have been full long before the episode ended.
        return last

    def curves(self, rows: Sequence[Numbers], row: int) -> dict[str, Curve]:
        """From what `take` gave for each frame of one env's clip, which has just ended."""
        last = self._live[row]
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
                start, count = numbers.place_of(last.tolist(), self._keys.index(key))
            values = (table[1:] if count < 0 else table[:-1])[:, start : start + abs(count)]
            values = values if count else np.full((len(rows), 1), np.nan)  # It is yet to come.
            with np.errstate(over="ignore"):
                curves[name] = Curve(values.astype("<f4").tobytes(), values.shape[1])
        return curves

    def _add_track(self, track: Track) -> None:
        start, place = self._live.shape[1], numbers.FIRST_KEY + 2 * self._keys.index(track.key)
        self._places[track] = columns = slice(start, start + track.width)
        self._chosen += [columns] * track.is_chosen
        room = np.full((len(self._live), track.width), ABSENT)
        self._live, self._held = np.hstack([self._live, room]), np.hstack([self._held, room])
        for table in (self._live, self._held):
            table[:, place : place + 2] = start, -track.width if track.is_chosen else track.width
        self._has_news = True

    def _set_totals(self, step: Step) -> None:
        live, tracker = self._live, self._tracker
        if step.moved is not None:
            self._has_rewards = step.reward is not None
            if step.reward is None or tracker.counted is None:
                live[:, REWARD] = ABSENT if step.reward is None else step.reward
            else:
                np.copyto(live[:, REWARD], step.reward, where=tracker.counted)
        live[:, STEP] = tracker.length
        live[:, RETURN] = tracker.returns if self._has_rewards or self._info.in_env else ABSENT
        if step.reward is UNCOUNTED:
            live[:, REWARD] = live[:, RETURN] = ABSENT
        if 0 in tracker.is_exact.tobytes():
            live[~tracker.is_exact, STEP] = live[~tracker.is_exact, RETURN] = ABSENT

    def _begin(self, rows: Mask) -> None:
        live, ended = self._live, rows & (self._tracker.length > 0)
        live[ended, LAST_OUTCOME] = live[ended, OUTCOME]
        live[ended, EPISODE] += 1
        for track, columns in self._places.items():
            if not track.is_chosen:
                live[ended, columns] = ABSENT
        live[rows, OUTCOME] = live[rows, STEP] = 0
        live[rows, REWARD] = ABSENT
        live[rows, RETURN] = 0 if self._has_rewards or self._info.in_env else ABSENT
        self._is_shown &= ~rows

    def _set(self, step: Step, rows: Mask, is_chosen: bool) -> None:
        """A text holds until the next, or until its episode ends."""
        live, is_everyone = self._live, all_of(rows)
        for track, values, present in step.extras:
            if track.is_chosen is not is_chosen:
                continue
            columns = self._places[track]
            if values is not None and present is None and is_everyone:
                live[:, columns] = values
                continue
            if track.width != TEXT_VALUES:
                live[rows, columns] = ABSENT
            if values is not None:
                given: Array = rows if present is None else rows & present
                live[given, columns] = values[given]
