"""The state behind a VideoRecorder and all of its clones."""

import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any

from tensordict.utils import NestedKey
from torchrl.envs import Transform

from torchrl_video.frames.levels import Bounds
from torchrl_video.recorders import lifetime
from torchrl_video.recorders.continuous import ContinuousStream
from torchrl_video.recorders.episodic import EpisodicStream
from torchrl_video.recorders.outbox import Outbox, Take
from torchrl_video.recorders.rig import Rig
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.stream import Stream
from torchrl_video.recorders.survey import env_of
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


class Session:
    """Has a stream for each env that the recorder is in, so their frames never mix."""

    def __init__(self, settings: Settings, bounds: dict[NestedKey, Bounds]) -> None:
        self.settings = settings
        self.bounds = bounds
        self.pauses = 0
        self.reviews = False
        self.resumed: tuple[int, list[int]] = (0, [])
        self.start_over()
        lifetime.track(self)

    def start_over(self) -> None:
        self.lock = threading.RLock()
        self.outbox = Outbox(self.settings)
        self._streams: list[Stream] = []
        self._stream_of = weakref.WeakKeyDictionary[Transform, Stream]()
        self._seconds = 0.0

    @property
    def stats(self) -> Stats:
        dispatch = self.outbox.dispatch
        return Stats(self.outbox.frames, dispatch.clips, dispatch.bytes, self._seconds)

    @property
    def idle(self) -> bool:
        return self.outbox.dispatch.idle

    def tell(self, transform: Transform | None, event: str, *data: Any) -> None:
        """Pass an event to the stream of the transform's env, or to the one without an env."""
        started = time.perf_counter()
        with self.lock:
            stream = None if transform is None else self._stream_of.get(transform)
            if stream is None and event == "before_reset":
                stream = self.find(transform)
                if stream is None:
                    return  # There is nothing to end, and the env's workers may not run yet.
            stream = stream or self._bind(transform)
            getattr(stream, event)(*data, self.pauses > 0 or stream.rig.switched_off)
            self.reviews = stream.reviews
            if self.outbox.dispatch.due:
                self.outbox.dispatch.pump()
            self._seconds += time.perf_counter() - started

    def unbind(self, transform: Transform) -> None:
        self._stream_of.pop(transform, None)

    def find(self, transform: Transform | None) -> Stream | None:
        """The stream of the transform's env, if it has one yet."""
        env = env_of(transform)
        wanted = None if env is None else weakref.ref(env)
        return next((stream for stream in self._streams if stream.rig.env == wanted), None)

    def shown(self, transform: Transform) -> Stream | None:
        """The stream that a user means when reading this recorder's attributes."""
        return self.find(transform) or (self._streams[-1] if self._streams else None)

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
            return self._end(self._streams, False, suffix, step, wait)

    def close(self, transform: Transform | None = None, wait: bool = True) -> None:
        """Closing one env leaves the clips of the recorder's other envs open."""
        with self.lock:
            streams = self._streams
            if env_of(transform) is not None:
                streams = [stream for stream in streams if stream is self.find(transform)]
            self._end(streams, True, None, None, wait)

    def clear(self) -> None:
        """Discard the open clips."""
        with self.lock, self.outbox.discarding():
            for stream in self._streams:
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
        before = self.outbox.count
        with self.outbox.dumping(suffix, step) as parcels:
            for stream in streams:
                stream.end(closing)
        if not closing and self.outbox.count == before:
            self.outbox.count += 1
        self._deliver(started, wait)
        for camera in (camera for stream in streams for camera in stream.rig.cameras):
            camera.painter.levels.warn_if_clamped()
        self._streams = [s for s in self._streams if not _is_spent(s)]
        return [parcel.delivered for parcel in parcels if parcel.delivered and wait]

    def _deliver(self, started: float, wait: bool) -> None:
        if wait:
            self.outbox.dispatch.wait()
        self._seconds += time.perf_counter() - started
        self.outbox.dispatch.raise_error()

    def _bind(self, transform: Transform | None) -> Stream:
        stream = self.find(transform)
        if stream is None:
            rig = Rig(self.settings, transform, self.bounds)
            # Building the env's specs for the rig may have reset a clone of this recorder.
            stream = self.find(transform) or self._add_stream(rig)
        if transform is not None:
            self._stream_of[transform] = stream
        return stream

    def _add_stream(self, rig: Rig) -> Stream:
        kind = EpisodicStream if self.settings.schedule.episodic else ContinuousStream
        stream = kind(self.settings, rig, self.outbox)
        stream.resume(*self.resumed)
        self._streams.append(stream)
        lifetime.activate(self)
        return stream


def _is_spent(stream: Stream) -> bool:
    env = stream.rig.env
    return env is not None and env() is None and stream.first_take() is None
