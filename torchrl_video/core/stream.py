"""Takes the events of one env to its sink."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import any_of
from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.late import LateEvents
from torchrl_video.core.sink import Cut, Sink, Tracking
from torchrl_video.core.step import Copies, Reset, Signals, Step, Truncation, Values
from torchrl_video.core.summary import Readings, arrays_of, with_arrays
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.system import busy

T = TypeVar("T")


class Stream:
    """An adapter brackets the events of each call of its env with `begin` and `end`.

    An exception can strike anywhere. If it leaves a call without its `end`, or keeps an expected
    step from arriving, the sink is told that it has missed steps. If it strikes inside the sink,
    the sink is cut before it is used again.

    An event whose flags are on an accelerator, and are needed on the host, reaches the sink late.
    """

    def __init__(self, sink: Sink[Any], lock: threading.RLock) -> None:
        self.sink = sink
        self.is_closed = False
        self.sees_every_call = True  # So between calls the env shows what it showed in the last.
        self._lock = lock
        self._began: float | None = None
        self._is_step_due = False
        self._is_broken = False
        self._has_watched = False
        self._before_cut: Truncation | None = None
        self._tracks_on_host = sink.tracking is Tracking.ON_HOST
        self._late = LateEvents(self._lose_late_events)
        self._late_steps = 0
        self._checks: DeviceBuffer | None = None
        self._has_cuda = torch.cuda.is_initialized()
        self._copied: tuple[Values, Copies] | None = None

    @property
    def is_gone(self) -> bool:
        """Whether no more events can come."""
        return False

    def late_truncation(self) -> Truncation | None:
        """That of the last step, if the sink is yet to be told of it."""
        return None

    def check_on_host(self, check: Callable[[Array], None], flags: Array) -> None:
        """At once, or in a later call if they are on an accelerator."""
        checks, self._checks = self._checks, None  # One that raises takes the later ones along.
        checks = checks or DeviceBuffer(least_bytes=0)
        checks.after(check, flags)
        checks.end_step()
        self._checks = checks

    def finish_checks(self) -> None:
        checks, self._checks = self._checks, None
        if checks is not None:
            checks.drain()

    def expect_step(self) -> None:
        """The env is about to take a step."""
        if self._is_step_due:
            self.miss()
        self._is_step_due = True

    def begin(self, is_step: bool = False) -> None:
        if self._has_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A recorder cannot be part of a CUDA graph, whose replays would record nothing. "
                "Capture the env without it, and give each replay's results to a Recorder."
            )
        if self._began is not None or (self._is_step_due and not is_step):
            self.miss()
        self._began, self._is_step_due = time.perf_counter(), False

    def end(self) -> None:
        if self._late.count:
            self._copied = None
            self._late.replay_arrived()
        began, self._began = self._began, None
        delivery = self.sink.delivery
        if delivery.notes or delivery.queue.needs_caller or delivery.log.news:
            delivery.pump()
        if busy.this_thread.queued:
            busy.run_queued()
        if began is not None:
            delivery.log.totals.seconds += time.perf_counter() - began
        if (summary := self.sink.summary) is not None and summary.problem is not None:
            problem, summary.problem = summary.problem, None
            raise problem

    def settle(self) -> None:
        """Bring the sink up to date with the envs, which waits for an accelerator."""
        if self._late.count:
            self._late.replay_all()
        if self.sink.envs is not None and not self._is_broken:
            self.locked(self.sink.drain)

    def watch(self, envs: EnvSelection) -> None:
        """Have the sink ready for this batch."""
        if (self._is_broken or envs is not self.sink.envs) and self._watch(envs):
            self._miss()

    def reset(self, reset: Reset) -> None:
        sink = self.sink
        needs_rows = self._tracks_on_host if reset.is_automatic else sink.reads_reset_rows
        is_early = needs_rows and isinstance(reset.rows, Tensor)
        if sink.summary is not None:
            sink.summary.read_reset(reset)
            is_early = is_early or self._are_early(reset.readings)
        if is_early or self._late.count:
            self._add_late(reset)
        else:
            self._reset(reset)

    def step(self, step: Step) -> None:
        if (summary := self.sink.summary) is not None:
            summary.read_step(step)
        is_early = self._tracks_on_host and not step.signals.is_on_host
        if step.readings and not is_early:
            is_early = self._are_early(step.readings)
        if is_early or self._late.count or type(step.has_frame) is not np.ndarray:
            self._add_late(step)
        else:
            self._step(step)

    def truncate(self, is_env_unchanged: bool = True) -> None:
        """Tell the sink of a late truncation, if there is one."""
        if (truncation := self.late_truncation()) is None:
            return
        is_early = self._tracks_on_host and not truncation.signals.is_on_host
        if is_early or self._late.count:
            self._add_late(truncation, is_env_unchanged)
        else:
            self._truncate(truncation, is_env_unchanged)

    def take_inputs(self, inputs: Values) -> None:
        if self._late.count:
            copies = self.sink.copy(inputs, is_input=True)
            self._late.add(partial(self._take_inputs, copies), size=copies.size)
        else:
            self._take_inputs(inputs)

    def miss(self) -> None:
        if self._late.count:
            self._late.add(self._miss)
        else:
            self._miss()

    def prepare_cut(self, why: Cut, splits: bool = True) -> None:
        """Without the lock. An env that is in mid-call, or is being closed, cannot be rendered."""
        is_between_calls = self._began is None and not self._is_step_due
        is_env_unchanged = why is Cut.DUMP and is_between_calls and self.sees_every_call
        self.settle()
        if (truncation := self.late_truncation()) is not None:
            truncation.signals = truncation.signals.on_host()
            self._before_cut = (
                truncation if self._prepare_truncation(truncation, is_env_unchanged) else None
            )
        if (summary := self.sink.summary) is not None and (doubt := summary.doubt()) is not None:
            self.sink.delivery.log.warn(doubt)
        if self.sink.envs is not None and splits:
            self.sink.prepare_end(None, is_env_unchanged)

    def cut(self, why: Cut, splits: bool = True) -> None:
        """Without ``splits``, a sink that ends its episodes by itself is left to do so."""
        truncation, self._before_cut = self._before_cut, None
        if truncation is not None:
            self.locked(self.sink.truncate, truncation)
        if is_gone := self.is_gone:
            self.locked(self.sink.lose_env)
        if splits or is_gone or not self.sink.follows_episodes:
            self.locked(self.sink.cut, why)

    def locked(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call a method of the sink, safe from other threads and from signals."""
        try:
            with busy.this_thread.recording, self._lock:
                if self._is_broken:
                    self._repair()
                return method(*arguments)
        except BaseException:
            self._is_broken = True
            raise

    def _reset(self, reset: Reset) -> None:
        self.watch(reset.envs)
        if type(reset.rows) is not np.ndarray or any_of(reset.rows):
            self.sink.prepare_reset(reset)
            self.locked(self.sink.reset, reset)

    def _step(self, step: Step) -> None:
        if self._is_broken or step.envs is not self.sink.envs:
            has_missed = self._watch(step.envs)
            self._reset(Reset(step.envs, None, None, step.is_paused, is_whole=False))
            if has_missed:
                self._miss()
        if self.sink.prepares_steps:
            self.sink.prepare_step(step)
        self.locked(self.sink.step, step)
        if (summary := self.sink.summary) is not None and summary.unseen:
            summary.check_end(step)

    def _are_early(self, readings: Readings) -> bool:
        for _, values, present in readings if self._tracks_on_host else ():
            if type(values) is not np.ndarray or (
                present is not None and isinstance(present, Tensor)
            ):
                return True
        return False

    def _truncate(self, truncation: Truncation, is_env_unchanged: bool) -> None:
        if self._prepare_truncation(truncation, is_env_unchanged):
            self.locked(self.sink.truncate, truncation)

    def _prepare_truncation(self, truncation: Truncation, is_env_unchanged: bool) -> bool:
        """Return whether the sink can take it."""
        sink = self.sink
        if self._is_broken or sink.envs is None:
            return False
        if self._tracks_on_host and any_of(truncation.signals.done):
            sink.prepare_end(truncation.signals.done, is_env_unchanged)
        return True

    def _take_inputs(self, inputs: Values) -> None:
        if self.sink.envs is not None and not self._is_broken:
            self.locked(self.sink.take_inputs, inputs)

    def _miss(self) -> None:
        if self.sink.envs is not None and not self._is_broken:
            self.locked(self.sink.miss)

    def _add_late(self, event: Reset | Step | Truncation, is_env_unchanged: bool = False) -> None:
        """An event that cannot wait has its flags read now, together with those before it."""
        is_ready = not self._is_broken and getattr(event, "envs", self.sink.envs) is self.sink.envs
        can_wait = is_ready and self.sink.can_wait(event, self._late_steps)
        size = self._copy_values(event) if can_wait else 0
        replay: Callable[..., None]
        if isinstance(event, Reset):
            replay, columns = self._replay_reset, [event.rows]
        elif isinstance(event, Step):
            self._late_steps += not event.is_paused
            replay, columns = self._replay_step, [event.has_frame, *event.signals]
        else:
            replay = partial(self._replay_truncation, is_env_unchanged and not can_wait)
            columns = list(event.signals)
        step = self.sink.delivery.numbering.peek() if can_wait else None
        exact = () if isinstance(event, Truncation) else arrays_of(event.readings)
        self._late.add(partial(self._replay, step, replay, event), *columns, exact=exact, size=size)
        if not can_wait:
            self._late.replay_all()

    def _copy_values(self, event: Reset | Step | Truncation) -> int:
        """Return the bytes that this takes. A step and its automatic reset share their images."""
        values = event.first if isinstance(event, Reset) else event.outputs
        if values is None or isinstance(event, Truncation):
            return 0
        is_new = self._copied is None or self._copied[0] is not values
        if is_new or self._copied is None:
            self._copied = (values, self.sink.copy(values, is_input=False))
        copies = self._copied[1]
        if isinstance(event, Reset):
            event.first = copies
        else:
            inputs = (
                self.sink.copy(event.inputs, is_input=True) if self.sink.reads_inputs else copies
            )
            event.inputs, event.outputs = inputs, copies
            return copies.size * is_new + inputs.size * (inputs is not copies)
        return copies.size * is_new

    def _replay(self, step: int | None, replay: Callable[..., None], *arguments: Any) -> None:
        try:
            self.sink.late_step = step
            replay(*arguments)
        finally:
            self.sink.late_step = None

    def _lose_late_events(self) -> None:
        self._late_steps = 0
        self._miss()

    def _replay_reset(self, reset: Reset, rows: Array, *arrays: Array) -> None:
        self._reset(replace(reset, rows=rows, readings=with_arrays(reset.readings, arrays)))

    def _replay_step(self, step: Step, has_frame: Array, *arrays: Array) -> None:
        self._late_steps -= not step.is_paused
        signals, readings = Signals(*arrays[:4]), with_arrays(step.readings, arrays[4:])
        self._step(replace(step, has_frame=has_frame, signals=signals, readings=readings))

    def _replay_truncation(
        self, is_env_unchanged: bool, event: Truncation, *signals: Array
    ) -> None:
        if self.sink.keeps_flags or any_of(signals[1]):
            self._truncate(replace(event, signals=Signals(*signals)), is_env_unchanged)

    def _repair(self) -> None:
        self.sink.cut(Cut.ERROR)
        self.sink.envs = None
        self.sink.delivery.discard_all_of(self.sink)
        self._is_broken = False

    def _watch(self, envs: EnvSelection) -> bool:
        """Return whether the sink has lost track of envs that it once watched."""
        has_missed, self._has_watched = self._has_watched and self.sink.info.in_env, True
        self.locked(self.sink.watch, envs)
        self.sink.envs = envs
        return has_missed
