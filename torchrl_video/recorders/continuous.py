"""Clips that run from dump to dump, with the frames that TorchRL's counter keeps."""

from tensordict import TensorDictBase
from torch import Tensor

from torchrl_video.recorders.batch import Batch, Mask, all_of
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.signals import Signals
from torchrl_video.recorders.stream import Stream
from torchrl_video.recorders.survey import AutoReset


class ContinuousStream(Stream):
    """Reads nothing from the device at a step, unless the env puts fillers in its frames."""

    def __init__(self, settings: Settings, rig: Rig, outbox: Outbox) -> None:
        super().__init__(settings, rig, outbox)
        self._watched: tuple[Batch, Signals] | None = None
        self._take: Take | None = None
        self._steps_at_dump = 0

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if paused:
            if self.rig.gauges and self._watched and self._watched[0].shape == reset_td.batch_size:
                self.rig.gauges.reset(td, reset_td)
            return
        batch, signals = self._watch(reset_td)
        signals.forget()
        if self.rig.gauges is not None:
            self.rig.gauges.reset(td, reset_td)
        rows = signals.reset_rows(td)
        # After a partial reset the other rows are stale. The next step shows them all.
        if rows is None or all_of(rows):
            self._see(reset_td, batch, batch.everyone)

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        if paused:
            if self.rig.gauges is not None:
                self.rig.gauges.miss(td, next_td)
            return
        batch, signals = self._watched or self._watch(next_td)
        true = batch.everyone
        if not self.rig.facts.batch_locked:
            next_td, moved = signals.widen(next_td)
            true = true if moved is None else moved
        if self.rig.gauges is not None:
            self.rig.gauges.step(td, next_td, true)
        if self.rig.facts.auto_reset is AutoReset.BLANK:
            done = signals.flagged(next_td, "done")
            if done is not None and done.any():
                true = true & ~self.rig.blank(next_td, batch, done)
        self.steps += 1
        self._see(next_td, batch, true)

    def native_reset(self, td: TensorDictBase, paused: bool) -> None:
        if self.rig.gauges is not None:
            self.rig.gauges.reset(td, None)

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._watched is not None and not paused:
            self._watched[1].revise(td.get("next"))

    def take_batch(self, td: TensorDictBase, paused: bool) -> None:
        """Record data that comes from no env. Laid out along time, each image is a frame."""
        if paused or not td.batch_size.numel():
            return
        if self._settings.overlay and td.batch_size and not self.rig.gridded:
            rows = td.reshape(-1)
            for row in Batch(td.batch_size, self._settings.env_indices).indices:
                self._take_frame(rows[row], self._watch(rows[row], picks=False)[0])
            return
        batch, _ = self._watch(td)
        if self.rig.gridded or self._settings.overlay:
            self._take_frame(td, batch)
            return
        shots = [shot.flatten(0, 1).unsqueeze(1) for shot in self.rig.shoot(td, batch)]
        first = -(self.count + 1) % self.skip
        self.count += len(shots[0])
        if first < len(shots[0]) and self._room(self._take) != 0:
            kept = [shot[first :: self.skip][: self._room(self._take)] for shot in shots]
            self._write(kept, held=False)

    def end(self, closing: bool) -> None:
        take, self._take = self._take, None
        if take is not None:
            is_short = self.rig.facts.in_env and self.steps - self._steps_at_dump <= 1
            if is_short and self._drops_probes(closing):
                self._discard(take)
            else:
                self._finish(take, complete=True)
        self.count, self._steps_at_dump = 0, self.steps
        if not self.rig.facts.in_env:
            self._watched = None  # The next data need not follow on from this.

    def first_take(self) -> Take | None:
        return self._take

    def lone_take(self) -> Take | None:
        return self._take if self._watched and self._watched[0].total == 1 else None

    def resume(self, steps: int, episodes: list[int]) -> None:
        self._steps_at_dump += steps - self.steps
        self.steps = steps

    def _take_frame(self, td: TensorDictBase, batch: Batch) -> None:
        if self.rig.gauges is not None:
            self.rig.gauges.see(td, shows_next=self._settings.keys[0][0] == "next")
        self._see(td, batch, batch.everyone)

    def _watch(self, td: TensorDictBase, picks: bool = True) -> tuple[Batch, Signals]:
        if self._watched is None or self._watched[0].shape != td.batch_size:
            batch = Batch(td.batch_size, self._settings.env_indices if picks else None)
            signals = Signals(self.rig.facts, batch)
            self.rig.aim(td, batch, signals)
            self._watched = (batch, signals)
        return self._watched

    def _see(self, td: TensorDictBase, batch: Batch, true: Mask) -> None:
        """Count a frame. An env outside ``true`` goes on showing its last image."""
        facts = self.rig.facts
        self.count += 1
        keep = self.count % self.skip == 0 and self._room(self._take) != 0
        if facts.auto_reset is AutoReset.BLANK or (batch.shape and not facts.batch_locked):
            self.rig.hold(td, batch, true, render=keep)
            if keep:
                self._write(self.rig.held(), held=True)
        elif keep:
            self._write(self.rig.shoot(td, batch), held=False)

    def _write(self, shots: list[Tensor], held: bool) -> None:
        pictures = self.rig.pictures(shots)
        shapes = self.rig.shapes(pictures)
        if self._take is not None and self._take.shapes != shapes:
            take, self._take = self._take, None
            self._finish(take, complete=True)
        if self._take is None:
            self._take = self._open(shapes)
        if (room := self._room(self._take)) is not None:
            pictures = [frames[:room] for frames in pictures]
        self._send([self._take] * len(pictures[0]), pictures, held)
