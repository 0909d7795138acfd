"""Turns the calls of a loop into steps, whichever way its envs reset themselves."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from time import perf_counter
from typing import Any, TypeVar, cast

import numpy as np
from typing_extensions import Self

from torchrl_video._checks import optional_whole_number
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.info import Info, rewards_under
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import quoted
from torchrl_video.arrays.masks import (
    Mask,
    all_of,
    any_of,
    either,
    may_be_set,
    on_host,
    unless_empty,
    without,
)
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.recorder import RecorderCore, Stats
from torchrl_video.core.step import Step
from torchrl_video.core.stream import Adapter, Stream
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import NOTHING, Values
from torchrl_video.system.busy import is_interrupt

Method = TypeVar("Method", bound=Callable[..., None])

_ANNOUNCED, _ARRIVED = "announced", "arrived"
_FLAGS = (bool, np.bool_)
_NUMBERS = (float, int, np.number)


class AutoReset(enum.Enum):
    DISABLED = "disabled"
    NEXT_STEP = "next_step"
    SAME_STEP = "same_step"

    @classmethod
    def parse(cls, mode: Any) -> "AutoReset":
        """Also takes Gymnasium's ``AutoresetMode``."""
        try:
            return cls(mode.name.lower() if isinstance(mode, enum.Enum) else mode)
        except ValueError:
            raise ValueError(
                f"autoreset must be 'disabled', 'next_step' or 'same_step', got {mode!r}."
            ) from None


def one_call(method: Method) -> Method:
    """For ``reset`` and ``step``. A call that is refused leaves no gap, as it may be made again."""

    @wraps(method)
    def call(loop: "Loop", /, *args: Any, **kwargs: Any) -> None:
        loop._announce_call(_ARRIVED)
        try:
            method(loop, *args, **kwargs)
        except Exception as error:
            if (stream := loop._core.streams.get(None)) is not None and not is_interrupt(error):
                stream.adapter.call = None
            raise

    return cast(Method, call)


class Loop:
    """What `Recorder` and `EpisodeWriter` have in common."""

    _core: RecorderCore[Any]
    _sees_every_call = False  # The user may have reset the env, and not told us yet.
    _shows_first_frames = True  # Else what an env shows after a reset is not its new episode.

    def _start(self, core: RecorderCore[Any], num_envs: Any, autoreset: Any) -> None:
        count = optional_whole_number("num_envs", num_envs, 1)
        self._core, self._mode = core, AutoReset.parse(autoreset)
        self._envs = EnvSelection(() if count is None else (count,), core.options.env_indices)
        self._env_info = EnvInfo(
            in_env=True,
            is_batched=count is not None,
            count=count or 1,
            resets_itself=self._mode is not AutoReset.DISABLED,
            trial_steps=0,
        )
        self._has_begun = False
        self._ended: Array = None  # The envs that are done, and have not been reset.
        self._allows_steps_after_done = False
        self._checks: Transfer[Callable[[Array], None]] | None = None

    @property
    def stats(self) -> Stats:
        return self._core.stats

    def flush(self) -> None:
        """Deliver what has ended, and end nothing."""
        self._core.flush()
        self._finish_checks()

    def close(self) -> None:
        """A last ``dump``. Recording may go on after it."""
        self._core.close()
        self._finish_checks()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Neither record nor count inside the block."""
        with self._core.paused():
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _announce_call(self, state: str = _ANNOUNCED) -> None:
        """Unless `Stream.add` follows, the next call finds that steps are missing.

        A wrapper does this before it calls the env, which may move and then raise.
        """
        if self._has_begun:
            stream = self._stream()
            if (last := stream.adapter.call) is not None and (last, state) != (
                _ANNOUNCED,
                _ARRIVED,
            ):
                stream.miss()
            stream.adapter.call = state

    def _stream(self) -> Stream:
        core = self._core
        if not core.is_open:
            core.open()
        if (stream := core.streams.get(None)) is None:
            stream = core.new_stream(self._env_info, Adapter())
            stream.envs, stream.adapter.sees_every_call = self._envs, self._sees_every_call
            core.streams[None] = stream
        stream.is_closed = False
        return stream

    def _check(self, check: Callable[[Array], None], flags: Array) -> None:
        """At once, or in a later call if they are on an accelerator."""
        checks, self._checks = self._checks, None  # One that raises takes the later ones along.
        checks = checks or Transfer(lambda check, arrays: check(*arrays))
        checks.put(check, [flags])
        checks.poll()
        self._checks = checks

    def _finish_checks(self) -> None:
        checks, self._checks = self._checks, None
        if checks is not None:
            checks.drain()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checks": None}

    def _reset_rows(self, mask: Any) -> Array:
        if mask is None:
            return None
        if (numbers := arrays.whole_numbers(mask)) is not None:
            self._check(partial(_refuse_indices, self._envs.total), numbers)
        rows = self._flag(mask, "mask")
        rows = self._envs.nobody if rows is None else host.copy(rows)
        if not (self._has_begun or all_of(on_host(rows))):
            raise RuntimeError("The first reset must be of all envs. Leave out its mask.")
        return rows if self._has_begun else None

    def _reset(
        self, first: Values | None, rows: Array, info: Info, options: Sequence[Any] = ()
    ) -> None:
        began, stream, everyone = perf_counter(), self._stream(), self._envs.everyone
        is_masked, is_paused = rows is not None, bool(self._core.pauses)
        step = Step.reset(rows if is_masked else everyone, first, info, is_paused, is_masked)
        step.reset_options = options
        if not self._shows_first_frames:
            step.has_frame = self._envs.nobody
        stream.add([step] if may_be_set(step.first) else [], began)
        left = None if rows is None or self._ended is None else without(self._ended, rows)
        self._ended, self._has_begun = unless_empty(left), True

    def _join(self) -> None:
        """In place of the first reset, for envs that are somewhere in their episodes."""
        envs, frames = self._envs, None if self._core.pauses else NOTHING
        step = Step(frames, envs.nobody, first=envs.everyone, gap=envs.everyone)
        self._stream().add([step], perf_counter())
        self._has_begun = True

    def _refuse_before_reset(self) -> None:
        raise RuntimeError(
            f"{type(self).__name__} got a step before any reset. Call reset() with what the "
            "env's reset gave, before the first step."
        )

    @contextmanager
    def _extending(self, done: Mask) -> Iterator[None]:
        """Around the steps of a rollout with these flags, which is refused whole or not at all."""
        if not self._has_begun:
            self._refuse_before_reset()
        if self._mode is AutoReset.DISABLED:
            _refuse_step_after_done(self._envs, np.logical_or.reduce(done[:-1]))
        try:
            yield
        except BaseException as error:
            if is_interrupt(error):  # The rest of it is missed.
                self._stream().adapter.call = _ARRIVED
            raise

    def _move(self, reward: Any, terminated: Any, truncated: Any, has_final: bool) -> Step:
        """Check a step's arguments, as far as that reads nothing from an accelerator."""
        envs = self._envs
        if not self._has_begun:
            self._refuse_before_reset()
        if has_final and self._mode is not AutoReset.SAME_STEP:
            raise ValueError(
                "Only an env that resets itself in the same step has a final frame or observation "
                "apart. Pass autoreset='same_step', or leave it out."
            )
        is_strict = self._mode is AutoReset.DISABLED and not self._allows_steps_after_done
        if self._ended is not None and is_strict:
            self._check(partial(_refuse_step_after_done, envs), self._ended)
        step = Step(None, envs.everyone, envs.everyone)
        if reward is not None:
            is_plain = not envs.shape and isinstance(reward, _NUMBERS)
            step.reward = float(reward) if is_plain else self._counted(reward)
        if terminated is not False or truncated is not False:
            ends = step.terminated = self._flag(terminated, "terminated")
            stops = self._flag(truncated, "truncated")
            step.done = stops if ends is None else ends if stops is None else either(ends, stops)
        return step

    def _step(
        self,
        step: Step,
        outputs: Values,
        info: Info,
        final: Callable[[Array, Info], tuple[Values, Array]] | None = None,
    ) -> None:
        """
        Args:
            outputs: What the env gave, which for an env that has reset itself begins an episode.
            final: Gives the true outputs of a step in which these envs have reset themselves, and
                the envs that have any.
        """
        began, steps, ended = perf_counter(), [step], step.done
        step.frames, step.info = outputs, info
        if self._mode is AutoReset.SAME_STEP and ended is not None:
            last_info, first_info = info.split(ended)
            step.info = last_info
            if final is None:
                step.first, step.first_info = ended, first_info
                if not self._shows_first_frames:
                    step.has_frame = ~ended
            else:
                step.frames, step.has_frame = final(ended, last_info)
                shown = self._envs.everyone if self._shows_first_frames else self._envs.nobody
                steps.append(Step(outputs, shown, first=ended, first_info=first_info))
        elif self._mode is AutoReset.NEXT_STEP and (rows := self._ended) is not None:
            # These envs have spent the step on their reset.
            step.first, step.first_info, step.moved = rows, info, unless_empty(~rows)
            ended = step.done = None if ended is None else unless_empty(without(ended, rows))
            if step.moved is None:
                step.info = step.inputs = None
        for each in steps if self._core.pauses else ():
            each.frames = None
        self._ended = None if self._mode is AutoReset.SAME_STEP else ended
        self._stream().add(steps, began)

    def _counted(self, reward: Any) -> Any:
        """Of several rewards, the sum or the mean of those that ``reward_key`` names."""
        envs, summary = self._envs, self._core.options.summary
        key = summary.reward_key
        if not isinstance(reward, Mapping) and key != ("reward",):
            return arrays.column(reward, envs, "reward")
        if key is None or (table := rewards_under(key, reward, envs)) is None:
            keys = ", ".join(quoted(key) for key, _ in arrays.leaves(reward))
            raise KeyError(
                f"reward is a dict of {keys}. Name the one that counts in reward_key, or pass "
                "'reward' there for their sum, or Mean('reward') for their mean."
            )
        return table.sum(1) / table.shape[1] if summary.is_mean_reward else table.sum(1)

    def _flag(self, value: Any, what: str) -> Array:
        """A new mask, or ``None`` for no env."""
        if value is None or value is False:
            return None
        if not self._envs.shape and isinstance(value, _FLAGS):
            return self._envs.everyone if value else None
        if type(value) is dict:
            raise TypeError(
                f"{what} is a dict, and must be one flag for each env. Pass an info by name, as "
                "info=. Reduce the flags of several agents to one."
            )
        return unless_empty(arrays.column(value, self._envs, what) != 0)


def _refuse_indices(envs: int, mask: Array) -> None:
    """Those of one or two envs look like flags."""
    if len(mask) < envs or (envs > 2 and np.array_equal(np.sort(mask), range(envs))):
        raise ValueError(
            f"mask must have a flag for each of the {envs} envs, and not their indices. "
            "Set mask[env_ids] = True in an array of False."
        )


def _refuse_step_after_done(envs: EnvSelection, ended: Mask) -> None:
    if any_of(ended):
        indices = [envs.indices[row] for row in ended.nonzero()[0]]
        who = f"The envs {indices} were" if envs.shape else "The env was"
        raise RuntimeError(
            f"{who} done in the last step, and no reset has followed. Call reset(), with a mask "
            "for some envs of a batch. If the env resets itself, say how with "
            "autoreset='next_step' or 'same_step'."
        )
