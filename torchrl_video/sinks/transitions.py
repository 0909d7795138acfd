"""Puts the two halves of a transition together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import FLAGS, Key, outside_next, without_member
from torchrl_video.arrays.masks import Mask, any_of, unless_empty
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.options import Options
from torchrl_video.core.step import Step
from torchrl_video.core.values import Copies, Values
from torchrl_video.episode_files.layout import Image
from torchrl_video.episodes.columns import column_of


def is_flag(key: Key) -> bool:
    return key[-1] in FLAGS


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """``in_keys`` are stored, with the actions, rewards and done flags."""

    in_keys: tuple[Key, ...] | None = None


class TransitionBuilder:
    """The observation before a step is the one that the recorder saw last, at its own place.

    So both halves have the same keys and meaning, whatever happens between the recorder and the
    policy. A step's input gives only what the policy added, and the observations that the recorder
    had no chance to see.

    Args:
        is_kept: The caller keeps what `step` returns, so a reset may not overwrite it.

    Attributes:
        inputs: What is known of a step that has begun and not returned.
        settable: What a step's input gives, whatever the recorder saw last.
    """

    def __init__(
        self,
        in_keys: tuple[Key, ...] | None,
        info: EnvInfo,
        needed: tuple[Key, ...] = (),
        is_kept: bool = False,
    ) -> None:
        self.inputs: Entries | None = None
        self._asked = None if in_keys is None else [outside_next(key) for key in in_keys]
        self._needed = {*info.action_keys, *info.reward_keys, *needed}
        self.settable = frozenset({*info.action_keys, *info.state_keys})
        self._reward_keys, self._is_kept = info.reward_keys, is_kept
        self._info_remedy = info.info_remedy
        self._seen = Entries()
        self._reset_keys: set[Key] = set()
        self._unseen: Mask | None = None  # The rows whose observation the input must give.
        self._is_checked = False
        # Each key is decided once.
        self.wants, self._is_observed = cache(self._wants), cache(self._observes)
        self._is_added = cache(self._adds)

    def forget(self, size: int) -> None:
        """The envs have moved on unseen."""
        self._see(Entries())
        self._unseen, self.inputs = np.ones(size, bool), None

    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        return Copies(values.entries(self.needs(step, is_input)), keys=values.all_keys())

    def needs(self, step: Step, is_input: bool) -> Callable[[Key], bool]:
        is_late_word = step.moved is None and step.first is None and not is_input
        return is_flag if is_late_word else self.wants

    def begin(self, step: Step) -> bool:
        """Return whether the step has shown anything of the new episodes."""
        assert step.frames is not None
        rows, size = step.first, len(step.first)
        is_whole = step.done is None and step.moved is None and 0 not in rows.tobytes()
        first = step.frames.entries(self._is_observed, copies=is_whole)
        self._reset_keys = {*first.tensors} or self._reset_keys
        # After an env has reset itself, transforms before the recorder may still start afresh.
        is_final = any_of(step.has_frame)
        if step.moved is not None or not is_final:
            first = first.select(lambda key: not is_flag(key))
        if is_whole:
            self._see(first)
        else:
            seen = self._seen.filled(first, size)
            self._see(seen.with_rows(rows, first.filled(seen, size), not self._is_kept))
        self.inputs = None
        if not is_final:
            self._unseen = rows if self._unseen is None else self._unseen | rows
        elif self._unseen is not None:
            self._unseen = unless_empty(self._unseen & ~rows)
        return is_final or bool(first.all_keys())

    def image_that_resets_lack(self, after: Entries) -> Key | None:
        """Other entries may be in only some steps, but a black picture would pass for true."""
        keys = (key for key in after.tensors.keys() - self._reset_keys if key[0] != "info")
        return next((key for key in keys if Image.of(*column_of(key, after.tensors[key]))), None)

    def take_inputs(self, inputs: Values) -> Entries:
        seen, unseen = self._seen, self._unseen
        if unseen is None:
            self.inputs = seen | inputs.entries(self._is_added)
        else:
            given = inputs.entries(self.wants)
            self.inputs = seen.with_rows(unseen, given) | given.select(self._is_added)
        return self.inputs

    def step(self, step: Step) -> tuple[Entries, Entries]:
        """Return what there was before the move, and after it."""
        assert step.frames is not None
        assert step.inputs is not None
        before = self.inputs or self.take_inputs(step.inputs)
        after = step.frames.entries(self.wants)
        seen = after.select(self._is_observed)
        before = before.filled(seen, len(step.moved))
        if 0 in step.moved.tobytes():
            seen = before.select(seen.__contains__).with_rows(step.moved, seen)
        self._see(seen)
        self._unseen, self.inputs = None, None
        if not self._is_checked:
            self._check([*before.all_keys(), *after.all_keys()])
        return before, after

    def _see(self, seen: Entries) -> None:
        old, self._seen = self._seen, seen
        if old.tensors.keys() != seen.tensors.keys() or old.objects.keys() != seen.objects.keys():
            self._is_added.cache_clear()

    def _wants(self, key: Key) -> bool:
        if self._asked is None or is_flag(key) or without_member(key) in self._needed:
            return True
        return any(key[: len(asked)] == asked for asked in self._asked)

    def _observes(self, key: Key) -> bool:
        return key not in self._reward_keys and self.wants(key)

    def _adds(self, key: Key) -> bool:
        is_settable = without_member(key) in self.settable
        return (key not in self._seen or is_settable) and self._is_observed(key)

    def _check(self, found: list[Key]) -> None:
        for key in self._asked or ():
            if not any(other[: len(key)] == key for other in found):
                raise KeyError(
                    f"in_keys has {key}, which is neither in the first step's input nor in its "
                    "result. Correct it, or have it written in every step, before the recorder."
                    + self._info_remedy
                )
        self._is_checked = True
