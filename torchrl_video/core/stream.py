"""Takes the steps of one env, or one batch of envs, to its sink."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchrl_video.arrays.masks import all_of
from torchrl_video.core.delay import Delay, has_columns_on_device
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.sink import Cut, Follower, Sink
from torchrl_video.core.step import Step
from torchrl_video.core.values import NOTHING
from torchrl_video.system.busy import run_queued, this_thread

T = TypeVar("T")
_SIGNALS = attrgetter("has_frame", "moved", "done", "terminated", "reward", "first")


class Adapter:
    """What a stream knows of the code that feeds it.

    Attributes:
        call: Stands for the call of the env whose steps have yet to reach the stream.
        sees_every_call: So between calls, the env shows what it showed in the last.
    """

    call: object = None
    sees_every_call = False

    @property
    def is_gone(self) -> bool:
        """Whether no more steps can come."""
        return False

    def before_cut(self) -> Step | None:
        """What it has learnt since the last step."""
        return None


class Stream:
    """Each step goes through the delay if it must, and then to the tracker and the sink.

    An exception can strike at any line. That leaves the stream busy, so its next user ends the
    open clips as incomplete, and begins new ones after a gap.

    Attributes:
        envs: The batch of the next steps. The adapter sets it.
    """

    _follower: Follower

    def __init__(self, sink: Sink[Any], lock: threading.RLock, adapter: Adapter) -> None:
        self.sink, self.adapter = sink, adapter
        self.envs: EnvSelection | None = None
        self.is_closed = False
        self._lock: Any = lock
        self._delay = Delay(self._take_late)
        self._watched: EnvSelection | None = None
        self._is_busy = self._is_joining = self._has_missed = False
        self._has_cuda = torch.cuda.is_initialized()

    def add(self, steps: Sequence[Step], began: float) -> None:
        """Take the steps of one call of the env, which reached the recorder at ``began``."""
        if self._has_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A recorder cannot be part of a CUDA graph, whose replays would record nothing. "
                "Capture the env without it, and give each replay's results to a Recorder."
            )
        sink, delay = self.sink, self._delay
        columns, delivery = sink.columns, sink.delivery
        try:
            with this_thread.recording, self._lock:
                if self._is_busy or self.envs is not self._watched:
                    self._catch_up()
                self._is_busy = True
                for step in steps:
                    if columns is not None:
                        columns.read(step)
                    has_luggage = sink.read is not None and sink.read(step)
                    has_columns = step.columns or step.extras or step.first_columns
                    if (
                        has_luggage
                        or delay.waiting
                        or Tensor in map(type, _SIGNALS(step))
                        or (has_columns and has_columns_on_device(step))
                    ):
                        self._put_off(step)
                    else:
                        self._take(step)
                if delay.waiting:
                    delay.poll()
                if sink.transfer.waiting:
                    sink.transfer.poll()
                self._is_busy, self.adapter.call = False, None
            if delivery.notes or delivery.queue.needs_caller or delivery.log.news:
                delivery.pump()
        finally:
            if this_thread.queued:
                run_queued()
        delivery.log.totals.seconds += perf_counter() - began
        if columns is not None and columns.problem is not None:
            problem, columns.problem = columns.problem, None
            raise problem

    def miss(self) -> None:
        """The envs may have taken steps that were not seen."""
        self.add([] if self.envs is None else [Step(gap=self.envs.everyone)], perf_counter())

    def run(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call a method of the sink between two steps, with none of them delayed."""
        if self._lock._is_owned():
            raise RuntimeError(
                "A recorder cannot do this in the middle of its own step, as from a trigger or a "
                "signal handler. Do it between two steps."
            )
        with this_thread.recording, self._lock:
            result = self._between_steps(partial(method, *arguments))
        run_queued()
        return result

    def peek(self) -> None:
        """Bring the counters up to date for a reader, unless a step is under way."""
        if (self._delay.waiting or self.sink.transfer.waiting) and not self._is_busy:
            self.run(self.sink.transfer.drain)

    # Under the lock

    def settle(self, repairs: bool = True) -> None:
        """Give the encoder all that waits on a device."""
        if repairs or not self._is_busy:
            self._between_steps(self.sink.settle)

    def cut(self, why: Cut) -> None:
        self._between_steps(partial(self._cut, why))

    def _cut(self, why: Cut) -> None:
        sink, adapter = self.sink, self.adapter
        if why is Cut.DUMP and adapter.sees_every_call and adapter.call is None:
            sink.render_last(None)
        step = None if self._delay.has_failed else adapter.before_cut()
        if step is not None and self._watched is not None:
            self._delay.add(step, partial(sink.copy, step))
            self._delay.drain()
        if sink.columns is not None and (warning := sink.columns.warning()) is not None:
            sink.delivery.log.warn(warning)
        if sink.ledger is not None and (dump := sink.delivery.dump) and self._watched is not None:
            splits = why is not Cut.DUMP_ENDED or not sink.follows_episodes
            sink.ledger.dump(dump, splits, 1 if why.is_dump else sink.info.trial_steps + 1)
        sink.cut(Cut.DUMP_LAST if why.is_dump and adapter.is_gone else why)

    def _between_steps(self, call: Callable[[], T]) -> T:
        if self._is_busy:
            self._repair()
        self._is_busy = True
        self._delay.drain()
        result = call()
        self._is_busy = False
        return result

    def _take(self, step: Step) -> None:
        sink, follower = self.sink, self._follower
        if self._is_joining and (step.moved is not None or step.first is not None):
            self._join(step)
        if follower.is_waiting:
            follower.prepare(step)
        ended = sink.tracker.advance(step)
        if (ledger := sink.ledger) and (ended is not None or step.is_restart or ledger.is_waiting):
            ledger.add(step, ended)
        follower.add(step, ended)
        sink.delivery.numbering.step_then = None
        if step.first is not None:
            sink.tracker.begin(step)
            follower.begin(step)
        if step.done is not None and sink.columns is not None and sink.columns.unseen:
            sink.columns.check_end(step)

    def _take_late(self, step: Step) -> None:
        self.sink.delivery.numbering.step_then = step.training_step
        self._take(step)

    def _put_off(self, step: Step) -> None:
        sink, delay = self.sink, self._delay
        if sink.info.on_demand_keys and sink.may_render(step, delay.moves):
            delay.add(step)
            delay.drain()
        else:
            step.training_step = sink.delivery.numbering.peek()
            delay.add(step, partial(sink.copy, step))

    def _catch_up(self) -> None:
        if self.envs is self._watched or self.envs is None:
            self._repair()
        else:
            self._between_steps(partial(self._change_batch, self.envs))

    def _change_batch(self, envs: EnvSelection) -> None:
        if self.sink.ledger is not None:
            self.sink.ledger.leave()
        self._watch(envs)

    def _repair(self) -> None:
        self.sink.delivery.numbering.step_then = None
        if self.sink.ledger is not None:
            self.sink.tracker.is_exact &= self.sink.tracker.is_over
            self.sink.ledger.leave()
        self.sink.cut(Cut.ERROR)
        self.sink.delivery.discard_all_of(self.sink)
        if self._watched is not None:
            self._watch(self._watched)

    def _watch(self, envs: EnvSelection) -> None:
        self._follower = self.sink.watch(envs)
        self.sink.tracker.start_over(envs.indices, envs.total)
        if self.sink.quota is not None:
            self.sink.quota.start_over()
        self._has_missed = self._watched is not None and self.sink.info.in_env
        self._watched, self._is_joining = envs, True

    def _join(self, step: Step) -> None:
        """Without a reset of them all, the envs are somewhere in their episodes."""
        self._is_joining, envs = False, self._watched
        assert envs is not None
        if step.moved is not None or not all_of(step.first):
            frames = None if step.frames is None else NOTHING
            then = self.sink.delivery.numbering.step_then
            self._take(Step(frames, envs.nobody, first=envs.everyone, gap=envs.everyone))
            if self._has_missed:
                self._take(Step(gap=envs.everyone))
            self.sink.delivery.numbering.step_then = then
