"""The state behind a VideoRecorder and all of its clones."""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import cloudpickle
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torchrl.envs import Transform

from torchrl_video.frames.levels import Bounds
from torchrl_video.loggers.destination import Destination
from torchrl_video.recorders.continuous import ContinuousStream
from torchrl_video.recorders.episodic import EpisodicStream
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.shared import SharedState
from torchrl_video.recorders.shortcut import Shortcut, find_shortcut
from torchrl_video.recorders.stream import Stream
from torchrl_video.runs.clip import Clip


@dataclass(frozen=True)
class Stats:
    """What a recorder has done so far.

    Attributes:
        frames: Frames sent to the encoder, over all cameras.
        clips: Clips delivered.
        bytes: Their size as files, or as tensors for a logger that takes those.
        seconds: Time that the caller spent in the recorder: in steps, resets and dumps.
    """

    frames: int
    clips: int
    bytes: int
    seconds: float


class Session(SharedState[Settings, Stream]):
    def __init__(self, settings: Settings, bounds: dict[NestedKey, Bounds] | None = None) -> None:
        self.bounds = dict(bounds or {})
        self.resumed: tuple[int, list[int]] = (0, [])
        super().__init__(settings)

    def start_over(self) -> None:
        super().start_over()
        self.outbox = Outbox(self.settings)
        self.dispatch = self.outbox.dispatch

    def twin(self) -> Self:
        return type(self)(self.settings, self.bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        # Triggers are often lambdas. The logger may hold queues, which need the outer pickler.
        rest = cloudpickle.dumps(replace(self.settings, destination=Destination("")))
        return _unpickle, (rest, self.settings.destination, self.bounds)

    @property
    def stats(self) -> Stats:
        dispatch = self.outbox.dispatch
        return Stats(self.outbox.frames, dispatch.clips, dispatch.bytes, self.seconds)

    def open_take(self, transform: Transform) -> Take | None:
        """The first open clip, with all its frames on their way to the encoder."""
        with self.lock:
            stream = self.shown(transform)
            if stream is None:
                return None
            stream.drain()
            return stream.first_take()

    def dump(self, suffix: str | None, step: int | None, wait: bool) -> list[Clip]:
        with self.lock:
            return self._end(self.observers, False, suffix, step, wait)

    def close(self, transform: Transform | None = None, wait: bool = True) -> None:
        with self.lock:
            self._end(self.closed_by(transform), True, None, None, wait)

    def clear(self) -> None:
        """Discard the open clips."""
        with self.lock, self.outbox.discarding():
            self.shortcut = None
            for stream in self.observers:
                stream.end(closing=False)

    def flush(self) -> None:
        with self.lock:
            started = time.perf_counter()
            self.outbox.dispatch.retry()
            self._deliver(started, wait=True)

    def _end(
        self, streams: list[Stream], closing: bool, suffix: str | None, step: int | None, wait: bool
    ) -> list[Clip]:
        started = time.perf_counter()
        before, self.shortcut = self.outbox.count, None
        with self.outbox.dumping(suffix, step) as parcels:
            for stream in streams:
                stream.end(closing)
        if not closing and self.outbox.count == before:
            self.outbox.count += 1
        self._deliver(started, wait)
        for camera in (camera for stream in streams for camera in stream.rig.cameras):
            camera.to_rgb.levels.warn_if_clamped()
        self.observers = [s for s in self.observers if not _is_spent(s)]
        return [parcel.delivered for parcel in parcels if parcel.delivered and wait]

    def _deliver(self, started: float, wait: bool) -> None:
        if wait:
            self.outbox.dispatch.wait()
        self.seconds += time.perf_counter() - started
        self.outbox.dispatch.raise_error()

    def _new_observer(self, transform: Transform | None) -> Stream:
        kind = EpisodicStream if self.settings.schedule.episodic else ContinuousStream
        stream = kind(self.settings, Rig(self.settings, transform, self.bounds), self.outbox)
        stream.resume(*self.resumed)
        return stream

    def _find_shortcut(
        self, owner: object, observer: Stream, next_td: TensorDictBase
    ) -> Shortcut | None:
        return find_shortcut(self, owner, observer, next_td)


def _unpickle(rest: bytes, destination: Destination, bounds: dict[NestedKey, Bounds]) -> Session:
    return Session(replace(cloudpickle.loads(rest), destination=destination), bounds)


def _is_spent(stream: Stream) -> bool:
    env = stream.env
    return env is not None and env() is None and stream.first_take() is None
