"""The schedules whose clips follow episodes, or windows of steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np

from torchrl_video.arrays.masks import Mask, all_of, any_of
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.step import Reset, Signals, Step, Truncation
from torchrl_video.core.summary import Readings
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.triggers import EpisodeChoice, Trigger
from torchrl_video.sinks.video.options import Timing
from torchrl_video.sinks.video.schedule import Counts, Plan, Plans, Schedule, Span

_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class EpisodeSchedule(Schedule):
    """Has at most one span for each row, which keeps its frames 0, skip, ... and its last."""

    def __init__(self, timing: Timing, info: EnvInfo, envs: EnvSelection, counts: Counts) -> None:
        super().__init__(timing, info, envs, counts)
        self._tracker = EpisodeTracker(envs.size)
        self._tracker.number[: len(counts.episodes)] = counts.episodes[: envs.size]
        self._choice = EpisodeChoice(timing.episode_trigger, default=timing.step_trigger is None)
        self._spans: dict[int, Span] = {}
        self._starts_windows = False
        self._asked_early: dict[int, bool] = {}
        self._resets_by_design = False  # A clip that a reset ends is complete.

    def prepare_reset(self, reset: Reset) -> Mask | None:
        wanted = self._ask(reset.mask)
        return None if reset.first is None or reset.is_paused else self._mask(wanted)

    def prepare_step(self, step: Step) -> Mask | None:
        trigger = None if step.is_paused else self._timing.step_trigger
        self._starts_windows = trigger is not None and self._fires(trigger, self._counts.steps)
        self.is_waiting |= self._starts_windows
        is_filming = self._spans or self._starts_windows
        if not (is_filming and self._info.on_demand_keys) or step.is_paused:
            return None
        done = step.signals.done
        shown = self._shown(step, done)
        if self._starts_windows:
            return shown if any_of(shown) else None
        spans = self._spans_in(shown)
        return self._mask([row for row, span in spans if self._keeps_next(span, done[row])])

    def prepare_end(self, rows: Mask | None) -> Mask | None:
        return self._mask([row for row, x in self._spans_in(rows) if x.is_unsent and x.steps])

    def reset(self, reset: Reset) -> Plans:
        self._counts.frames += reset.is_whole and not (reset.is_paused or reset.is_automatic)
        if reset.rows is not None:
            yield from self.truncate(Signals(None, reset.rows, None))
        has_first = reset.first is not None and not reset.is_paused
        is_whole = reset.is_whole and not reset.is_paused
        yield from self._restart(reset.mask, has_first, is_whole, reset.readings)

    def before_step(self, step: Step) -> Plans:
        if not step.is_paused:
            yield from self._before_step(step.signals.moved)

    def step(self, step: Step) -> Plans:
        ended = self._tracker.step(step.signals, not step.is_paused, step.readings)
        plans: Plans = ()
        if step.is_paused:
            self._skip_step()
        else:
            self._counts.steps += 1
            self._counts.frames += 1
            if self._spans and (spans := self._spans_in(step.signals.moved)):
                plans = (self._film(spans, self._shown(step, ended), ended),)
        return plans if ended is None else chain(plans, self._end(ended))

    def truncate(self, signals: Signals) -> Plans:
        if (ended := self._tracker.truncate(signals.done, signals.terminated)) is not None:
            yield from self._end(ended)

    def cut(self, drops_trials: bool) -> Plans:
        spans = [(row, span) for row, span in self._spans_in(None) if span.steps]
        is_over = self._tracker.is_over
        drop = [
            span
            for row, span in spans
            if drops_trials and span.steps <= self._info.trial_steps and not is_over[row]
        ]
        yield Plan(close=self._close([pair for pair in spans if pair[1] not in drop]), drop=drop)
        for row, span in spans:  # The rest of the episode or window makes a clip of its own.
            self._follow(row, is_whole=False).steps_left = span.steps_left

    def miss(self) -> None:
        self._skip_step()
        self._tracker.miss()

    def forget_unsent(self, rows: Mask, unrendered: Mask) -> None:
        for _, span in self._spans_in(rows & unrendered):
            span.is_unsent = False

    def stays_idle(self, event: Reset | Step | Truncation, steps_before: int) -> bool:
        trigger = self._timing.step_trigger
        if self._spans or (
            self._may_begin_in(event) and (self._timing.episode_trigger or not trigger)
        ):
            return False
        if trigger is None or not isinstance(event, Step) or event.is_paused:
            return True
        number = self._counts.steps + steps_before
        fires = self._asked_early[number] = self._fires(trigger, number)
        return not fires

    def is_filming(self, row: int) -> bool:
        return row in self._spans

    def episodes_begun(self) -> list[int]:
        return self._tracker.begun

    def renumber(self, begun: Sequence[int]) -> bool:
        if self._timing.episode_trigger is not None:
            return False
        for row in self._tracker.renumber(begun):
            if (span := self._spans.get(row)) is not None and not span.steps:
                span.episode = begun[row]
        return True

    def returns_so_far(self) -> Sequence[float]:
        return cast("Sequence[float]", self._tracker.returns.data)

    def describe(self, span: Span) -> dict[str, Any]:
        tracker, row = self._tracker, span.row or 0
        if span.episode != tracker.number[row]:
            return {"episode": None}
        fields = tracker.describe(row)
        return {"episode_length": fields["episode_length"]} if span.row is None else fields

    def _spans_in(self, rows: Mask | None) -> list[tuple[int, Span]]:
        spans = sorted(self._spans.items())
        if rows is None or rows is self.envs.everyone:
            return spans
        return [pair for pair in spans if rows[pair[0]]]

    def _may_begin_in(self, event: Reset | Step | Truncation) -> bool:
        return isinstance(event, Reset)

    def _fires(self, trigger: Trigger, step: int) -> bool:
        answer = self._asked_early.pop(step, None) if self._asked_early else None
        return bool(trigger(step)) if answer is None else answer

    def _ask(self, rows: Mask) -> list[int]:
        """Those of these rows whose next episode is wanted."""
        numbers = self._tracker.begun
        return [row for row in rows.nonzero()[0].tolist() if self._choice.ask(row, numbers[row])]

    def _mask(self, rows: list[int]) -> Mask | None:
        if not rows:
            return None
        if len(rows) == self.envs.size:
            return self.envs.everyone
        mask = np.zeros(self.envs.size, bool)
        mask[rows] = True
        return mask

    def _shown(self, step: Step, ended: Mask | None) -> Mask:
        """The envs whose image in this step belongs in their clip."""
        shown: Mask = step.signals.moved
        if step.has_frame is not shown:
            shown = shown & cast(Mask, step.has_frame)
        if step.shows_next and ended is not None and self._timing.ends_on_reset:
            shown = shown & ~ended
        return shown

    def _keeps_next(self, span: Span, has_ended: bool) -> bool:
        is_last = span.steps_left == 1 or (has_ended and self._timing.ends_on_done)
        return not span.is_full and (is_last or span.position % self.skip == 0)

    def _film(self, spans: list[tuple[int, Span]], shown: Mask, ended: Mask | None) -> Plan:
        write, held, full = [], [], []
        for row, span in spans:
            if shown[row]:
                span.is_unsent = False
                if self._keeps_next(span, ended is not None and ended[row]):
                    write.append(span)
                elif not span.is_full:
                    span.is_unsent = True
                    held.append(row)
                span.position += 1
            elif self._info.on_demand_keys:
                span.is_unsent = False
            span.steps += 1
            if span.steps_left is not None:
                span.steps_left -= 1
                if not span.steps_left:
                    full.append((row, span))
        return Plan(self._mask(held), write, True, self._close(full) if full else ())

    def _skip_step(self) -> None:
        for span in self._spans.values():
            span.is_whole = False
            if self._info.on_demand_keys or not span.steps:
                span.is_unsent = False

    def _before_step(self, moved: Mask) -> Plans:
        if self._starts_windows:
            yield from self._start_windows(moved)
        if firsts := [x for _, x in self._spans_in(moved) if x.is_unsent and not x.steps]:
            for span in firsts:
                span.is_unsent = False
            yield Plan(write=firsts)
        self.is_waiting = any(span.is_unsent and not span.steps for span in self._spans.values())

    def _start_windows(self, moved: Mask) -> Plans:
        """As in Gymnasium, a trigger ends the clip that is open."""
        starting = moved & ~self._tracker.is_over
        yield Plan(close=self._close([pair for pair in self._spans_in(starting) if pair[1].steps]))
        for row in starting.nonzero()[0].tolist():
            if row not in self._spans:
                self._follow(row, is_whole=True)

    def _end(self, ended: Mask) -> Plans:
        if self._timing.ends_on_done:
            yield Plan(close=self._close(self._spans_in(ended)))

    def _restart(self, rows: Mask, has_first: bool, is_whole: bool, readings: Readings) -> Plans:
        spans = self._spans_in(rows)
        if not self._timing.ends_on_reset:
            spans = [(r, x) for r, x in spans if (x.is_whole and not x.steps) or self._gives_way(r)]
        yield Plan(close=self._close(spans, self._resets_by_design))
        yield from self._begin(rows, has_first, is_whole, readings)

    def _begin(self, rows: Mask, has_first: bool, is_whole: bool, readings: Readings = ()) -> Plans:
        self._tracker.reset(rows, readings)
        numbers = self._tracker.number.tolist()
        free = [row for row in rows.nonzero()[0].tolist() if row not in self._spans]
        wanted = [row for row in free if self._choice.answer(row, numbers[row])]
        for row in wanted:
            span = self._follow(row, is_whole)
            span.is_unsent, span.position = has_first, int(has_first)
        if wanted and has_first:
            self.is_waiting = True
            yield Plan(hold=self._mask(wanted))

    def _gives_way(self, row: int) -> bool:
        """Whether a window ends early, because the episode about to begin starts another."""
        if self._timing.episode_trigger is None or self._timing.ends_on_reset:
            return False
        return self._choice.answer(row, self._tracker.begun[row])

    def _follow(self, row: int, is_whole: bool) -> Span:
        number, earned = self._tracker.number.item(row), self._tracker.returns.item(row)
        span = Span(row, number, self._timing.video_length, earned, is_whole=is_whole)
        self._spans[row] = span
        return span

    def _close(self, spans: list[tuple[int, Span]], by_design: bool = False) -> list[Span]:
        for row, span in spans:
            del self._spans[row]
            is_over = self._timing.ends_on_reset and bool(self._tracker.is_over[row])
            span.is_complete = span.is_whole and (by_design or is_over or span.steps_left == 0)
        return [span for _, span in spans]


class RoundSchedule(EpisodeSchedule):
    """Treats a grid as one row. Its episode is a *round*, in which every env finishes one."""

    def __init__(self, timing: Timing, info: EnvInfo, envs: EnvSelection, counts: Counts) -> None:
        super().__init__(timing, info, EnvSelection((), None), counts)
        self._tiles = envs
        self._tile_tracker = EpisodeTracker(envs.size)
        self._waiting = envs.everyone.copy()
        self._resets_by_design = not timing.ends_on_done

    def prepare_reset(self, reset: Reset) -> Mask | None:
        if reset.rows is None or all_of(reset.rows):
            return self._as_tiles(super().prepare_reset(replace(reset, envs=self.envs, rows=None)))
        self.prepare_end(reset.rows)
        return None

    def prepare_step(self, step: Step) -> Mask | None:
        ends, gives_way = self._would_end(step.signals.done), False
        if ends:
            number = self._tracker.begun[0] if step.is_paused else self._tracker.number.item() + 1
            gives_way = self._choice.ask(0, number) and not self._timing.ends_on_reset
        needed = super().prepare_step(self._as_grid(step, step.signals.done, ends))
        return self._as_tiles(_YES if gives_way and not step.is_paused and self._spans else needed)

    def prepare_end(self, rows: Mask | None) -> Mask | None:
        if rows is not None:
            if not (all_of(rows) or self._would_end(rows)):
                return None
            self._ask(_YES)
        return self._as_tiles(super().prepare_end(None))

    def reset(self, reset: Reset) -> Plans:
        rows = reset.mask
        if reset.rows is not None:
            yield from self.truncate(Signals(None, rows, None))
        self._tile_tracker.reset(rows)
        if not all_of(rows):
            self._counts.frames += not (reset.is_paused or reset.is_automatic)
            return
        for plan in super().reset(replace(reset, envs=self.envs, rows=None)):
            yield plan if plan.hold is None else plan._replace(hold=rows)

    def step(self, step: Step) -> Plans:
        ended = self._tile_tracker.step(step.signals)
        shown = self._shown(step, ended)
        span = self._spans.get(0)
        # A grid needs an image for every tile, also of an env that gives none at a later step.
        may_lack = self._info.omits_frames or self._info.resets_itself
        hold = shown if may_lack or (span is not None and span.position) else self._tiles.everyone
        is_held = False
        for plan in super().step(self._as_grid(step, ended, self._ends_round(ended))):
            is_held |= plan.is_fresh
            yield plan._replace(hold=hold, is_fresh=False) if plan.is_fresh else plan
        if may_lack and not (is_held or step.is_paused):
            yield Plan(hold)

    def truncate(self, signals: Signals) -> Plans:
        if self._ends_round(self._tile_tracker.truncate(signals.done)):
            yield from super().truncate(Signals(None, _YES, None))

    def miss(self) -> None:
        super().miss()
        self._tile_tracker.miss()

    def forget_unsent(self, rows: Mask, unrendered: Mask) -> None:
        if all_of(rows):
            super().forget_unsent(_YES, _YES)

    def is_filming(self, row: int) -> bool:
        return bool(self._spans)

    def _may_begin_in(self, event: Reset | Step | Truncation) -> bool:
        return True

    def _as_tiles(self, needed: Mask | None) -> Mask | None:
        return None if needed is None else self._tiles.everyone

    def _before_step(self, moved: Mask) -> Plans:
        return super()._before_step(_YES if any_of(moved) else _NO)

    def _as_grid(self, step: Step, ended: Mask | None, ends_round: bool) -> Step:
        moved, has_frame = any_of(step.signals.moved), any_of(self._shown(step, ended))
        signals = Signals(_YES if moved else _NO, _YES if ends_round else _NO, None)
        frame = _YES if has_frame else _NO
        return Step(self.envs, step.inputs, step.outputs, signals, frame, step.is_paused)

    def _would_end(self, done: Mask) -> bool:
        return any_of(done) and not any_of(self._waiting & ~done)

    def _ends_round(self, ended: Mask | None) -> bool:
        if ended is None:
            return False
        self._waiting &= ~ended
        return not any_of(self._waiting)

    def _end(self, ended: Mask) -> Plans:
        if self._timing.ends_on_done or self._gives_way(0):
            yield Plan(close=self._close(self._spans_in(None)))
        yield from self._begin(_YES, has_first=False, is_whole=True)

    def _begin(self, rows: Mask, has_first: bool, is_whole: bool, readings: Readings = ()) -> Plans:
        self._waiting[:] = True
        return super()._begin(rows, has_first, is_whole)

    def _follow(self, row: int, is_whole: bool) -> Span:
        span = super()._follow(row, is_whole)
        span.row = None
        return span
