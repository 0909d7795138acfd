"""The commonest steps of a lone env, in as few instructions as can be.

An env's step empties the CPU's caches, so each further function on the way costs microseconds.
A shortcut does what its stream would do. Anything else that happens to the recorder ends it.
"""

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_video.encoder.client import Express
from torchrl_video.frames import host
from torchrl_video.frames.rgb import Style
from torchrl_video.recorders.continuous import ContinuousStream
from torchrl_video.recorders.episodic import EpisodicStream
from torchrl_video.recorders.interrupts import has_own_handlers
from torchrl_video.recorders.outbox import Take
from torchrl_video.recorders.stream import Stream

if TYPE_CHECKING:
    from torchrl_video.recorders.session import Session


def find_shortcut(
    state: "Session", owner: object, stream: Stream, next_td: TensorDictBase
) -> "Shortcut | None":
    """One for the next steps of the transform ``owner``, if they are like this one."""
    facts = stream.rig.facts
    if type(next_td) is not TensorDict or not facts.batch_locked or facts.auto_reset is not None:
        return None
    if isinstance(stream, EpisodicStream) and stream.is_lone_and_idle():
        reward = next_td.get("reward", None)
        return (
            _Idle(state, owner, stream) if reward is not None and host.is_on_host(reward) else None
        )
    if (take := stream.lone_take()) is None or not _is_plain(state, stream):
        return None
    image, gauges = next_td.get(state.settings.keys[0], None), stream.rig.gauges
    if (
        type(image) is not Tensor
        or image.shape != (*next_td.batch_size, *take.clips[0].job.sent_size, 3)
        or not (image.dtype is torch.uint8 and host.is_on_host(image) and image.is_contiguous())
        or (express := take.clips[0].express(None if gauges is None else gauges.lone_notes)) is None
    ):
        return None
    stream.drain()
    kind = _ForLane if isinstance(stream, EpisodicStream) else _ForCounter
    return kind(state, owner, stream, take, express, image.shape)


def _is_plain(state: "Session", stream: Stream) -> bool:
    rig, settings = stream.rig, state.settings
    return (
        len(rig.cameras) == 1
        and rig.cameras[0].layout == "hwc"
        and not rig.on_demand
        and (rig.gauges is None or rig.gauges.lone_notes is not None)
        and isinstance(settings.keys[0], str)
        and settings.style in (Style(), Style(layout="hwc"))
        and settings.schedule.max_frames is None
    )


class Shortcut(ABC):
    def __init__(self, state: "Session", owner: object, stream: Any) -> None:
        self._state, self._owner, self._stream = state, id(owner), stream
        self._gauges = stream.rig.gauges

    @abstractmethod
    def step(self, caller: object, td: TensorDictBase, next_td: TensorDictBase) -> bool:
        """Return whether the step has been dealt with. If not, nothing has changed."""

    def after_step(self, caller: object, td: TensorDictBase) -> bool:
        """Like `step`, for the transition as the last transform left it."""
        return False


class _Idle(Shortcut):
    """Counts the steps of an episode that no trigger has chosen."""

    _stream: EpisodicStream

    def step(self, caller: object, td: TensorDictBase, next_td: TensorDictBase) -> bool:
        started = time.perf_counter()
        state, stream = self._state, self._stream
        if (
            id(caller) != self._owner
            or state.pauses
            or state.outbox.dispatch.due
            or stream.switched_off
        ):
            return False
        try:
            with state.lock.plain:
                if state.shortcut is not self or not stream.tracker.step_alone(
                    td, next_td, earning=False
                ):
                    return False
                if self._gauges is not None:
                    self._gauges.step(td, next_td)
                stream.count += 1
                stream.steps += 1
                state.seconds += time.perf_counter() - started
        except BaseException:
            state.lock.break_off()
            raise
        if state.lock.put_off:
            state.lock.catch_up()
        return True


class _Filming(Shortcut):
    _lock: Any

    def __init__(
        self,
        state: "Session",
        owner: object,
        stream: Stream,
        take: Take,
        express: Express,
        shape: torch.Size,
    ) -> None:
        super().__init__(state, owner, stream)
        self._key, self._take, self._shape = state.settings.keys[0], take, shape
        self._process, self._label, self._place_of_notes = express
        self._notes = None if self._gauges is None else self._gauges.lone_notes.data.cast("B")

    def step(self, caller: object, td: TensorDictBase, next_td: TensorDictBase) -> bool:
        started = time.perf_counter()
        state, stream = self._state, self._stream
        image = next_td._get_str(self._key, None)
        if (
            id(caller) != self._owner
            or type(image) is not Tensor
            or image.shape != self._shape
            or image.dtype is not torch.uint8
            or not (image.is_cpu and image.is_contiguous() and self._process.alive)
            or state.pauses
            or state.outbox.dispatch.due
            or (stream.rig.switches and stream.switched_off)
        ):
            return False
        try:
            with self._lock:
                if state.shortcut is not self or (keep := self._advance(td, next_td)) is None:
                    return False
                if keep:
                    if self._notes is not None:
                        self._place_of_notes[:] = self._notes
                    self._process.write(self._label, image.data_ptr())
                    self._take.num_frames += 1
                    state.outbox.frames += 1
                stream.count += 1
                stream.steps += 1
                state.seconds += time.perf_counter() - started
        except BaseException:
            state.lock.break_off()
            raise
        if state.lock.put_off:
            state.lock.catch_up()
        return True

    @abstractmethod
    def _advance(self, td: TensorDictBase, next_td: TensorDictBase) -> bool | None:
        """Return whether to keep the frame, or ``None`` for a step that is not ordinary."""


class _ForCounter(_Filming):
    _stream: ContinuousStream

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Ctrl-C does no harm anywhere in such a step, but a handler may want to dump and exit.
        self._lock = self._state.lock if has_own_handlers() else self._state.lock.plain

    def _advance(self, td: TensorDictBase, next_td: TensorDictBase) -> bool:
        if self._gauges is not None:
            self._gauges.step(td, next_td)
        return not (self._stream.count + 1) % self._stream.skip


class _ForLane(_Filming):
    _stream: EpisodicStream

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lock = self._state.lock
        self._lane, self._tracker = self._stream.lanes[0], self._stream.tracker

    def after_step(self, caller: object, td: TensorDictBase) -> bool:
        lock = self._lock
        try:
            with lock.plain:
                is_ours = id(caller) == self._owner and self._state.shortcut is self
                is_reviewed = is_ours and self._tracker.review_alone(td)
        except BaseException:
            lock.break_off()
            raise
        return is_reviewed and not lock.put_off  # The general way catches up.

    def _advance(self, td: TensorDictBase, next_td: TensorDictBase) -> bool | None:
        lane, stream = self._lane, self._stream
        if not self._tracker.step_alone(td, next_td, earning=True):
            return None
        if self._gauges is not None:
            self._gauges.step(td, next_td)
        lane.unsent = bool(lane.position % stream.skip)
        lane.steps += 1
        lane.position += 1
        if lane.unsent:
            stream.rig.hold(next_td, stream.batch, stream.batch.everyone)
        elif lane.trace is not None:
            lane.trace.mark(self._tracker.returns)
        return not lane.unsent
