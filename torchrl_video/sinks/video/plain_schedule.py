"""One clip from dump to dump, with the frames that TorchRL's counter keeps."""

from typing import Any, cast

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.sink import Cut
from torchrl_video.core.step import Step
from torchrl_video.core.values import Values
from torchrl_video.sinks.video.film import Route
from torchrl_video.sinks.video.frame_film import FrameFilm
from torchrl_video.sinks.video.lone_episode import LoneEpisode
from torchrl_video.sinks.video.schedule import ONE, Schedule
from torchrl_video.sinks.video.takes import Take


class PlainSchedule(Schedule):
    _lone: LoneEpisode | None = None

    def watch(self, envs: EnvSelection) -> None:
        film, info = self._film, self._info
        film.watch(envs, is_grid=True)
        self._everyone, self._lone = envs.everyone, None
        self._holds = info.omits_frames
        if info.in_env and envs.size == 1 and not info.hides_episodes:
            self._lone = LoneEpisode(self._tracker, envs.indices[0])
        if 0 not in film.takes:
            self._begin_clip()
        elif self._lone is not None and film.has_frames:
            self._lone.rule_out()

    def add(self, step: Step, ended: Mask | None) -> None:
        film, lone = self._film, self._lone
        is_plain_move = step.frames is not None and step.moved is not None and step.done is None
        if lone is not None and not (lone.is_settled and is_plain_move and step.first is None):
            lone.add(step, ended)
            film.takes[0].returns = film.takes[0].returns if lone.is_possible else None
        if step.frames is None or (step.moved is None and not step.is_full_reset):
            return
        self.count += 1
        self.steps += step.moved is not None
        values: Values | None = step.frames
        is_kept = not (self.count % self._skip or film.is_full[0])
        if step.done is not None and not self._holds and 0 in step.has_frame.tobytes():
            # Holding costs a copy, so it begins only now, when there is nothing to show instead.
            self._holds, is_kept = True, False
        if self._holds:  # An env without a frame goes on showing its last.
            if is_kept and film.render is not None:
                film.render(step.frames, self._everyone)
            film.hold(step.frames, step.has_frame)
            values = None
        if is_kept:
            returns = (
                self._tracker.returns if lone is None or lone.returns is None else lone.returns
            )
            film.write(film.routes.get(0) or self._route(), values, returns)

    def cut(self, why: Cut) -> None:
        info = self._info
        may_drop = why is Cut.CLOSE or (why is Cut.EXIT and self._tracker.steps <= info.trial_steps)
        if why is Cut.DISCARD or (may_drop and info.in_env and self.steps <= info.trial_steps):
            self._film.drop(ONE)
        else:
            self._film.end(ONE, has_run_out=ONE)
        self._begin_clip()

    def may_render(self, step: Step, moves_before: int) -> bool:
        is_kept = (self.count + moves_before + 1) % self._skip == 0
        return step.moved is None or (is_kept and not self._film.is_full[0])

    def describe(self, take: Take) -> dict[str, Any]:
        return self._lone.fields if self._lone is not None and take.is_whole else {}

    def _begin_clip(self) -> None:
        self._film.begin(ONE, None, None if self._lone is None else np.zeros(1), is_whole=True)
        if self._lone is not None:
            self._lone.begin_clip()

    def _route(self) -> Route:
        route = self._film.routes[0] = self._film.route(ONE)
        return route


class SequenceSchedule(PlainSchedule):
    """Without an env or a grid, each image of a batch is a frame, which ``skip`` counts."""

    def add(self, step: Step, ended: Mask | None) -> None:
        if step.frames is None or step.moved is None:
            return
        film = cast(FrameFilm, self._film)
        sequences = film.cameras.sequences(step.frames)
        kept = slice(-(self.count + 1) % self._skip, None, self._skip)
        self.count += len(sequences[0])
        if len(sequences[0][kept]) and not film.is_full[0]:
            images = [images[kept][: self._timing.max_frames] for images in sequences]
            route = film.routes.get(0) or self._route()
            film.write(route, step.frames, self._tracker.returns, film.cameras.pictures_of(images))
