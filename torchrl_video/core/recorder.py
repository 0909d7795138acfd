"""The lock, the pause and the dump around the sinks of one recorder."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from torchrl_video import system
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.lifetime import Recording, is_interrupted, is_stopping
from torchrl_video.core.sink import Cut, OptionsT, Sink
from torchrl_video.core.stream import Adapter, Stream
from torchrl_video.delivery.delivery import Dump
from torchrl_video.system import busy


@dataclass(frozen=True)
class Stats:
    """What a recorder has done so far. Stored episodes count as clips, and their steps as frames.

    Attributes:
        frames: Frames sent to the encoder, over all cameras.
        clips: Clips delivered.
        bytes: Their size as files, or as tensors for a logger that takes those.
        seconds: Time that the caller spent in the recorder: in steps, resets and dumps.
        skipped: Clips that were not recorded, because too many were open.
    """

    frames: int
    clips: int
    bytes: int
    seconds: float
    skipped: int = 0


class RecorderCore(Recording, Generic[OptionsT]):
    """Has a stream for each env that the recorder is in, so that their data never mix.

    A copy, by pickle or otherwise, has a state of its own and writes to the same place.

    Attributes:
        streams: By whatever the adapter tells its envs apart with.
        known: For the adapter to find a stream quickly. It is emptied whenever one may have gone.
        pauses: One token for each `paused` block that is running.
    """

    def __init__(self, sink_type: type[Sink[OptionsT]], options: OptionsT) -> None:
        self.sink_type = sink_type
        self.options = options
        super().__init__()
        system.expect_the_end()  # Even if only its copies in workers come to record.

    def start_over(self) -> None:
        self.lock = threading.RLock()
        self.delivery = self.sink_type.new_delivery(self.options)
        self.streams: dict[Hashable, Stream] = {}
        self.known: dict[Hashable, Any] = {}
        self.pauses: set[object] = set()
        self._env_steps = 0 if self.delivery.numbering.counts_clips else self.options.counted

    def __reduce__(self) -> tuple[Any, ...]:
        return RecorderCore, (self.sink_type, self.options)

    def __deepcopy__(self, memo: dict[int, Any]) -> "RecorderCore[OptionsT]":
        return RecorderCore(self.sink_type, self.options)

    def deliver_in_background(self) -> bool:
        self.delivery.pump(is_user=False)
        return all(parcel.task is None for parcel in list(self.delivery.queue.parcels))

    @property
    def stats(self) -> Stats:
        return Stats(**vars(self.delivery.log.totals))

    def new_stream(self, info: EnvInfo, adapter: Adapter) -> Stream:
        sink = self.sink_type(self.options, info, self.delivery)
        sink.tracker.count_on(env_steps=self._count_env_steps())
        return Stream(sink, self.lock, adapter)

    def open(self) -> None:
        """Call this before an event, if the recorder is not open."""
        self.mark_open(getattr(self.options, "destination", None))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pauses.add(token := object())
        try:
            yield
        finally:
            self.pauses.discard(token)

    @busy.queued_if_busy(list)
    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        waits: bool = True,
        request: object = None,
        splits: bool = True,
    ) -> list[Any]:
        """End what is open, and return what that has delivered."""
        dump = Dump(suffix, step, request, is_asked=True)
        why = Cut.DUMP if splits else Cut.DUMP_ENDED
        self._end(list(self.streams.values()), why, dump, lambda: self.delivery.flush(waits))
        return [result for parcel in dump.parcels for result in parcel.results if waits]

    @busy.queued_if_busy()
    def close(self, streams: Sequence[Stream] | None = None) -> None:
        """A last dump of some streams, or of all."""
        everyone = list(self.streams.values())
        why = Cut.EXIT if is_stopping() else Cut.CLOSE
        flush = partial(self.delivery.flush, hurries=is_interrupted())
        self._end(everyone if streams is None else streams, why, Dump(), flush)
        for stream in everyone if streams is None else streams:
            stream.is_closed = True
        if all(stream.is_closed for stream in everyone):
            self.mark_closed()

    def close_in_background(self) -> None:
        self._end(list(self.streams.values()), Cut.CLOSE, Dump(), self.delivery.start_all)

    def settle(self) -> None:
        self._settle()
        self.delivery.pump(is_user=False)

    @busy.queued_if_busy()
    def discard(self) -> None:
        """Throw away what is open."""
        with busy.this_thread.recording, self.lock:
            for stream in list(self.streams.values()):
                stream.cut(Cut.DISCARD)
        self.delivery.pump()

    @busy.queued_if_busy()
    def flush(self) -> None:
        """Deliver what has ended, and end nothing."""
        with self._timed():
            self._settle()
            self.delivery.retry()
            self.delivery.flush()

    def _settle(self) -> None:
        with busy.this_thread.recording, self.lock:
            for stream in list(self.streams.values()):
                stream.settle()

    def _end(
        self, streams: Sequence[Stream], why: Cut, dump: Dump, deliver: Callable[[], None]
    ) -> None:
        with self._timed():
            with busy.this_thread.recording, self.lock:
                for stream in streams:  # What has ended by itself is not this dump's.
                    stream.settle(repairs=False)
                self._cut(streams, why, dump)
            deliver()

    def _cut(self, streams: Sequence[Stream], why: Cut, dump: Dump) -> None:
        delivery = self.delivery
        dump.parcels |= dict.fromkeys(delivery.retry(everything=not why.is_dump))
        count = delivery.numbering.count
        gone = [stream for stream in streams if stream.adapter.is_gone]
        with delivery.naming(dump):
            for stream in streams:
                stream.cut(why)
        delivery.end_dump(dump)
        self.known.clear()
        if why.is_dump and delivery.numbering.count == count:
            delivery.numbering.count += 1
        self._count_env_steps()
        for key, stream in list(self.streams.items()):
            if stream in gone and not stream.sink.outlives_env:
                del self.streams[key]

    def _count_env_steps(self) -> int:
        """An env that takes the place of another counts on."""
        counts = (stream.sink.tracker.env_steps for stream in list(self.streams.values()))
        self._env_steps = max([self._env_steps, *counts])
        return self._env_steps

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.delivery.log.totals.seconds += time.perf_counter() - began
