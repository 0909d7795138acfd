"""The schedule whose clips begin and end when an adapter says so, as Gymnasium's wrappers do."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from torchrl_video.arrays.masks import Mask, any_of
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.step import Reset, Signals, Step
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.sinks.video.options import Timing
from torchrl_video.sinks.video.schedule import Counts, Plan, Plans, Schedule, Span


class Cue(NamedTuple):
    """Ends the open clip. With a name, another begins at the next frame.

    Attributes:
        frames: How many it lasts for, if that is known.
        episode: The number of the episode that it begins with, if it does begin with one.
    """

    name: str | None = None
    frames: int | None = None
    episode: int | None = None


class CuedSchedule(Schedule):
    """One clip at a time shows all watched envs, with a frame for each call of the env.

    Where envs reset themselves, a call is a step and a reset, and the later of them has the frame.
    """

    def __init__(self, timing: Timing, info: EnvInfo, envs: EnvSelection, counts: Counts) -> None:
        super().__init__(timing, info, envs, counts)
        self._tracker = EpisodeTracker(envs.size)
        self._span: Span | None = None
        self._totals: dict[Span, dict[str, Any]] = {}
        self._is_frame_due = False

    def cue(self, cue: Cue) -> Plans:
        yield from self._close(is_complete=True)
        if cue.name is not None:
            row = 0 if self.envs.size == 1 else None
            self._span = Span(row, cue.episode, cue.frames, name=cue.name)

    def prepare_reset(self, reset: Reset) -> Mask | None:
        return self._needed() if self._is_a_frame(reset) else None

    def prepare_step(self, step: Step) -> Mask | None:
        if self._span is None or step.is_paused or self._leaves_frame(step):
            return None
        return self._needed(any_of(step.signals.done))

    def prepare_end(self, rows: Mask | None) -> Mask | None:
        return self.envs.everyone if self._span is not None and self._span.is_unsent else None

    def reset(self, reset: Reset) -> Plans:
        self._tracker.reset(reset.mask, reset.readings)
        is_a_frame, self._is_frame_due = self._is_a_frame(reset), False
        return self._film() if is_a_frame else ()

    def step(self, step: Step) -> Plans:
        ended = self._tracker.step(step.signals, not step.is_paused, step.readings)
        self._counts.steps += not step.is_paused
        if (span := self._span) is None:
            self._is_frame_due = step.shows_next and ended is not None
            return ()
        if ended is not None and span.position:
            self._note_totals(span)
        self._is_frame_due = self._leaves_frame(step)
        if step.is_paused:
            self._skip_step()
        return () if step.is_paused or self._is_frame_due else self._film(ended is not None)

    def truncate(self, signals: Signals) -> Plans:
        return ()

    def cut(self, drops_trials: bool) -> Plans:
        span = self._span
        if drops_trials:  # The wrapper is being closed.
            yield from self._close(is_complete=span in self._totals)
        elif span is not None and span.position and (span.steps or span.episode is None):
            yield from self._close(is_complete=span in self._totals)
            self._span = Span(span.row, None, span.steps_left, is_whole=False, name=span.name)

    def miss(self) -> None:
        self._skip_step()
        self._tracker.miss()

    def forget_unsent(self, rows: Mask, unrendered: Mask) -> None:
        if self._span is not None:
            self._span.is_unsent = False

    def is_filming(self, row: int) -> bool:
        return self._span is not None

    def returns_so_far(self) -> Sequence[float]:
        return cast("Sequence[float]", self._tracker.returns.data)

    def describe(self, span: Span) -> dict[str, Any]:
        return self._totals.pop(span, {})

    def _skip_step(self) -> None:
        if (span := self._span) is not None:
            span.is_whole = False
            span.is_unsent &= not self._info.on_demand_keys

    def _is_a_frame(self, reset: Reset) -> bool:
        is_due = self._is_frame_due or not reset.is_automatic
        return is_due and reset.first is not None and not reset.is_paused

    def _leaves_frame(self, step: Step) -> bool:
        return step.shows_next and any_of(step.signals.done)

    def _keeps_next(self, span: Span, has_ended: bool) -> bool:
        is_last = span.steps_left == 1 or (has_ended and span.row is not None)
        return not span.is_full and (is_last or span.position % self.skip == 0)

    def _needed(self, has_ended: bool = False) -> Mask | None:
        span = self._span
        return self.envs.everyone if span and self._keeps_next(span, has_ended) else None

    def _note_totals(self, span: Span) -> None:
        """For a clip of one env's episode."""
        if span.row is not None and span.episode is not None and span.steps_left is None:
            self._totals.setdefault(span, self._tracker.describe(0))

    def _film(self, has_ended: bool = False) -> Plans:
        if (span := self._span) is None:
            return
        is_kept = self._keeps_next(span, has_ended)
        span.is_unsent = not (is_kept or span.is_full)
        span.steps, span.position = span.position, span.position + 1
        if is_kept:
            yield Plan(write=(span,), is_fresh=True)
        elif span.is_unsent:
            yield Plan(hold=self.envs.everyone)
        if span.steps_left is not None:
            span.steps_left -= 1
            if not span.steps_left:
                yield from self._close(is_complete=True)

    def _close(self, is_complete: bool) -> Plans:
        span, self._span = self._span, None
        if span is None:
            return
        is_episode = span.row is not None and span.episode is not None and span.steps_left is None
        is_complete &= span in self._totals if is_episode else not span.steps_left
        span.is_complete = is_complete and span.is_whole
        self._note_totals(span)  # An unfinished episode has its values so far.
        if span.episode is None or span.steps:
            yield Plan(close=(span,))
        else:  # A reset that no step has followed.
            yield Plan(drop=(span,))
        self._totals.pop(span, None)
