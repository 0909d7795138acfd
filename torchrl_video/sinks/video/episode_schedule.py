"""Clips that follow the episodes of each env, or windows of steps."""

from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.masks import Mask, any_of, unless_empty
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.rollout import Outlook
from torchrl_video.core.sink import Cut
from torchrl_video.core.step import Step
from torchrl_video.core.triggers import EpisodeChoice
from torchrl_video.core.values import Values
from torchrl_video.sinks.video.film import Returns, Route
from torchrl_video.sinks.video.schedule import Schedule
from torchrl_video.sinks.video.takes import Take

_NEVER = 2**62


class Choice(NamedTuple):
    """What becomes of a move's frames: those that are written, and those that are held."""

    route: Route | None
    held: Mask | None


class EpisodeSchedule(Schedule):
    """Each env has at most one take, which keeps its frames 0, skip, ... and its last.

    A take's counts are kept as readings of one clock, which goes on by one in each move. So while
    nothing begins or ends, a move changes nothing else, and its choice is that of ``skip`` ago.
    """

    _completes_on_reset = False

    def watch(self, envs: EnvSelection) -> None:
        self._film.watch(envs, is_grid=False)
        self._start(envs.size)

    def _start(self, slots: int) -> None:
        timing = self._timing
        self._choice = EpisodeChoice(timing.episode_trigger, default=timing.step_trigger is None)
        self._asked_early: dict[int, bool] = {}
        self._clock = 0
        self._is_open = np.zeros(slots, bool)
        self._began = np.zeros(slots, np.int64)  # When it had no step.
        self._origin = np.zeros(slots, np.int64)  # When its next frame would have been its first.
        self._ends = np.full(slots, _NEVER)  # When its window is over.
        self._next_end = _NEVER
        # Its latest frame is held, and is not in the clip. A first frame waits like this for a
        # move, and any other in case it turns out to be the last.
        self._is_held: Mask | None = None
        self._wanted = self._is_open
        self._always_waits = timing.step_trigger is not None or self._quota is not None
        self.is_waiting = self._always_waits

    def prepare(self, step: Step) -> None:
        if step.moved is None or step.frames is None:
            return
        if self._timing.step_trigger is not None and self._fires(self._moves):
            # As in Gymnasium, a trigger ends the clip that is open.
            starting = step.moved & ~self._tracker.is_over
            self._close(starting & (self._began < self._clock))
            self._open(starting & ~self._is_open, is_whole=True)
        if self._quota is not None:  # Until its first move, a dump may yet make room for it.
            self._drop(self._is_open & step.moved & ~self._slots_of(self._quota.is_within))
        self.is_waiting = self._always_waits
        if self._is_held is not None:
            waiting = self._is_held & (self._began == self._clock)
            if any_of(firsts := waiting & step.moved):
                self._is_held = unless_empty(self._is_held & ~firsts)
                self._film.write(self._film.route(firsts), None, self._tracker.returns)
            self.is_waiting |= waiting.tobytes() != firsts.tobytes()

    def add(self, step: Step, ended: Mask | None) -> None:
        film = self._film
        if step.moved is not None and step.frames is not None:
            self.count, self.steps = self.count + 1, self.steps + 1
            choice, phase = None, self._clock % self._skip
            if film.takes:
                is_steady = (
                    step.done is None and step.first is None and self._clock + 1 < self._next_end
                )
                if not is_steady or 0 in step.moved.tobytes() + step.has_frame.tobytes():
                    choice = self._choose(step, ended)
                elif (choice := film.routes.get(phase)) is None:
                    choice = film.routes[phase] = self._choose(step, None)
                else:
                    self._is_held = choice.held
            self._clock += 1
            if choice is not None:
                if choice.held is not None:
                    self._hold(step, choice.held)
                if choice.route is not None:
                    self._write(step, choice.route)
                if self._clock >= self._next_end:
                    self._close(self._ends == self._clock)
        elif step.moved is not None or (step.gap is not None and step.first is None):
            self._miss()
        if ended is not None:
            self._end(step, ended)
        if step.first is not None:
            self._before_begin(step)

    def begin(self, step: Step) -> None:
        self.count += step.moved is None and step.frames is not None and step.gap is None
        if not any_of(slots := self._wanted & ~self._is_open):
            return
        self._open(slots, is_whole=step.frames is not None and step.gap is None)
        if step.frames is not None and any_of(shown := slots & step.has_frame):
            self._origin -= shown
            self._is_held = shown if self._is_held is None else self._is_held | shown
            self._film.hold(step.frames, self._film.rows_of(shown))
            self.is_waiting = True

    def plan(self, outlook: Outlook) -> tuple[list[int], Mask]:
        """The steps that `leap` cannot take, and whether the episode after each end is wanted."""
        rollout, wanted = outlook.rollout, self._choice.ask(outlook.next_numbers)
        counts, previous = rollout.earlier
        is_filmed = np.where(counts > 0, wanted[previous], self._is_open[rollout.rows])
        matters = self._film.may_win(outlook, is_filmed)
        times = rollout.times[is_filmed | wanted if matters is None else matters]
        return np.unique(times).tolist(), wanted

    def leap(self, outlook: Outlook, wanted: Mask, start: int, stop: int) -> None:
        """Take these steps at once, after `prepare` and the tracker. They make no clip."""
        rollout, film, skip, steps = outlook.rollout, self._film, self._skip, stop - start
        if steps:
            last = rollout.last_ends(start, stop)
            is_new, firsts = last >= 0, start + (self._origin - self._clock) % skip
            self._drop(is_new & self._is_open)
            firsts[is_new] = rollout.times[last[is_new]]
            is_new[is_new] = wanted[last[is_new]]
            film.begin(is_new, self._tracker.number, np.zeros(len(last)), is_whole=True)
            self._is_open |= is_new
            origins = self._clock + firsts[is_new] - start
            self._origin[is_new], self._began[is_new] = origins, origins + 1
            self._clock, self.count = self._clock + steps, self.count + steps
            self.steps += steps
            shown, waits = self._is_open & ~film.is_full, self._began == self._clock
            counts = (stop - firsts + skip - 1) // skip * (shown & ~waits)
            film.write_many(outlook, firsts, counts, skip)
            self._is_held = unless_empty(shown & (waits | ((stop - 1 - firsts) % skip > 0)))
            if self._is_held is not None:
                film.hold(rollout.frames_at(stop - 1), self._is_held)
            self.is_waiting = True
        if stop < len(rollout.done):
            ends = rollout.ends(stop, stop + 1)
            self._choice.remember(rollout.rows[ends], outlook.next_numbers[ends], wanted[ends])

    def cut(self, why: Cut) -> None:
        trial, running = self._info.trial_steps, self._is_open & (self._began < self._clock)
        dropped, ends = running & (why is Cut.DISCARD), self._ends.copy()
        if why is Cut.CLOSE or (why is Cut.EXIT and self._moves <= trial):
            dropped = running & (self._clock - self._began <= trial) & ~self._tracker.is_over
        self._close(running & ~dropped)
        self._drop(dropped)
        self._open(running, is_whole=False)  # The rest of each makes a clip of its own.
        self._ends, self._next_end = ends, ends.min()

    def may_render(self, step: Step, moves_before: int) -> bool:
        timing = self._timing
        if self._film.takes or (
            self._may_begin_in(step) and (timing.episode_trigger or not timing.step_trigger)
        ):
            return True
        if timing.step_trigger is None or step.moved is None or step.frames is None:
            return False
        number = self._moves + moves_before
        fires = self._asked_early[number] = self._fires(number)
        return fires

    def last_frames(self, rows: Mask | None) -> Mask | None:
        if self._is_held is None:
            return None
        slots = self._is_held & (self._began < self._clock)
        last: Mask | None = unless_empty(slots if rows is None else slots & rows)
        return last

    def describe(self, take: Take) -> dict[str, Any]:
        is_same = take.episode == self._tracker.number.item(take.slot)
        return self._outcome(take.slot) if is_same else {"episode": None}

    def show(self, frames: Values) -> None:
        film, returns = self._film, self._tracker.returns
        slots = self._is_open & ((self._clock - self._origin) % self._skip == 0)
        if self._is_held is not None and any_of(
            firsts := self._is_held & (self._began == self._clock)
        ):
            self._is_held = unless_empty(self._is_held & ~firsts)
            film.write(film.route(firsts), None, returns)
        if any_of(slots := slots & ~film.is_full):
            film.write(film.route(slots), frames, returns)

    def renumber(self, changed: Mask) -> None:
        waiting = changed & (~self._is_open | (self._began == self._clock))
        wanted = self._choice.wanted(waiting, self._tracker)
        if self._timing.episode_trigger is not None:  # It has chosen by other numbers.
            self._close(waiting & ~wanted)
            self._open(wanted & ~self._is_open, is_whole=False)
        for slot in (waiting & self._is_open).nonzero()[0].tolist():
            self._film.takes[slot].episode = self._tracker.number.item(slot)

    @property
    def _moves(self) -> int:
        return self._tracker.steps

    def _slots_of(self, envs: Mask) -> Mask:
        return envs

    def _may_begin_in(self, step: Step) -> bool:
        return step.first is not None

    def _fires(self, number: int) -> bool:
        assert self._timing.step_trigger is not None
        answer = self._asked_early.pop(number, None)
        return bool(self._timing.step_trigger(number)) if answer is None else answer

    def _choose(self, step: Step, ended: Mask | None) -> Choice:
        timing, film = self._timing, self._film
        shown = step.moved & step.has_frame
        if step.first is not None and timing.ends_on_reset:  # That image is the next episode's.
            shown &= ~step.first
        kept = wanting = shown & self._is_open & ~film.is_full
        if self._skip > 1:
            is_due = ((self._clock - self._origin) % self._skip == 0) | (
                self._ends == self._clock + 1
            )
            kept = wanting & (
                is_due | ended if ended is not None and timing.ends_on_done else is_due
            )
        held = unless_empty(wanting & ~kept) if self._skip > 1 else None
        is_held = held
        if 0 in shown.tobytes():
            if self._is_held is not None:  # An image on demand is gone once its env has moved.
                stays = self._is_held & ~(step.moved if self._info.on_demand_keys else shown)
                is_held = unless_empty(stays if held is None else stays | held)
            self._origin += ~shown
            self._began += ~step.moved
            self._ends += ~step.moved
            self._next_end = self._ends.min()
            film.routes.clear()
        self._is_held = is_held
        known = film.routes.get(self._clock % self._skip)
        if known and known.route and known.route.slots.tobytes() == kept.tobytes():
            return Choice(known.route, held)
        return Choice(film.route(kept) if 1 in kept.tobytes() else None, held)

    def _hold(self, step: Step, slots: Mask) -> None:
        assert step.frames is not None
        self._film.hold(step.frames, slots)

    def _write(self, step: Step, route: Route) -> None:
        self._film.write(route, step.frames, self._tracker.returns)

    def _miss(self) -> None:
        for take in self._film.takes.values():
            take.is_whole = False
        if self._is_held is not None:
            may_stay = (self._began < self._clock) & (not self._info.on_demand_keys)
            self._is_held = unless_empty(self._is_held & may_stay)

    def _end(self, step: Step, ended: Mask) -> None:
        if self._timing.ends_on_done:
            self._close(ended)

    def _before_begin(self, step: Step) -> None:
        """End the takes that the reset ends, while the tracker still has their episodes."""
        timing, film, closing = self._timing, self._film, step.first & self._is_open
        self._wanted = self._choice.wanted(step.first, self._tracker)
        if film.render is not None and step.frames is not None:
            film.render(step.frames, film.rows_of(self._wanted & step.has_frame))
        if self._is_held is not None and (missing := film.unrendered()) is not None:
            self._is_held = unless_empty(self._is_held & ~(step.first & missing))
        for slot in [] if timing.ends_on_reset else closing.nonzero()[0].tolist():
            # A window goes on, unless it is empty or the new episode starts another.
            is_empty = film.takes[slot].is_whole and self._began[slot] == self._clock
            closing[slot] = is_empty or (timing.episode_trigger is not None and self._wanted[slot])
        self._close(closing, self._completes_on_reset)

    def _open(self, slots: Mask, is_whole: bool) -> None:
        if 1 not in slots.tobytes():
            return
        self._film.begin(slots, self._tracker.number, self._earned(), is_whole)
        self._is_open |= slots
        self._began[slots] = self._origin[slots] = self._clock
        if (length := self._timing.video_length) is not None:
            self._ends[slots] = self._clock + length
            self._next_end = min(self._next_end, self._clock + length)

    def _earned(self) -> Returns | None:
        return self._tracker.returns

    def _close(self, slots: Mask, is_complete: bool = False) -> None:
        film, tracker, slots = self._film, self._tracker, slots & self._is_open
        if 1 not in slots.tobytes():
            return
        if self._is_held is not None:
            film.write_last(slots & self._is_held & (self._began < self._clock), tracker.returns)
        has_run_out = slots if is_complete else tracker.is_over & self._timing.ends_on_reset
        if self._timing.video_length is not None:
            has_run_out = has_run_out | (self._ends == self._clock)
        film.end(slots, has_run_out)
        self._forget(slots)

    def _drop(self, slots: Mask) -> None:
        if 1 in slots.tobytes():
            self._film.drop(slots)
            self._forget(slots)

    def _forget(self, slots: Mask) -> None:
        self._is_open[slots] = False
        if self._is_held is not None:
            self._is_held = unless_empty(self._is_held & ~slots)
        if self._timing.video_length is not None:
            self._ends[slots] = _NEVER
            self._next_end = self._ends.min()
