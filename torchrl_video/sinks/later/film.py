"""The film that takes states, and hands on only those of the clips that are wanted."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import quoted
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.rollout import Outlook
from torchrl_video.core.tracker import Counts, Tracker
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.keep import Verdict
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.runs.clip import Clip
from torchrl_video.scenes.view import MujocoView
from torchrl_video.sinks.later.pool import Pool, fit_for
from torchrl_video.sinks.later.studio import Studio
from torchrl_video.sinks.later.takes import Takes
from torchrl_video.sinks.video.film import Film, Returns, Route
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.takes import Take
from torchrl_video.states.description import Description
from torchrl_video.states.draft import StatesDraft
from torchrl_video.states.files import States

_SAVE_WRITES, _SAVE_SECONDS = 64, 1.0
_SAVES_PER_WRITE = 2  # So that no step pays for all of many open clips.


class _Saved(NamedTuple):
    """What an open take has on disk."""

    draft: StatesDraft
    description: Description


class _Piece(NamedTuple):
    """The record of some frames on their way to the host. ``step`` is that of a clip that ends."""

    saved: _Saved
    is_last: bool
    step: int | None = None


class StateFilm(Film):
    """The states stay where they are, in a pool whose last columns are returns and any numbers.

    Without ``keep``, all are wanted, so they go to disk as they come and a kill loses few.
    """

    takes: Takes

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery, tracker: Tracker):
        super().__init__(options, info, delivery, tracker)
        assert info.scene is not None
        self.keys, self._draw, self._tracker = tuple(info.scene.parts), info.scene.draw, tracker
        self.transfer: Transfer[_Piece] = Transfer(self._arrive)
        self._studio = Studio(options, info.scene, self.describer.encoding, delivery)
        self.takes, self._pool = Takes([None]), Pool(1)
        self._saved: dict[int, _Saved] = {}
        self._fields: tuple[OverlayField, ...] = ()
        self._held: list[Array] = [None] * len(self.keys)
        self._shapes: list[tuple[int, ...]] = []
        self._frames = np.zeros(1, np.int64)  # Those of each take, if they are limited.
        self._due: list[int] = []  # The slots that are yet to be saved in this turn.
        self._unsaved_writes, self._saved_at = 0, time.monotonic()

    def watch(self, envs: EnvSelection, is_grid: bool) -> None:
        goes_on = bool(self.takes)  # The one clip of a grid, whose frames are to change size.
        if goes_on:
            self.end(self.takes.is_open.copy(), self.takes.is_open.copy())
        self._envs, self._is_grid = envs, is_grid
        self.takes = Takes([None] if is_grid else envs.indices)
        slots = len(self.takes.is_open)
        self._pool, self._held, self._shapes = Pool(slots), [None] * len(self.keys), []
        self.is_full, self._frames = np.zeros(slots, bool), np.zeros(slots, np.int64)
        self._due = []
        self.routes.clear()

    def check(self, values: Values) -> None:
        parts = self._read(values)
        if isinstance(self._draw, MujocoView):  # Zeros will do, and need no wait for a device.
            zeros = [np.zeros((1, 1, *part.shape[1:])) for part in parts]
            self._draw.check(States(self._studio.blank, zeros, None).of(0, 0))

    def show(self, fields: tuple[OverlayField, ...]) -> None:
        self._fields = fields

    @property
    def has_frames(self) -> bool:
        return bool(self._saved) or bool(self._pool.counts.any())

    def begin(
        self, slots: Mask, episodes: Counts | None, earned: Returns | None, is_whole: bool
    ) -> None:
        self.takes.begin(slots, episodes, earned, is_whole)
        self.routes.clear()

    def hold(self, values: Values, rows: Mask) -> None:
        for number, part in enumerate(self._read(values)):
            if self._held[number] is None:
                with torch.inference_mode(False):
                    self._held[number] = host.copy(part)
            else:
                held, places = fit_for(self._held[number], part), rows.nonzero()[0]
                host.put(held, places, host.take(part, places))
                self._held[number] = held
        if self.numbers is not None:
            self.numbers.hold(rows)

    def write(self, route: Route, values: Values | None, returns: Returns) -> None:
        """Each row has the dimension of the envs that its frame shows."""
        parts, slots = self._held if values is None else self._read(values), route.rows
        if parts[0] is None:
            return
        if slots is None:
            rows = [*[part[None] for part in parts], returns[:1]]
        elif len(slots) == len(returns):
            rows = [*[part[:, None] for part in parts], returns]
        else:
            rows = [*[host.take(part, slots)[:, None] for part in parts], returns[slots]]
        if self.numbers is not None:
            taken = self.numbers.take(slots, is_fresh=values is not None)
            rows.append(taken[None] if slots is None else taken[:, None])
        self._pool.add(route.slots.nonzero()[0] if slots is None else slots, rows)
        if (most := self._options.timing.max_frames) is not None:
            self._frames += route.slots
            if (is_full := self._frames >= most).tobytes() != self.is_full.tobytes():
                self.is_full = is_full
                self.routes.clear()
        if self._options.timing.keep is None:
            self._save_some()

    def write_many(self, outlook: Outlook, firsts: Counts, counts: Counts, skip: int) -> None:
        if not counts.any():
            return
        slots = np.arange(len(counts)).repeat(counts)
        times = (firsts - (counts.cumsum() - counts) * skip)[slots] + np.arange(len(slots)) * skip
        parts = [outlook.rollout.pick(key, times, slots)[:, None] for key in self.keys]
        self._pool.add_many(counts, [*parts, outlook.returns.take(times * len(counts) + slots)])
        self.settle()

    def may_win(self, outlook: Outlook, is_filmed: Mask) -> Mask | None:
        if (contest := self._delivery.contest) is None:
            return None
        rows, is_first = outlook.rollout.rows, outlook.rollout.earlier[0] == 0
        is_broken, wanted = is_first & self.takes.broken()[rows], np.zeros_like(is_filmed)
        is_whole = (~is_first | self.takes.is_whole[rows]) & ~is_broken
        ends = slice(None) if is_filmed.all() else is_filmed.nonzero()[0]
        wanted[ends] = contest.shortlist(*outlook.of(ends), is_whole[ends])
        wanted[is_broken] = True
        return wanted

    def end(self, slots: Mask, has_run_out: Mask) -> None:
        contest = self._delivery.contest
        wanted = slots if contest is None else self._shortlist(slots)
        for slot in wanted.nonzero()[0].tolist():
            self._finish(self.takes[slot], has_run_out.item(slot))
        self._forget(slots)

    def drop(self, slots: Mask) -> None:
        if dropped := [*filter(slots.item, self._saved)]:
            self.transfer.drain()
        for slot in dropped:
            self._saved.pop(slot).draft.remove()
        self._forget(slots)

    def abort(self) -> None:
        """Nothing can be said of them, so only a recorder that wants all clips gets these."""
        self.transfer.drain()
        for take in self.takes.values() if self._options.timing.keep is None else ():
            self._send(take, self._pool.places(take.slot), {"complete": False})
        self._forget(self.takes.is_open.copy())

    def settle(self) -> None:
        for slot in (
            self._pool.counts.nonzero()[0].tolist() if self._options.timing.keep is None else ()
        ):
            self._save(slot)
        self.transfer.drain()

    def _read(self, values: Values) -> list[Array]:
        parts = [*map(values.images, self.keys)]
        if (shapes := [*map(np.shape, parts)]) != self._shapes:
            self._learn(shapes)
        return parts

    def _learn(self, shapes: list[tuple[int, ...]]) -> None:
        for key, old, new in zip(self.keys, self._shapes, shapes, strict=False):
            if old != new:
                raise ValueError(
                    f"The state {quoted(key)} had shape {tuple(old[1:])} for each env, and now has "
                    f"{tuple(new[1:])}. For render_later it must keep its shape, so pad it."
                )
        self._shapes = shapes

    def _forget(self, slots: Mask) -> None:
        self._pool.clear(slots.nonzero()[0])
        self.takes.forget(slots)
        if self._options.timing.max_frames is not None:
            self._frames[slots], self.is_full[slots] = 0, False
        self.routes.clear()

    def _shortlist(self, slots: Mask) -> Mask:
        """Those of these takes that may win the contest, without any work for the others."""
        assert self._delivery.contest is not None
        places = (slots & self._tracker.has_steps).nonzero()[0]
        rows, info = self._tracker.outcomes(slots)
        wanted = slots & self.takes.broken()
        is_whole = (self.takes.is_whole & ~wanted)[places]
        wanted[places] |= self._delivery.contest.shortlist(rows, info, is_whole)
        return wanted

    def _finish(self, take: Take, has_run_out: bool) -> None:
        if len(places := self._note_frames(take)) or take.slot in self._saved:
            self._send(take, places, self._last_fields(take, has_run_out))

    def _note_frames(self, take: Take) -> Array:
        """Tell a take of the frames that it has in the pool, and return their places."""
        if len(places := self._pool.places(take.slot)):
            returns, *numbers = self._pool.read(places, slice(len(self.keys), None))
            take.num_frames += len(places)
            if take.returns is not None:
                take.returns.append(returns)
            if self._options.curves:
                take.numbers += list(numbers[0][:, 0])
        return places

    def _send(self, take: Take, places: Array, fields: dict[str, Any]) -> None:
        if not len(places) and take.slot not in self._saved:
            return
        draft, description = self._saved_of(take)
        clip = self.describer.at_end(take, description.clip, fields)
        if self._is_wanted(clip):
            last = self._last_numbers(take)
            ended = replace(
                description, clip=clip, last_numbers=None if last is None else last.tolist()
            )
            step = self.step_then if take.step is None else take.step
            if step is None and (self.transfer.waiting or Tensor in map(type, self._held)):
                step = self._delivery.numbering.peek()
            self.transfer.put(_Piece(_Saved(draft, ended), True, step), self._piece(places))
        del self._saved[take.slot]

    def _is_wanted(self, clip: Clip) -> bool:
        """A function is asked here, so that the states that it refuses never leave their device."""
        verdict = Verdict(self._options.timing.keep)
        return self._delivery.log.reporting(partial(verdict.wants, clip)) is not False

    def _save_some(self) -> None:
        self._unsaved_writes += 1
        is_time = time.monotonic() > self._saved_at + _SAVE_SECONDS
        if not self._due and (is_time or self._unsaved_writes >= _SAVE_WRITES):
            self._due = self._pool.counts.nonzero()[0].tolist()
            self._unsaved_writes, self._saved_at = 0, time.monotonic()
        for _ in range(min(_SAVES_PER_WRITE, len(self._due))):
            self._save(self._due.pop())

    def _save(self, slot: int) -> None:
        """An interrupt may cost the clip these frames, then its last, but repeats none."""
        if self.takes.is_open[slot] and (piece := self._piece(self._note_frames(self.takes[slot]))):
            saved = self._saved_of(self.takes[slot])
            self._pool.clear(np.array([slot]))
            self.transfer.put(_Piece(saved, False), piece)

    def _saved_of(self, take: Take) -> _Saved:
        if take.slot not in self._saved:
            clip, name = self.describer.while_open(take), self.describer.file_name(take)
            description = self._studio.describe(clip, name, self._fields)
            self._saved[take.slot] = _Saved(self._studio.new_draft(), description)
        return self._saved[take.slot]

    def _piece(self, places: Array) -> list[Array]:
        if not len(places):
            return []
        parts = self._pool.read(places, slice(len(self.keys)))
        return parts + (self._pool.read(places, slice(-1, None)) if self._options.overlay else [])

    def _arrive(self, piece: _Piece, arrays: list[Array]) -> None:
        draft, description = piece.saved
        if arrays and not draft.has_last_piece:  # An interrupt has it sent again.
            draft.has_last_piece = piece.is_last
            draft.unsaved.append([array.copy() for array in arrays])
        if not piece.is_last:
            self._delivery.log.reporting(partial(draft.save, description))
        elif not draft.is_delivered:
            self._delivery.finish(self._studio.parcel(draft, description), step=piece.step)
            draft.is_delivered = True
