"""Turns the calls of a loop into resets and steps, whichever way its envs reset themselves."""

import enum
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import Self

from torchrl_video._checks import optional_whole_number
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.info import Info
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import quoted
from torchrl_video.arrays.masks import Mask, all_of, any_of, either, may_be_set, on_host, without
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.step import Reset, Signals, Step, Values
from torchrl_video.core.stream import Stream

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


class Loop:
    """What `Recorder` and `EpisodeWriter` have in common."""

    _core: RecorderCore[Any]
    _sees_every_call = False  # The user may have reset the env, and not told us yet.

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

    def _stream(self) -> Stream:
        core = self._core
        if not core.is_open:
            core.open()
        if (stream := core.streams.get(None)) is None:
            stream = core.streams[None] = Stream(core.new_sink(self._env_info), core.lock)
            stream.sees_every_call = self._sees_every_call
        stream.is_closed = False
        return stream

    def _finish_checks(self) -> None:
        if (stream := self._core.streams.get(None)) is not None:
            stream.finish_checks()

    def _reset_rows(self, mask: Any) -> Array:
        if mask is None:
            return None
        if (numbers := arrays.whole_numbers(mask)) is not None:
            self._stream().check_on_host(partial(_refuse_indices, self._envs.total), numbers)
        rows = host.copy(self._flag(mask, "mask"))
        if not (self._has_begun or all_of(on_host(rows))):
            raise RuntimeError("The first reset must be of all envs. Leave out its mask.")
        return rows if self._has_begun else None

    def _reset(self, first: Values | None, rows: Array, info: Info) -> None:
        stream = self._stream()
        stream.begin()
        stream.reset(Reset(self._envs, rows, first, bool(self._core.pauses), info=info))
        left = None if rows is None or self._ended is None else without(self._ended, rows)
        self._ended, self._has_begun = left if left is not None and may_be_set(left) else None, True
        stream.end()

    def _signals(self, reward: Any, terminated: Any, truncated: Any, has_final: bool) -> Signals:
        """Check a step's arguments, as far as that reads nothing from an accelerator."""
        envs = self._envs
        if not self._has_begun:
            raise RuntimeError(
                f"{type(self).__name__} got a step before any reset. Call reset() with what the "
                "env's reset gave, before the first step."
            )
        if has_final and self._mode is not AutoReset.SAME_STEP:
            raise ValueError(
                "Only an env that resets itself in the same step has a final frame or observation "
                "apart. Pass autoreset='same_step', or leave it out."
            )
        is_strict = self._mode is AutoReset.DISABLED and not self._allows_steps_after_done
        if self._ended is not None and is_strict:
            self._stream().check_on_host(partial(_refuse_step_after_done, envs), self._ended)
        if reward is not None:
            is_plain = not envs.shape and isinstance(reward, _NUMBERS)
            reward = [reward] if is_plain else self._counted(reward)
        if terminated is False and truncated is False:
            return Signals(envs.everyone, envs.nobody, envs.nobody, reward)
        terminated = self._flag(terminated, "terminated")
        truncated = self._flag(truncated, "truncated")
        done = terminated if truncated is envs.nobody else either(terminated, truncated)
        return Signals(envs.everyone, done, terminated, reward)

    def _step(
        self,
        inputs: Values,
        outputs: Values,
        signals: Signals,
        info: Info,
        final: Callable[[Array, Info], tuple[Values, Array]] | None = None,
        at_frame: Callable[[], None] | None = None,
    ) -> None:
        """Send the events of one step of the envs.

        Args:
            outputs: What the env gave, which for an env that has reset itself begins an episode.
            final: Gives the true outputs of a step in which these envs have reset themselves, and
                the envs that have any.
            at_frame: Is called just before the event that shows ``outputs``.
        """
        stream, envs, is_paused = self._stream(), self._envs, bool(self._core.pauses)
        step = Step(envs, inputs, outputs, signals, envs.everyone, is_paused, info=info)
        done = signals.done
        ended = None if done is envs.nobody or not may_be_set(done) else host.copy(done)
        stream.begin(is_step=True)
        if ended is not None and self._mode is AutoReset.SAME_STEP:
            last_info, first_info = info.split(ended)
            step.info = last_info
            if final is None:
                step.shows_next = True
            else:
                step.outputs, step.has_frame = final(ended, last_info)
            stream.step(step)
            if at_frame is not None:
                at_frame()
            stream.reset(Reset(envs, ended, outputs, is_paused, step.shows_next, info=first_info))
        else:
            if at_frame is not None:
                at_frame()
            if self._ended is None or self._mode is AutoReset.DISABLED:
                stream.step(step)
            else:
                ended = self._step_and_reset(stream, step, self._ended)
            self._ended = ended
        stream.end()

    def _step_and_reset(self, stream: Stream, step: Step, rows: Array) -> Array:
        """The envs in ``rows`` have spent this step on their reset. Return those that it ends."""
        moved = ~rows
        stream.reset(
            Reset(step.envs, rows, step.outputs, step.is_paused, may_be_set(moved), info=step.info)
        )
        if not may_be_set(moved):
            return None
        done = without(step.signals.done, rows)
        step.signals = step.signals._replace(moved=moved, done=done)
        stream.step(step)
        return done if may_be_set(done) else None

    def _counted(self, reward: Any) -> Any:
        """Of a dict of rewards, the one that ``reward_key`` names, summed over agents."""
        envs = self._envs
        if not isinstance(reward, Mapping):
            return arrays.column(reward, envs, "reward")
        key = self._core.options.summary.reward_key
        if key is None or (counted := arrays.lookup(reward, key)) is None:
            keys = ", ".join(quoted(key) for key, _ in arrays.leaves(reward))
            raise KeyError(f"reward is a dict of {keys}. Name the one that counts in reward_key.")
        return arrays.watched(arrays.joined(counted), envs, "reward").reshape(envs.size, -1).sum(1)

    def _flag(self, value: Any, what: str) -> Array:
        envs = self._envs
        if value is None or value is False:
            return envs.nobody
        if not envs.shape and isinstance(value, _FLAGS):
            return envs.everyone if value else envs.nobody
        return arrays.column(value, envs, what) != 0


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
