"""Which frames go into which clip. A schedule only decides, and touches no image."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchrl_video.arrays.masks import Mask, all_of
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.step import Reset, Signals, Step, Truncation
from torchrl_video.sinks.video.options import Timing


@dataclass
class Counts:
    """What outlasts a change of the batch, and with it a schedule.

    Attributes:
        frames: The resets and steps since the last dump.
        steps: All steps so far.
        episodes: How many episodes each row had when the last schedule ended.
    """

    frames: int = 0
    steps: int = 0
    steps_at_dump: int = 0
    episodes: list[int] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Span:
    """The steps that one clip shows.

    Attributes:
        row: The watched env that it shows, or ``None`` for all of them.
        steps_left: Of its window.
        position: The frames that it has seen, kept or not.
        is_unsent: The last of these is held, and not in the clip. A first frame waits like this
            for a step, and any other in case it turns out to be the last.
        is_whole: Nothing of it has been missed.
        is_full: Its clip has ``max_frames``.
        is_complete: It has run to its proper end.
        name: That of its file, if the user has chosen one.
    """

    row: int | None = None
    episode: int | None = None
    steps_left: int | None = None
    start_return: float = 0.0
    steps: int = 0
    position: int = 0
    is_unsent: bool = False
    is_whole: bool = True
    is_full: bool = False
    is_complete: bool = False
    name: str | None = None


class Plan(NamedTuple):
    """What to do with the images of an event, in this order.

    Attributes:
        hold: The envs whose images are copied, because they may be needed later.
        write: The spans that get a frame.
        is_fresh: That frame is the event's own, and not the one held.
        close: The spans that end. An unsent frame is their last.
        drop: The spans that end, and are thrown away.
    """

    hold: Mask | None = None
    write: Sequence[Span] = ()
    is_fresh: bool = False
    close: Sequence[Span] = ()
    drop: Sequence[Span] = ()


Plans = Iterable[Plan]


class Schedule(ABC):
    """Each plan must be carried out before the next is asked for.

    The ``prepare`` methods ask the user's triggers, and say whose images the event will need.

    Attributes:
        is_waiting: `before_step` may have something to do.
    """

    is_waiting = False

    def __init__(self, timing: Timing, info: EnvInfo, envs: EnvSelection, counts: Counts) -> None:
        self._timing = timing
        self._info = info
        self.envs = envs
        self._counts = counts
        self.skip = timing.skip_in(info.in_env, info.is_batched)

    @abstractmethod
    def prepare_reset(self, reset: Reset) -> Mask | None: ...

    @abstractmethod
    def prepare_step(self, step: Step) -> Mask | None: ...

    def prepare_end(self, rows: Mask | None) -> Mask | None:
        return None

    @abstractmethod
    def reset(self, reset: Reset) -> Plans: ...

    def before_step(self, step: Step) -> Plans:
        """What a step settles about the frames before it."""
        return ()

    @abstractmethod
    def step(self, step: Step) -> Plans: ...

    def truncate(self, signals: Signals) -> Plans:
        return ()

    @abstractmethod
    def cut(self, drops_trials: bool) -> Plans:
        """End all spans. A trial is one that has no more steps than a probe takes."""

    def miss(self) -> None:
        """The envs may have taken steps that were not seen."""

    def forget_unsent(self, rows: Mask, unrendered: Mask) -> None:
        """The envs have moved on from frames that were not rendered."""

    def stays_idle(self, event: Reset | Step | Truncation, steps_before: int) -> bool:
        """Whether no clip can need a frame of this event, whatever its flags are."""
        return False

    def is_filming(self, row: int) -> bool:
        return True

    def episodes_begun(self) -> list[int]:
        return self._counts.episodes

    def renumber(self, begun: Sequence[int]) -> bool:
        """Go on from other episode numbers, if nothing needs to end for that."""
        return False

    def returns_so_far(self) -> Sequence[float]:
        """Of each row, for spans that show one."""
        return ()

    def describe(self, span: Span) -> dict[str, Any]:
        """The fields of a span's `Clip` that are known only at its end."""
        return {}


class CounterSchedule(Schedule):
    """One clip from dump to dump, with the frames that TorchRL's counter keeps."""

    def __init__(self, timing: Timing, info: EnvInfo, envs: EnvSelection, counts: Counts) -> None:
        super().__init__(timing, info, envs, counts)
        self._start_span()

    def prepare_reset(self, reset: Reset) -> Mask | None:
        return self.envs.everyone if is_a_frame(reset) and self._keeps_next() else None

    def prepare_step(self, step: Step) -> Mask | None:
        return self.envs.everyone if not step.is_paused and self._keeps_next() else None

    def reset(self, reset: Reset) -> Plans:
        return self._count(self.envs.everyone) if is_a_frame(reset) else ()

    def step(self, step: Step) -> Plans:
        if step.is_paused:
            return ()
        self._counts.steps += 1
        return self._count(step.has_frame)

    def count_many(self, frames: int) -> slice:
        """Count frames that follow each other in one batch, and return those that are kept."""
        first = -(self._counts.frames + 1) % self.skip
        self._counts.frames += frames
        return slice(first, None, self.skip)

    def cut(self, drops_trials: bool) -> Plans:
        counts, span = self._counts, self.span
        self._start_span()
        is_trial = (
            self._info.in_env and counts.steps - counts.steps_at_dump <= self._info.trial_steps
        )
        yield Plan(drop=[span]) if is_trial and drops_trials else Plan(close=[span])

    def _keeps_next(self) -> bool:
        return (self._counts.frames + 1) % self.skip == 0 and not self.span.is_full

    def _count(self, has_frame: Mask) -> Plans:
        """An env without a frame goes on showing its last."""
        counts, span = self._counts, self.span
        counts.frames += 1
        is_kept = not (counts.frames % self.skip or span.is_full)
        if self._info.omits_frames:
            return (Plan(has_frame, (span,) if is_kept else ()),)
        return self._write if is_kept else ()

    def _start_span(self) -> None:
        self.span = Span(is_complete=True)
        self._write = (Plan(write=(self.span,), is_fresh=True),)


def is_a_frame(reset: Reset) -> bool:
    """After a partial reset the other rows are stale. The next step shows them all."""
    if reset.first is None or reset.is_paused or reset.is_automatic:
        return False
    return reset.rows is None or all_of(reset.rows)
