"""Puts the two halves of a transition together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import upload
from torchrl_video.arrays.keys import FLAGS, Key, outside_next, without_member
from torchrl_video.arrays.masks import all_of
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.options import Options
from torchrl_video.core.step import Reset, Step, Values


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """``in_keys`` are stored, with the actions, rewards and done flags."""

    in_keys: tuple[Key, ...] | None = None


class TransitionBuilder:
    """The observation before a step is the one that the recorder saw last, at its own place.

    So both halves have the same keys and meaning, whatever happens between the recorder and the
    policy. A step's input gives only what the policy added, and the observations that the recorder
    had no chance to see.

    Attributes:
        inputs: What is known of a step that has begun and not returned.
        settable: What a step's input gives, whatever the recorder saw last.
    """

    def __init__(
        self, in_keys: tuple[Key, ...] | None, info: EnvInfo, reward_key: Key | None = None
    ) -> None:
        self.inputs: Entries | None = None
        self._asked = None if in_keys is None else [outside_next(key) for key in in_keys]
        self._needed = {*info.action_keys, *info.reward_keys}
        if reward_key is not None:
            self._needed |= {reward_key, ("info", *reward_key)}
        self.settable = {*info.action_keys, *info.state_keys}
        self._reward_keys = info.reward_keys
        self._seen = Entries()
        self._unseen: Tensor | None = None  # The rows whose observation the input must give.
        self._is_checked = False

    def forget(self, size: int) -> None:
        """The envs have moved on unseen."""
        self._seen, self._unseen, self.inputs = Entries(), torch.ones(size, dtype=torch.bool), None

    def reset(self, reset: Reset) -> None:
        rows, size = torch.as_tensor(reset.mask), reset.envs.size
        if self._unseen is not None and not rows.is_cpu:
            self._unseen = upload(self._unseen, rows.device)
        first = Entries() if reset.first is None else reset.first.entries(self._is_observed)
        if reset.is_automatic:
            first = first.select(lambda key: key[-1] not in FLAGS)
        if reset.rows is None:
            self._seen = first
        else:
            seen = self._seen.filled(first, size)
            self._seen = seen.with_rows(rows, first.filled(seen, size))
        self.inputs = None
        # After an automatic reset, transforms before the recorder may still start afresh.
        if reset.first is None or reset.is_automatic:
            self._unseen = (
                rows if self._unseen is None else self._unseen | upload(rows, self._unseen.device)
            )
        elif self._unseen is not None:
            self._unseen = (
                None if reset.rows is None else self._unseen & ~upload(rows, self._unseen.device)
            )

    def take_inputs(self, inputs: Values) -> Entries:
        seen, unseen = self._seen, self._unseen
        if unseen is None:
            self.inputs = seen | inputs.entries(self._is_added)
        else:
            given = inputs.entries(self.wants)
            added = given.select(self._is_added)
            self.inputs = seen.with_rows(unseen, given) | added
        return self.inputs

    def step(self, step: Step) -> tuple[Entries, Entries]:
        """Return what there was before the step, and after it."""
        size, moved = step.envs.size, step.signals.moved
        before = self.inputs or self.take_inputs(step.inputs)
        after = step.outputs.entries(self.wants)
        seen = after.select(self._is_observed)
        before = before.filled(seen, size)
        if isinstance(moved, Tensor) or not all_of(moved):
            seen = before.select(seen.__contains__).with_rows(torch.as_tensor(moved), seen)
        self._seen, self._unseen, self.inputs = seen, None, None
        if not self._is_checked:
            self._check([*before.all_keys(), *after.all_keys()])
        return before, after

    def wants(self, key: Key) -> bool:
        if self._asked is None or key[-1] in FLAGS or without_member(key) in self._needed:
            return True
        return any(key[: len(asked)] == asked for asked in self._asked)

    def _is_observed(self, key: Key) -> bool:
        return key not in self._reward_keys and self.wants(key)

    def _is_added(self, key: Key) -> bool:
        is_settable = without_member(key) in self.settable
        return (key not in self._seen or is_settable) and self._is_observed(key)

    def _check(self, found: list[Key]) -> None:
        for key in self._asked or ():
            if not any(other[: len(key)] == key for other in found):
                raise KeyError(
                    f"in_keys has {key}, which is neither in the first step's input nor in its "
                    "result. Correct it, or have it written in every step, before the recorder."
                )
        self._is_checked = True
