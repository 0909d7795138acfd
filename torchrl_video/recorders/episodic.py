"""Clips that follow episodes or windows of steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tensordict import TensorDictBase

from torchrl_video.encoder.client import check_room
from torchrl_video.recorders.batch import Batch, Mask, all_of, any_of
from torchrl_video.recorders.keep import ByReturn
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.stream import Stream, sizes_of
from torchrl_video.recorders.survey import AutoReset
from torchrl_video.recorders.tracker import Episodes, EpisodeTracker, RewardTrace

_THE_GRID = np.ones(1, bool)


@dataclass(eq=False)
class _Lane:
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


class EpisodicStream(Stream):
    """Has a lane for each env, or one for a grid.

    A grid's episode is a *round*, which ends once every env shown has finished an episode.
    """

    _batch: Batch
    _tracker: EpisodeTracker
    _units: Episodes  # What each lane follows: its env's episodes, or the grid's rounds.

    def __init__(self, settings: Settings, rig: Rig, outbox: Outbox) -> None:
        super().__init__(settings, rig, outbox)
        self._schedule = settings.schedule
        self._lanes: dict[int, _Lane] = {}
        self._shape: tuple[int, ...] | None = None
        self._is_grid = False
        self._waiting = np.ones(0, bool)  # The envs that have yet to finish in this round.
        self._resumed: list[int] = []

    def before_reset(self, td: TensorDictBase | None, paused: bool) -> None:
        if self.rig.on_demand and self._lanes and (td is None or td.batch_size == self._shape):
            self._leave(self._tracker.signals.reset_rows(td), env_unchanged=True)

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if reset_td.batch_size != self._shape:
            if paused:
                self._drop_batch()
                return
            self._watch(reset_td)
        self.count += not paused
        rows = self._leave(self._tracker.signals.reset_rows(td), env_unchanged=False)
        self._tracker.signals.forget()
        self._restart(rows, None if paused else reset_td, whole=not paused)

    def native_reset(self, td: TensorDictBase, paused: bool) -> None:
        """`step` has restarted the envs that it saw end. These are the rest."""
        if td.batch_size != self._shape or (rows := self._tracker.signals.reset_rows(td)) is None:
            return
        if not paused:
            rows = rows & (self._tracker.episodes.length > 0)
        if any_of(rows):
            self._restart(self._leave(rows, env_unchanged=not paused), None, whole=not paused)

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        if paused:
            self._miss_step()
            return
        if self._shape is None:
            self._watch(next_td)
            self._restart(self._batch.everyone, None, whole=False)
        tracker, auto_reset = self._tracker, self.rig.facts.auto_reset
        next_td, moved = tracker.enter(td, next_td)
        if auto_reset is not None and any_of(unreset := moved & tracker.episodes.over):
            self._restart(self._leave(unreset, env_unchanged=False), None)
        trigger = self._schedule.step_trigger
        if trigger is not None and trigger(self.steps):
            self._start_windows(moved)
        lanes = []
        if self._lanes:
            lanes = self._lanes_of(self._any(moved))
            self._write([lane for lane in lanes if lane.unsent and not lane.steps])
        # Without a step trigger, an episode that is not followed from its start never will be.
        earning = not self._is_grid and (bool(lanes) or trigger is not None)
        ended = tracker.step(next_td, moved, earning)
        finished = self._advance_round(moved, ended) if self._is_grid else ended
        self.steps += 1
        self.count += 1
        if lanes or (self._is_grid and auto_reset is not None):
            self._film(lanes, next_td, self._true_rows(next_td, moved, ended), finished)
        if finished is not None:
            self._conclude(finished, env_unchanged=True)
        if auto_reset is AutoReset.NATIVE and ended is not None:
            self._restart(self._leave(ended, env_unchanged=False), next_td)
        # With nothing to end, the reset that follows a late truncation is early enough.
        self.reviews = bool(self._lanes) or self._is_grid or not self.rig.facts.batch_locked

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._shape is not None and not paused:
            self._episodes_ended(self._tracker.review(td.get("next")), env_unchanged=True)

    def end(self, closing: bool) -> None:
        self.count = 0
        if self._shape is None:
            return
        # TorchRL closes an env before its transforms, so nothing can be rendered then.
        self._episodes_ended(self._tracker.review(), env_unchanged=not closing)
        lanes = [lane for lane in self._lanes_of(None) if lane.steps]
        probes = [lane for lane in lanes if closing and lane.steps == 1 and not self._is_over(lane)]
        for lane in probes:
            take, lane.take, lane.unsent = lane.take, None, False
            if take is not None:
                self._discard(take)
        self._close(lanes, env_unchanged=not closing)
        for lane in lanes:  # The rest of the episode or window makes a clip of its own.
            self._follow(lane.index, whole=False).steps_left = lane.steps_left

    def first_take(self) -> Take | None:
        return next((lane.take for lane in self._lanes_of(None) if lane.take), None)

    def episodes_begun(self) -> list[int]:
        return self._resumed if self._shape is None else self._units.begun

    def resume(self, steps: int, episodes: list[int]) -> None:
        self._drop_batch()
        self.steps, self._resumed = steps, episodes

    # The batch

    def _watch(self, td: TensorDictBase) -> None:
        self._drop_batch()
        batch = Batch(td.batch_size, self._settings.env_indices)
        self._is_grid = batch.size > 1 and not self._schedule.per_env
        if self._is_grid and isinstance(self._schedule.keep, ByReturn):
            raise ValueError(
                f"keep={self._schedule.keep!r} compares the returns of episodes, and a grid of "
                f"{batch.size} envs has none. Pass per_env=True."
            )
        lanes = 1 if self._is_grid else batch.size
        check_room(lanes * len(self.rig.cameras))
        self.rig.check(td, batch)
        self._batch, self._shape = batch, batch.shape
        self._tracker = EpisodeTracker(self.rig.facts, batch)
        self._units = Episodes(1) if self._is_grid else self._tracker.episodes
        self._units.number[: len(self._resumed)] = self._resumed[:lanes]
        self._waiting = batch.everyone.copy()

    def _drop_batch(self) -> None:
        if self._shape is not None:
            self._episodes_ended(self._tracker.review(), env_unchanged=False)
            self._close(self._lanes_of(None), env_unchanged=False)
            self._resumed, self._shape = self._units.begun, None

    def _any(self, rows: Mask) -> Mask:
        """The lanes that show any of these envs."""
        return np.array([any_of(rows)]) if self._is_grid else rows

    def _all(self, rows: Mask) -> Mask:
        """The lanes that show none but these envs."""
        return np.array([all_of(rows)]) if self._is_grid else rows

    def _lanes_of(self, mask: Mask | None) -> list[_Lane]:
        indices = sorted(self._lanes)
        return [self._lanes[index] for index in indices if mask is None or mask[index]]

    def _is_over(self, lane: _Lane) -> bool:
        return bool(self._units.over[lane.index])

    # Beginnings

    def _restart(self, rows: Mask, first: TensorDictBase | None, whole: bool = True) -> None:
        """Begin new episodes in ``rows``, with their first frame if it is known."""
        self._tracker.restart(rows)
        if not self._is_grid:
            self._begin(rows, first, whole)
        elif all_of(rows):
            self._begin_round(first, whole)

    def _begin_round(self, first: TensorDictBase | None, whole: bool = True) -> None:
        self._units.restart(_THE_GRID)
        self._waiting[:] = True
        self._begin(_THE_GRID, first, whole)

    def _begin(self, units: Mask, first: TensorDictBase | None, whole: bool) -> None:
        wanted = np.zeros_like(units)
        for index in units.nonzero()[0].tolist():
            number = int(self._units.number[index])
            if index not in self._lanes and self._schedule.wants_episode(number):
                lane = self._follow(index, whole)
                lane.unsent = wanted[index] = first is not None
                lane.position = int(lane.unsent)
        if first is not None and any_of(wanted):
            self.rig.hold(first, self._batch, self._batch.everyone if self._is_grid else wanted)

    def _start_windows(self, moved: Mask) -> None:
        for index in (self._any(moved) & ~self._units.over).nonzero()[0].tolist():
            if index not in self._lanes:
                self._follow(index, whole=True)

    def _follow(self, index: int, whole: bool) -> _Lane:
        trace = None if self._is_grid else RewardTrace(index, self._tracker.returns)
        episode = int(self._units.number[index])
        lane = self._lanes[index] = _Lane(index, episode, self._schedule.video_length, trace, whole)
        return lane

    # Steps

    def _advance_round(self, moved: Mask, ended: Mask | None) -> Mask | None:
        self._units.advance(self._any(moved))
        return self._end_round(ended)

    def _end_round(self, ended: Mask | None) -> Mask | None:
        if ended is None:
            return None
        self._waiting &= ~ended
        return None if any_of(self._waiting) else self._units.end(_THE_GRID)

    def _true_rows(self, next_td: TensorDictBase, moved: Mask, ended: Mask | None) -> Mask:
        """The envs whose image in this step belongs to the episode that took the step."""
        auto_reset = self.rig.facts.auto_reset
        if auto_reset is None or ended is None:
            return moved
        if auto_reset is AutoReset.BLANK:
            return moved & ~self.rig.blank(next_td, self._batch, ended)
        return moved & ~ended if self._schedule.ends_on_reset else moved

    def _film(
        self, lanes: list[_Lane], next_td: TensorDictBase, true: Mask, finished: Mask | None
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
        self.rig.hold(next_td, self._batch, true, render=bool(kept))
        self._write(kept)
        self._close(full, env_unchanged=True)

    def _miss_step(self) -> None:
        if self._shape is None:
            return
        self._episodes_ended(self._tracker.review(), env_unchanged=False)
        for lane in self._lanes.values():
            lane.whole = False
            if self.rig.on_demand or not lane.steps:
                lane.unsent = False

    def _write(self, lanes: list[_Lane]) -> None:
        """Put each lane's held frame into its clip."""
        if not lanes:
            return
        rows = None if self._is_grid else [lane.index for lane in lanes]
        pictures = self.rig.pictures(self.rig.held(rows))
        sizes = sizes_of(pictures)
        # Without a grid, the images of one step follow each other in time.
        count = len(pictures[0]) // len(lanes)
        takes: list[Take] = []
        for lane in lanes:
            if lane.take is not None and lane.take.sizes != sizes:
                self._cut(lane)
            if lane.take is None:
                lane.take = self._open(sizes, **self._identity(lane))
            lane.unsent = False
            for _ in range(min(count, self._room(lane.take) or count)):
                takes.append(lane.take)
                if lane.trace is not None:
                    lane.trace.mark(self._tracker.returns)
        if len(takes) < len(pictures[0]):
            pictures = [frames[: len(takes)] for frames in pictures]
        self._send(takes, pictures)

    # Ends

    def _leave(self, masked: Mask | None, env_unchanged: bool) -> Mask:
        """End what a reset ends, and return the envs that are reset.

        TorchRL masks a reset only for envs that are done, so a mask counts as a truncation.
        """
        self._episodes_ended(self._tracker.review(), env_unchanged)
        if masked is not None:
            self._episodes_ended(self._tracker.episodes.end(masked), env_unchanged)
        rows = self._batch.everyone if masked is None else masked
        lanes = self._lanes_of(self._all(rows))
        if not self._schedule.ends_on_reset:
            for lane in lanes:
                lane.unsent = lane.unsent and self.rig.catch_up(env_unchanged)
            lanes = [lane for lane in lanes if lane.whole and not lane.steps]
        self._close(
            lanes, env_unchanged, by_design=self._is_grid and not self._schedule.ends_on_done
        )
        return rows

    def _episodes_ended(self, ended: Mask | None, env_unchanged: bool) -> None:
        if ended is not None:
            self._conclude(self._end_round(ended) if self._is_grid else ended, env_unchanged)

    def _conclude(self, finished: Mask | None, env_unchanged: bool) -> None:
        if finished is None:
            return
        if self._schedule.ends_on_done:
            self._close(self._lanes_of(finished), env_unchanged)
        if self._is_grid:
            self._begin_round(None)

    def _close(self, lanes: list[_Lane], env_unchanged: bool, by_design: bool = False) -> None:
        """Stop following lanes; their clips end on the last true frame."""
        tails = [lane for lane in lanes if lane.unsent and lane.steps]
        if tails and self.rig.catch_up(env_unchanged):
            self._write(tails)
        for lane in lanes:
            del self._lanes[lane.index]
            is_over = self._schedule.ends_on_reset and self._is_over(lane)
            self._finish_lane(lane, lane.whole and (by_design or is_over or lane.steps_left == 0))

    def _cut(self, lane: _Lane) -> None:
        """Go on in a new clip, because the frames have changed size."""
        self._finish_lane(lane, complete=False)
        lane.whole = False
        if lane.trace is not None:
            lane.trace = RewardTrace(lane.index, self._tracker.returns)

    def _finish_lane(self, lane: _Lane, complete: bool) -> None:
        take, lane.take = lane.take, None
        if take is None:
            return
        units, index = self._units, lane.index
        fields: dict[str, Any] = {"episode": None}
        if lane.episode == units.number[index]:
            fields = {"episode_length": int(units.length[index])}
            if lane.trace is not None:
                total, rewards = lane.trace.close(self._tracker.returns, self._room(take) != 0)
                terminated = bool(units.terminated[index])
                fields |= {"episode_return": total, "terminated": terminated, "_rewards": rewards}
        self._finish(take, complete, **fields)

    def _identity(self, lane: _Lane) -> dict[str, int | None]:
        env_index = None if self._is_grid else self._batch.indices[lane.index]
        return {"env_index": env_index, "episode": lane.episode}
