"""Clips that begin and end when a wrapper says so, by the rules of its library."""

from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.masks import Mask, any_of
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.sink import Cut
from torchrl_video.core.step import Step
from torchrl_video.core.values import Values
from torchrl_video.sinks.video.schedule import ONE, Schedule
from torchrl_video.sinks.video.takes import Take


class NextClip(NamedTuple):
    """Ends the open clip. With a name, another begins at the next frame.

    Attributes:
        frames: How many it lasts for, if that is known.
        episode: The number of the episode that it begins with, if it does begin with one.
    """

    name: str | None = None
    frames: int | None = None
    episode: int | None = None


class WrapperSchedule(Schedule):
    """One clip at a time shows all watched envs, with a frame for each call of the env.

    Attributes:
        ended: The last take that has ended with a file to show, until the wrapper takes it.
    """

    ended: Take | None = None
    _next: NextClip | None = None
    _take: Take | None = None

    def watch(self, envs: EnvSelection) -> None:
        self._film.watch(envs, is_grid=envs.size > 1)
        self._everyone, self._take = envs.everyone, None
        self._seen = 0  # The take's frames, kept or not.
        self._frames_left: int | None = None
        self._is_held = False  # The last of them is held, and is not in the clip.
        self._totals: dict[str, Any] | None = None  # Those of its episode, once that has ended.

    @property
    def is_filming(self) -> bool:
        return self._take is not None if self._next is None else self._next.name is not None

    def switch(self, to: NextClip, at_once: bool) -> None:
        """Or else with the next step."""
        if at_once and self._take is not None:
            self._close(is_complete=True)
        self._next, self.is_waiting = to, True

    def close_if_over(self) -> None:
        """Its library would wait for the next reset."""
        if self._totals is not None:
            self.cut(Cut.DUMP)

    def prepare(self, step: Step) -> None:
        """A call that begins an episode may first end one, so its switch waits for that."""
        if step.moved is not None and (step.first is None or not any_of(step.first & step.moved)):
            self._switch()

    def add(self, step: Step, ended: Mask | None) -> None:
        if (take := self._take) is not None:
            if ended is not None and self._seen:
                self._note_totals(take)
                take.step = self._film.step_then if self._is_episode(take) else None
            if (
                step.frames is None
                if step.moved is not None
                else step.gap is not None and step.first is None
            ):
                take.is_whole = False
                self._is_held &= not self._info.on_demand_keys
        if step.first is not None:
            self._switch()
            self._is_held &= self._film.unrendered() is None
        elif step.moved is not None and self._take is not None:
            self._show(step.frames, ended is not None)

    def begin(self, step: Step) -> None:
        if self._take is not None and any_of(step.has_frame):
            self._show(step.frames, has_ended=False)

    def show(self, frames: Values) -> None:
        """It counts towards the clip's length, but only a step ends the clip."""
        self._switch()
        if self._take is not None:
            self._frames_left = self._frames_left and max(2, self._frames_left)
            self._show(frames, has_ended=False)

    def cut(self, why: Cut) -> None:
        if (take := self._take) is None:
            return
        if why is Cut.CLOSE:
            self._close(is_complete=self._totals is not None)
        elif self._seen > (take.episode is not None):
            self._close(is_complete=self._totals is not None)
            self._open(NextClip(take.name, self._frames_left), is_whole=False)

    def may_render(self, step: Step, moves_before: int) -> bool:
        return self._take is not None or self._next is not None

    def last_frames(self, rows: Mask | None) -> Mask | None:
        return ONE if self._take is not None and self._is_held else None

    def describe(self, take: Take) -> dict[str, Any]:
        return self._totals or {}

    def _switch(self) -> None:
        if (to := self._next) is not None:
            if self._take is not None:
                self._close(is_complete=True)
            if to.name is not None:
                self._open(to, is_whole=True)
            self._next, self.is_waiting = None, False

    def _open(self, clip: NextClip, is_whole: bool) -> None:
        episodes = None if clip.episode is None else np.array([clip.episode])
        self._film.begin(ONE, episodes, np.zeros(1) if len(self._everyone) == 1 else None, is_whole)
        self._take = self._film.takes[0]
        self._take.name = clip.name
        self._seen, self._frames_left, self._is_held, self._totals = 0, clip.frames, False, None

    def _is_episode(self, take: Take) -> bool:
        return take.env_index is not None and take.episode is not None and self._frames_left is None

    def _note_totals(self, take: Take) -> None:
        if self._totals is None and self._is_episode(take):
            self._totals = self._outcome(0)

    def _show(self, frames: Values | None, has_ended: bool) -> None:
        if frames is None:
            return
        film = self._film
        is_last = self._frames_left == 1 or (has_ended and len(self._everyone) == 1)
        is_kept = is_last or self._seen % self._skip == 0
        self._seen += 1
        self._is_held = not (is_kept or film.is_full[0])
        if self._is_held:
            film.hold(frames, self._everyone)
        elif not film.is_full[0]:
            route = film.routes.get(0) or film.routes.setdefault(0, film.route(ONE))
            film.write(route, frames, self._tracker.returns)
        if self._frames_left is not None:
            self._frames_left -= 1
            if not self._frames_left:
                self._close(is_complete=True)

    def _close(self, is_complete: bool) -> None:
        take, film = self._take, self._film
        assert take is not None
        is_complete &= self._totals is not None if self._is_episode(take) else not self._frames_left
        self._note_totals(take)  # An unfinished episode has its values so far.
        if take.episode is not None and self._seen < 2:  # A reset that no step has followed.
            film.drop(ONE)
        else:
            if self._is_held:
                film.write_last(ONE, self._tracker.returns)
            film.end(ONE, ONE & is_complete)
            self.ended = take if take.num_frames else self.ended
        self._take = None
