"""Takes the events of one env to its sink."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from torchrl_video.core import guard
from torchrl_video.core.envs import EnvSelection, any_of
from torchrl_video.core.sink import Cut, Sink, Tracking
from torchrl_video.core.step import Reset, Step, Truncation, Values

T = TypeVar("T")


class Stream:
    """An adapter brackets the events of each call of its env with `begin` and `end`.

    An exception can strike anywhere. If it leaves a call without its `end`, or keeps an expected
    step from arriving, the sink is told that it has missed steps. If it strikes inside the sink,
    the sink is cut before it is used again.
    """

    def __init__(self, sink: Sink[Any], lock: threading.RLock) -> None:
        self.sink = sink
        self.is_closed = False
        self._lock = lock
        self._began: float | None = None
        self._is_step_due = False
        self._is_broken = False
        self._has_watched = False
        self._before_cut: Truncation | None = None

    @property
    def is_gone(self) -> bool:
        """Whether no more events can come."""
        return False

    def late_truncation(self) -> Truncation | None:
        """That of the last step, if the sink is yet to be told of it."""
        return None

    def expect_step(self) -> None:
        """The env is about to take a step."""
        if self._is_step_due:
            self.miss()
        self._is_step_due = True

    def begin(self, is_step: bool = False) -> None:
        if self._began is not None or (self._is_step_due and not is_step):
            self.miss()
        self._began, self._is_step_due = time.perf_counter(), False

    def end(self) -> None:
        began, self._began = self._began, None
        delivery = self.sink.delivery
        if delivery.is_due:
            guard.protect(delivery.pump)
        if began is not None:
            delivery.totals.seconds += time.perf_counter() - began

    def reset(self, reset: Reset) -> None:
        if (self._is_broken or reset.envs is not self.sink.envs) and self._watch(reset.envs):
            self.miss()
        self.sink.prepare_reset(reset)
        self.locked(self.sink.reset, reset)

    def step(self, step: Step) -> None:
        if self._is_broken or step.envs is not self.sink.envs:
            has_missed = self._watch(step.envs)
            self.reset(Reset(step.envs, None, None, step.is_paused, is_whole=False))
            if has_missed:
                self.miss()
        if self.sink.prepares_steps:
            self.sink.prepare_step(step)
        guard.protect(self._call, self.sink.step, (step,), may_break=self.sink.may_break)

    def truncate(self, is_env_unchanged: bool = True) -> None:
        """Tell the sink of a late truncation, if there is one."""
        if (truncation := self._prepare_truncation(is_env_unchanged)) is not None:
            self.locked(self.sink.truncate, truncation)

    def take_inputs(self, inputs: Values) -> None:
        if self.sink.envs is not None and not self._is_broken:
            self.locked(self.sink.take_inputs, inputs)

    def miss(self) -> None:
        if self.sink.envs is not None and not self._is_broken:
            self.locked(self.sink.miss)

    def prepare_cut(self, why: Cut, splits: bool = True) -> None:
        """Without the lock. An env that is in mid-call, or is being closed, cannot be rendered."""
        is_env_unchanged = why is Cut.DUMP and self._began is None and not self._is_step_due
        self._before_cut = self._prepare_truncation(is_env_unchanged)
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
        result: T = guard.protect(self._call, method, arguments)
        return result

    def _call(self, method: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with self._lock:
            try:
                if self._is_broken:
                    self._repair()
                return method(*arguments)
            except BaseException:
                self._is_broken = True
                raise

    def _prepare_truncation(self, is_env_unchanged: bool) -> Truncation | None:
        sink, truncation = self.sink, self.late_truncation()
        if truncation is None or self._is_broken or sink.envs is None:
            return None
        if sink.tracking is Tracking.ON_HOST and any_of(truncation.signals.done):
            sink.prepare_end(truncation.signals.done, is_env_unchanged)
        return truncation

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
