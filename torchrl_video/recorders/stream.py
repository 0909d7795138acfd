"""What one recorder does with the frames of one env: the part that every schedule shares."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchrl_video.encoder.job import Shape
from torchrl_video.overlays.numbers import EPISODE
from torchrl_video.recorders.conveyor import Conveyor
from torchrl_video.recorders.gauges import Rows
from torchrl_video.recorders.lifetime import is_cut_short
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.shared import Observer
from torchrl_video.runs.source import current_source

DEFAULT_FPS = 30.0


def default_skip(in_env: bool, batched: bool) -> int:
    return 2 if in_env and not batched else 1


class Stream(Observer):
    """Sees an env's resets and steps, and decides which frames go into which clip.

    Attributes:
        count: The resets and steps since the last dump.
        steps: All steps so far.
    """

    def __init__(self, settings: Settings, rig: Rig, outbox: Outbox) -> None:
        facts = rig.facts
        self.rig = rig
        self.count = 0
        self.steps = 0
        self.reviews = not facts.batch_locked
        self.skip = settings.schedule.skip or default_skip(facts.in_env, facts.batched)
        self._settings = settings
        self._outbox = outbox
        real_time = DEFAULT_FPS if facts.frame_rate is None else facts.frame_rate / self.skip
        self._fps = settings.fps or real_time
        self._source = current_source(facts.worker)
        self._conveyors = [Conveyor() for _ in rig.cameras]

    @property
    def switched_off(self) -> bool:
        for switch in self.rig.switches:  # noqa: SIM110  A generator costs more, at every step.
            if not switch.enabled:
                return True
        return False

    @abstractmethod
    def end(self, closing: bool) -> None:
        """End the open clips. ``closing`` drops those of at most one step, which probes leave."""

    @abstractmethod
    def first_take(self) -> Take | None: ...

    @abstractmethod
    def lone_take(self) -> Take | None:
        """The open clip, if there is one env, and steps only add to it until the episode ends."""

    def episodes_begun(self) -> list[int]:
        return []

    def resume(self, steps: int, episodes: list[int]) -> None:
        self.steps = steps

    def drain(self) -> None:
        for conveyor in self._conveyors:
            conveyor.drain()

    def _drops_probes(self, closing: bool) -> bool:
        """An env that is stopped one step into some later clip is no probe."""
        return closing and (self.steps <= 1 or not is_cut_short())

    def _room(self, take: Take | None) -> int | None:
        """How many more frames a clip may have, or ``None`` for any number."""
        limit = self._settings.schedule.max_frames
        return limit if limit is None or take is None else limit - take.num_frames

    def _open(self, shapes: list[Shape], rows: Rows = None, **fields: Any) -> Take:
        clips = self._outbox.open(shapes, self._fps, source=self._source, **fields)
        return Take(clips, shapes, rows)

    def _send(
        self, takes: Sequence[Take], pictures: Sequence[Tensor], held: bool, rows: Rows = None
    ) -> None:
        """Append each camera's ``pictures[i]`` to ``takes[i]``. They show the envs in ``rows``."""
        notes = None
        if self.rig.gauges is not None:
            notes = self.rig.gauges.take(rows, held)
            notes = notes.reshape(len(takes), -1, notes.shape[1])
        for camera, frames in enumerate(pictures):
            self._conveyors[camera].send([take.clips[camera] for take in takes], frames, notes)
        for take in takes:
            take.num_frames += 1
        self._outbox.frames += len(takes) * len(pictures)

    def _finish(self, take: Take, complete: bool, **fields: Any) -> None:
        self.drain()
        if self.rig.gauges is not None:
            notes = self.rig.gauges.final(take.rows)
            if self._room(take) == 0:
                notes[:, EPISODE] = -1  # The clip was full, perhaps long before the episode ended.
            for clip in take.clips:
                clip.annotate(notes)
        self._outbox.finish(take, complete, **fields)

    def _discard(self, take: Take) -> None:
        self.drain()
        self._outbox.discard(take)
