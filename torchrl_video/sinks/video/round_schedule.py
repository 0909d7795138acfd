"""Clips of a grid that follow its *rounds*, in each of which every env finishes an episode."""

from typing import Any

from torchrl_video.arrays.masks import Mask, all_of, any_of
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.quota import Quota
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
from torchrl_video.core.values import NOTHING
from torchrl_video.sinks.video.episode_schedule import EpisodeSchedule
from torchrl_video.sinks.video.film import Film, Route
from torchrl_video.sinks.video.options import Timing
from torchrl_video.sinks.video.schedule import NONE, ONE
from torchrl_video.sinks.video.takes import Take


class RoundSchedule(EpisodeSchedule):
    """Treats the grid as one env, whose episodes are the rounds."""

    def __init__(
        self,
        timing: Timing,
        info: EnvInfo,
        tracker: Tracker,
        film: Film,
        quota: Quota | None,
        rounds: Tracker,
    ):
        super().__init__(timing, info, rounds, film, quota)
        self._tiles = tracker
        self._completes_on_reset = not timing.ends_on_done
        # A grid needs an image for every tile, also of an env that gives none at a later step.
        self._may_lack = info.omits_frames or info.resets_itself

    def watch(self, envs: EnvSelection) -> None:
        self._film.watch(envs, is_grid=True)
        self._tracker.start_over([0], 1)
        self._start(1)
        self._everyone = envs.everyone
        self._unfinished = envs.everyone.copy()
        self._shown: Mask | None = None  # The tiles of this move, until they are held.

    def prepare(self, step: Step) -> None:
        if step.moved is not None:
            super().prepare(Step(step.frames, moved=_any(step.moved)))

    def add(self, step: Step, ended: Mask | None) -> None:
        if ended is not None:
            self._unfinished &= ~ended
        grid = Step(step.frames)
        grid.done = ONE if ended is not None and not any_of(self._unfinished) else None
        grid.gap = ONE if step.gap is not None and step.first is None else None
        if step.moved is not None:
            shown = step.moved & step.has_frame
            if step.first is not None and self._timing.ends_on_reset:
                shown &= ~step.first
            grid.moved, grid.has_frame = _any(step.moved), _any(shown)
            is_first = self._origin[0] == self._clock or not self._is_open[0]
            self._shown = self._everyone if is_first and not self._may_lack else shown
        super().add(grid, self._tracker.advance(grid))
        if self._may_lack and self._shown is not None and step.frames is not None:
            self._film.hold(step.frames, self._shown)
        self._shown = None
        if step.first is not None and all_of(step.first):
            self._before_begin(self._as_one(step))

    def begin(self, step: Step) -> None:
        if all_of(step.first):
            self._begin_round(self._as_one(step))
        else:
            self.count += step.moved is None and step.frames is not None

    def last_frames(self, rows: Mask | None) -> Mask | None:
        ends = (
            rows is None or all_of(rows) or (any_of(rows) and not any_of(self._unfinished & ~rows))
        )
        return super().last_frames(None) if ends else None

    def describe(self, take: Take) -> dict[str, Any]:
        fields = super().describe(take)
        return {name: fields[name] for name in ("episode", "episode_length") if name in fields}

    @property
    def _moves(self) -> int:
        return self._tiles.steps

    def _slots_of(self, envs: Mask) -> Mask:
        return _any(envs)

    def _may_begin_in(self, step: Step) -> bool:
        return True

    def _earned(self) -> None:
        return None

    def _hold(self, step: Step, slots: Mask) -> None:
        assert step.frames is not None
        assert self._shown is not None
        self._film.hold(step.frames, self._shown)
        self._shown = None

    def _write(self, step: Step, route: Route) -> None:
        if self._film.render is not None and step.frames is not None:
            self._film.render(step.frames, self._everyone)
        self._hold(step, ONE)
        self._film.write(route, None, self._tracker.returns)

    def _end(self, step: Step, ended: Mask) -> None:
        timing, film = self._timing, self._film
        self._wanted = self._choice.wanted(ONE, self._tracker)
        gives_way = (
            timing.episode_trigger is not None and not timing.ends_on_reset and self._wanted[0]
        )
        if (
            gives_way
            and film.render is not None
            and film.takes
            and step.moved is not None
            and step.frames is not None
        ):
            film.render(step.frames, self._everyone)
        if timing.ends_on_done or gives_way:
            self._close(ONE)
        self._begin_round(Step(NOTHING, NONE, moved=ONE, first=ONE))

    def _begin_round(self, grid: Step) -> None:
        self._unfinished[:] = True
        self._tracker.begin(Step(first=ONE))
        super().begin(grid)

    @staticmethod
    def _as_one(step: Step) -> Step:
        gap = None if step.gap is None else ONE
        return Step(step.frames, _any(step.has_frame), step.moved, first=ONE, gap=gap)


def _any(rows: Mask) -> Mask:
    return ONE if any_of(rows) else NONE
