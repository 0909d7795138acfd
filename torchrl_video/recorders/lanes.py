"""Films episodes and windows, once it is known where they begin and end."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tensordict import TensorDictBase

from torchrl_video.recorders.batch import Batch, Mask, all_of, any_of
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.stream import Stream
from torchrl_video.recorders.tracker import Episodes, EpisodeTracker, RewardTrace


@dataclass(eq=False)
class Lane:
    """An episode or window that is being followed: of one env, or of the whole grid.

    Attributes:
        steps_left: Of its window.
        whole: Nothing of it has been missed.
        position: The frames that the clip has seen, kept or not.
        unsent: The last of these is held, and not in the clip. A first frame waits like this for
            a step, and any other in case it turns out to be the last.
    """

    index: int
    episode: int
    steps_left: int | None
    trace: RewardTrace | None
    whole: bool = True
    steps: int = 0
    position: int = 0
    unsent: bool = False
    take: Take | None = None


class LaneStream(Stream):
    """Has a lane for each env, or one for a grid. Each keeps frames 0, skip, ... and its last."""

    batch: Batch
    tracker: EpisodeTracker
    _units: Episodes  # What each lane follows: its env's episodes, or the grid's rounds.

    def __init__(self, settings: Settings, rig: Rig, outbox: Outbox) -> None:
        super().__init__(settings, rig, outbox)
        self._schedule = settings.schedule
        self.lanes: dict[int, Lane] = {}
        self._is_grid = False

    def first_take(self) -> Take | None:
        return next((lane.take for lane in self._lanes_of(None) if lane.take), None)

    def lone_take(self) -> Take | None:
        schedule = self._schedule
        if not self.lanes or self.batch.total > 1 or schedule.video_length or schedule.step_trigger:
            return None
        return self.lanes[0].take

    def _any(self, rows: Mask) -> Mask:
        """The lanes that show any of these envs."""
        return np.array([any_of(rows)]) if self._is_grid else rows

    def _all(self, rows: Mask) -> Mask:
        """The lanes that show none but these envs."""
        return np.array([all_of(rows)]) if self._is_grid else rows

    def _lanes_of(self, mask: Mask | None) -> list[Lane]:
        indices = sorted(self.lanes)
        return [self.lanes[index] for index in indices if mask is None or mask[index]]

    def _is_over(self, lane: Lane) -> bool:
        return bool(self._units.over[lane.index])

    def _follow(self, index: int, whole: bool) -> Lane:
        trace = None if self._is_grid else RewardTrace(index, self.tracker.returns)
        episode = int(self._units.number[index])
        lane = self.lanes[index] = Lane(index, episode, self._schedule.video_length, trace, whole)
        return lane

    def _film(
        self, lanes: list[Lane], next_td: TensorDictBase, true: Mask, finished: Mask | None
    ) -> None:
        has_frame = self._any(true)
        ends = finished if self._schedule.ends_on_done else None
        kept, full = [], []
        for lane in lanes:
            lane.steps += 1
            if lane.steps_left is not None:
                lane.steps_left -= 1
            if lane.steps_left == 0:
                full.append(lane)
            if has_frame[lane.index]:
                is_last = lane.steps_left == 0 or (ends is not None and ends[lane.index])
                lane.unsent = self._room(lane.take) != 0
                if lane.unsent and (is_last or lane.position % self.skip == 0):
                    kept.append(lane)
                lane.position += 1
            elif self.rig.on_demand:
                lane.unsent = False  # The env has moved on from the frame that was not rendered.
        self.rig.hold(next_td, self.batch, true, render=bool(kept))
        self._write(kept)
        self._close(full, env_unchanged=True)

    def _write(self, lanes: list[Lane]) -> None:
        """Put each lane's held frame into its clip."""
        if not lanes:
            return
        rows = None if self._is_grid else [lane.index for lane in lanes]
        pictures = self.rig.pictures(self.rig.held(rows))
        shapes = self.rig.shapes(pictures)
        # Without a grid, the images of one step follow each other in time.
        count = len(pictures[0]) // len(lanes)
        takes: list[Take] = []
        for lane in lanes:
            if lane.take is not None and lane.take.shapes != shapes:
                self._cut(lane)
            if lane.take is None:
                lane.take = self._open(shapes, rows and [lane.index], **self._identity(lane))
            lane.unsent = False
            for _ in range(min(count, self._room(lane.take) or count)):
                takes.append(lane.take)
                if lane.trace is not None:
                    lane.trace.mark(self.tracker.returns)
        if len(takes) < len(pictures[0]):
            pictures = [frames[: len(takes)] for frames in pictures]
        self._send(takes, pictures, held=True, rows=rows)

    def _close(self, lanes: list[Lane], env_unchanged: bool, by_design: bool = False) -> None:
        """Stop following lanes; their clips end on the last true frame."""
        tails = [lane for lane in lanes if lane.unsent and lane.steps]
        if tails and self.rig.catch_up(env_unchanged):
            self._write(tails)
        for lane in lanes:
            del self.lanes[lane.index]
            is_over = self._schedule.ends_on_reset and self._is_over(lane)
            self._finish_lane(lane, lane.whole and (by_design or is_over or lane.steps_left == 0))

    def _cut(self, lane: Lane) -> None:
        """Go on in a new clip, because the frames have changed size."""
        self._finish_lane(lane, complete=False)
        lane.whole = False
        if lane.trace is not None:
            lane.trace = RewardTrace(lane.index, self.tracker.returns)

    def _finish_lane(self, lane: Lane, complete: bool) -> None:
        take, lane.take = lane.take, None
        if take is None:
            return
        units, index = self._units, lane.index
        fields: dict[str, Any] = {"episode": None}
        if lane.episode == units.number[index]:
            fields = {"episode_length": int(units.length[index])}
            if lane.trace is not None:
                total, rewards = lane.trace.close(self.tracker.returns, self._room(take) != 0)
                terminated = bool(units.terminated[index])
                fields |= {"episode_return": total, "terminated": terminated, "_rewards": rewards}
        self._finish(take, complete, **fields)

    def _identity(self, lane: Lane) -> dict[str, int | None]:
        env_index = None if self._is_grid else self.batch.indices[lane.index]
        return {"env_index": env_index, "episode": lane.episode}
