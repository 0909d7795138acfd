"""Clips that follow episodes or windows of steps."""

import numpy as np
from tensordict import TensorDictBase

from torchrl_video.encoder.client import check_room
from torchrl_video.recorders.batch import Batch, Mask, all_of, any_of
from torchrl_video.recorders.lanes import Lane, LaneStream
from torchrl_video.recorders.outbox import Outbox
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.survey import AutoReset
from torchrl_video.recorders.tracker import Episodes, EpisodeTracker

_THE_GRID = np.ones(1, bool)


class EpisodicStream(LaneStream):
    """Starts and stops lanes as episodes and windows begin and end.

    A grid's episode is a *round*, which ends once every env shown has finished an episode.
    """

    def __init__(self, settings: Settings, rig: Rig, outbox: Outbox) -> None:
        super().__init__(settings, rig, outbox)
        self._shape: tuple[int, ...] | None = None
        self._waiting = np.ones(0, bool)  # The envs that have yet to finish in this round.
        self._resumed: list[int] = []
        self._answers: dict[int, tuple[int, bool]] = {}

    def before_reset(self, td: TensorDictBase | None, paused: bool) -> None:
        if self.rig.on_demand and self.lanes and (td is None or td.batch_size == self._shape):
            self._leave(self.tracker.signals.reset_rows(td), env_unchanged=True)

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if reset_td.batch_size != self._shape:
            if paused:
                self._drop_batch()
                return
            self._watch(reset_td)
        self.count += not paused
        if self.rig.gauges is not None:
            self.rig.gauges.reset(td, reset_td)
        rows = self._leave(self.tracker.signals.reset_rows(td), env_unchanged=False)
        self.tracker.signals.forget()
        self._restart(rows, None if paused else reset_td, whole=not paused)

    def native_reset(self, td: TensorDictBase, paused: bool) -> None:
        """`step` has restarted the envs that it saw end. These are the rest."""
        if td.batch_size != self._shape or (rows := self.tracker.signals.reset_rows(td)) is None:
            return
        if not paused:
            rows = rows & (self.tracker.episodes.length > 0)
        if any_of(rows):
            if self.rig.gauges is not None:
                self.rig.gauges.reset(td, None)
            self._restart(self._leave(rows, env_unchanged=not paused), None, whole=not paused)

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        if paused:
            self._miss_step()
            if self.rig.gauges is not None:
                self.rig.gauges.miss(td, next_td)
            return
        if self._shape is None:
            self._watch(next_td)
            self._restart(self.batch.everyone, None, whole=False)
        tracker, auto_reset = self.tracker, self.rig.facts.auto_reset
        next_td, moved = tracker.enter(td, next_td)
        if auto_reset is not None and any_of(unreset := moved & tracker.episodes.over):
            self._restart(self._leave(unreset, env_unchanged=False), None)
        trigger = self._schedule.step_trigger
        if trigger is not None and trigger(self.steps):
            self._start_windows(moved)
        lanes = []
        if self.lanes:
            lanes = self._lanes_of(self._any(moved))
            self._write([lane for lane in lanes if lane.unsent and not lane.steps])
        if self.rig.gauges is not None:
            self.rig.gauges.step(td, next_td, moved)
        # Without a step trigger, an episode that is not followed from its start never will be.
        earning = not self._is_grid and (bool(lanes) or trigger is not None)
        ended = tracker.step(next_td, moved, earning)
        finished = self._advance_round(moved, ended) if self._is_grid else ended
        self.steps += 1
        self.count += 1
        # A grid must have an image for every tile, also of an env that gives none at a step.
        if lanes or (self._is_grid and (auto_reset is not None or not self.rig.facts.batch_locked)):
            true = self._true_rows(next_td, moved, ended)
            if self._is_grid and auto_reset is None and self.rig.facts.batch_locked:
                # An env that stands still repeats its image, which a new clip does not hold yet.
                true = true if lanes[0].position else self.batch.everyone
            self._film(lanes, next_td, true, finished)
        if finished is not None:
            self._conclude(finished, env_unchanged=True)
        if auto_reset is AutoReset.NATIVE and ended is not None:
            self._restart(self._leave(ended, env_unchanged=False), next_td)
        # With nothing to end, the reset that follows a late truncation is early enough.
        self.reviews = bool(self.lanes) or self._is_grid or not self.rig.facts.batch_locked

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._shape is not None and not paused:
            self._episodes_ended(self.tracker.review(td.get("next")), env_unchanged=True)

    def end(self, closing: bool) -> None:
        self.count = 0
        if self._shape is None:
            return
        # TorchRL closes an env before its transforms, so nothing can be rendered then.
        self._episodes_ended(self.tracker.review(), env_unchanged=not closing)
        lanes = [lane for lane in self._lanes_of(None) if lane.steps]
        drops = self._drops_probes(closing)
        probes = [lane for lane in lanes if drops and lane.steps == 1 and not self._is_over(lane)]
        for lane in probes:
            take, lane.take, lane.unsent = lane.take, None, False
            if take is not None:
                self._discard(take)
        self._close(lanes, env_unchanged=not closing)
        for lane in lanes:  # The rest of the episode or window makes a clip of its own.
            self._follow(lane.index, whole=False).steps_left = lane.steps_left

    def is_lone_and_idle(self) -> bool:
        """Whether there is one env, and nothing is filmed before its next episode."""
        is_lone = self._shape is not None and self.batch.total == 1
        return is_lone and not self.lanes and self._schedule.step_trigger is None

    def episodes_begun(self) -> list[int]:
        return self._resumed if self._shape is None else self._units.begun

    def resume(self, steps: int, episodes: list[int]) -> None:
        self._drop_batch()
        self.steps, self._resumed = steps, episodes

    def _watch(self, td: TensorDictBase) -> None:
        self._drop_batch()
        batch = Batch(td.batch_size, self._settings.env_indices)
        self._is_grid = batch.size > 1 and not self._schedule.per_env
        if self._is_grid and self._schedule.keep is not None:
            raise ValueError(
                f"keep chooses among episodes, and a grid of {batch.size} envs shows many at once. "
                "Pass per_env=True."
            )
        lanes = 1 if self._is_grid else batch.size
        check_room(lanes * len(self.rig.cameras))
        tracker = EpisodeTracker(self.rig.facts, batch)
        self.rig.aim(td, batch, tracker.signals)
        self.batch, self._shape, self.tracker = batch, batch.shape, tracker
        self._units = Episodes(1) if self._is_grid else self.tracker.episodes
        self._units.number[: len(self._resumed)] = self._resumed[:lanes]
        self._waiting = batch.everyone.copy()

    def _drop_batch(self) -> None:
        if self._shape is not None:
            self._episodes_ended(self.tracker.review(), env_unchanged=False)
            self._close(self._lanes_of(None), env_unchanged=False)
            self._resumed, self._shape = self._units.begun, None

    def _restart(self, rows: Mask, first: TensorDictBase | None, whole: bool = True) -> None:
        """Begin new episodes in ``rows``, with their first frame if it is known."""
        self.tracker.restart(rows)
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
            if index not in self.lanes and self._wants(index, int(self._units.number[index])):
                lane = self._follow(index, whole)
                lane.unsent = wanted[index] = first is not None
                lane.position = int(lane.unsent)
        if first is not None and any_of(wanted):
            self.rig.hold(first, self.batch, self.batch.everyone if self._is_grid else wanted)

    def _wants(self, index: int, number: int) -> bool:
        """Asks the trigger once for each episode, since it may be random or keep a count."""
        if self._answers.get(index, (None,))[0] != number:
            self._answers[index] = (number, self._schedule.wants_episode(number))
        return self._answers[index][1]

    def _gives_way(self, lane: Lane) -> bool:
        """Whether a window ends early, because the episode about to begin starts another."""
        if self._schedule.episode_trigger is None or self._schedule.ends_on_reset:
            return False
        return self._wants(lane.index, self._units.begun[lane.index])

    def _start_windows(self, moved: Mask) -> None:
        """As in Gymnasium, a trigger ends the clip that is open."""
        starting = self._any(moved) & ~self._units.over
        self._close([lane for lane in self._lanes_of(starting) if lane.steps], env_unchanged=False)
        for index in starting.nonzero()[0].tolist():
            if index not in self.lanes:
                self._follow(index, whole=True)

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
            return moved & ~self.rig.blank(next_td, self.batch, ended)
        return moved & ~ended if self._schedule.ends_on_reset else moved

    def _miss_step(self) -> None:
        if self._shape is None:
            return
        self._episodes_ended(self.tracker.review(), env_unchanged=False)
        for lane in self.lanes.values():
            lane.whole = False
            if self.rig.on_demand or not lane.steps:
                lane.unsent = False

    def _leave(self, masked: Mask | None, env_unchanged: bool) -> Mask:
        """End what a reset ends, and return the envs that are reset.

        TorchRL masks a reset only for envs that are done, so a mask counts as a truncation.
        """
        self._episodes_ended(self.tracker.review(), env_unchanged)
        if masked is not None:
            self._episodes_ended(self.tracker.episodes.end(masked), env_unchanged)
        rows = self.batch.everyone if masked is None else masked
        lanes = self._lanes_of(self._all(rows))
        if not self._schedule.ends_on_reset:
            for lane in lanes:
                lane.unsent = lane.unsent and self.rig.catch_up(env_unchanged)
            lanes = [x for x in lanes if (x.whole and not x.steps) or self._gives_way(x)]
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
        lanes = self._lanes_of(finished)
        if self._schedule.ends_on_done or (self._is_grid and any(map(self._gives_way, lanes))):
            self._close(lanes, env_unchanged)
        if self._is_grid:
            self._begin_round(None)
