"""Keeps the numbers that an overlay shows, on the device that the env puts them on."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.frames import host
from torchrl_video.frames.host import Array
from torchrl_video.overlays import numbers
from torchrl_video.overlays.numbers import EPISODE, LAST_OUTCOME, OUTCOME, RETURN, REWARD, STEP
from torchrl_video.recorders.batch import Batch, Mask, all_of
from torchrl_video.recorders.signals import Signals, ordinary_reward
from torchrl_video.recorders.survey import AutoReset, EnvFacts

Rows = list[int] | None


class Gauges:
    """Has the numbers of each env's latest image, and of the image that the cameras hold.

    It follows episodes by itself, with masks that stay on the device, because a recorder that
    does not cut at episodes never learns where they end.

    Attributes:
        lone_notes: For a lone env on the CPU without keys: its latest numbers, changed in place.
    """

    def __init__(
        self,
        keys: Sequence[NestedKey],
        facts: EnvFacts,
        batch: Batch,
        signals: Signals,
        like: TensorDictBase,
    ) -> None:
        self._keys, self._facts, self._batch, self._signals = keys, facts, batch, signals
        flags = signals.flags_on_device(like, "done")
        self._device = None if flags is None or host.is_on_host(flags) else flags.device
        self._on_host = self._device is None
        self._where: Any = np.where if self._on_host else torch.where
        self._live = self._filled(numbers.FIRST_KEY + 2 * len(keys), 0)
        self._live[:, REWARD] = numbers.ABSENT
        self._held = self._live + 0
        self._seen: dict[NestedKey, slice] = {}  # The columns of the keys that come with a frame.
        self._late: dict[NestedKey, slice] = {}  # And of those that are written on seeing it.
        self._shown = self._live[:, STEP] > 0  # The envs whose latest image is in a clip.
        self._last: TensorDictBase | None = None
        self._ahead: TensorDictBase | None = None
        self._missed: set[NestedKey] = set()
        self._steps = 0
        is_simple = self._on_host and batch.total == 1 and not keys and not facts.auto_reset
        self.lone_notes: Array = self._live if is_simple else None
        self._row: Any = self._live[0].data if is_simple else None  # Quicker than NumPy.

    def reset(self, td: TensorDictBase | None, first: TensorDictBase | None) -> None:
        """Begin episodes, with their first frames' data if there is any."""
        self._review()
        mask = None if td is None else self._flag(td, "_reset", every=False)
        if mask is not None:  # TorchRL masks a reset only for envs that are done.
            self._set(OUTCOME, numbers.TRUNCATED, (self._live[:, OUTCOME] == 0) & mask)
            if first is None:  # These envs have reset themselves, and `step` may have seen it.
                mask = (self._live[:, STEP] > 0) & mask
        if mask is not None or first is not None:
            self._restart(True if mask is None else mask, first)

    def step(self, td: TensorDictBase, next_td: TensorDictBase, moved: Mask | None = None) -> None:
        """``moved`` is for a step that left rows out. Otherwise the step's own mask says so."""
        self._steps += 1
        if (row := self._row) is not None and (reward := ordinary_reward(td, next_td)) is not None:
            row[STEP] += 1
            row[RETURN] += reward
            row[REWARD], row[OUTCOME], self._last = reward, 0, next_td
            return
        if len(self._seen) + len(self._late) < len(self._keys):
            self._discover(next_td, td)
        if self._late:
            self._read_keys(self._late, self._signals.spread(td), self._shown)
        if self._keys:
            self._shown[:] = False
        auto_reset = self._facts.auto_reset
        if auto_reset is not None:
            self._restart(self._live[:, OUTCOME] > 0, None)
        mask = td.get("_step", None)
        rows = self._placed(moved) if mask is None else self._values(mask) > 0
        self._advance(next_td, rows)
        if auto_reset is AutoReset.NATIVE:
            self._restart(self._live[:, OUTCOME] > 0, next_td)

    def miss(self, td: TensorDictBase, next_td: TensorDictBase) -> None:
        """Follow a step that is not recorded. It may be a probe's, without the policy's keys."""
        if next_td.batch_size == self._batch.shape:
            self._steps -= 1
            self.step(td, next_td)

    def see(self, td: TensorDictBase, shows_next: bool) -> None:
        """Take a row of data from no env. ``shows_next`` says that its image is under "next"."""
        self._steps += 1
        outcome = td.get("next", td)
        if outcome is td or shows_next:
            own = td if outcome is td else td.exclude("next").update(outcome)
            self._restart(self._live[:, OUTCOME] > 0, None)
            self._advance(outcome, None)
        else:  # What led to this frame was in the row before.
            own = td
            if self._ahead is not None:
                self._advance(self._ahead, None)
            self._restart(self._live[:, OUTCOME] > 0, None)
            self._ahead = outcome.select("reward", "done", "terminated", strict=False).clone()
        self._discover(own)
        self._read_keys(self._seen, own, None)
        if self._reward(outcome) is None:
            self._live[:, RETURN] = numbers.ABSENT

    def hold(self, rows: Mask) -> None:
        mask = self._placed(rows)
        self._held = (
            self._live + 0 if mask is None else self._where(mask[:, None], self._live, self._held)
        )

    def take(self, rows: Rows, held: bool) -> Array:
        """The numbers to send with these envs' images."""
        taken = self._held if held else self._live
        if self._keys:
            taken = taken + 0
            mask = ~self._batch.everyone
            mask[slice(None) if rows is None else rows] = True
            sent = self._placed(mask)
            for columns in self._late.values():
                taken[:, columns] = self._live[:, columns]
                self._set(columns, numbers.ABSENT, sent)
            self._shown |= True if sent is None else sent
        return taken if rows is None or len(rows) == len(taken) else taken[rows]

    def final(self, rows: Rows) -> numbers.Numbers:
        """The numbers that end a clip. This reads from the device."""
        self._review()
        final = torch.as_tensor(self._live).cpu().double().numpy()
        return np.array(final if rows is None else final[rows])

    def _advance(self, next_td: TensorDictBase, rows: Array) -> None:
        live = self._live if rows is None else self._live + 0
        live[:, STEP] += 1
        live[:, OUTCOME] = self._outcome(next_td)
        if (reward := self._reward(next_td)) is not None:
            live[:, REWARD] = reward
            live[:, RETURN] += reward
        if rows is not None:
            self._set(slice(None), live, rows)
        self._read_keys(self._seen, next_td, rows)
        self._last = next_td

    def _restart(self, rows: Array, first: TensorDictBase | None) -> None:
        if self._on_host and not np.any(rows):
            return
        ended = (self._live[:, STEP] > 0) & rows
        fresh = self._live + 0
        fresh[:, EPISODE] += 1
        fresh[:, LAST_OUTCOME] = fresh[:, OUTCOME]
        fresh[:, STEP] = fresh[:, RETURN] = 0
        for columns in (REWARD, *self._seen.values()):
            fresh[:, columns] = numbers.ABSENT
        self._set(slice(None), fresh, ended)
        self._set(OUTCOME, 0, rows)
        self._shown ^= self._shown & rows
        if first is not None:
            self._discover(first)
            self._read_keys(self._seen, first, rows)

    def _review(self) -> None:
        """Learn of a truncation that a later transform wrote into the last step."""
        if self._last is not None:
            running = (self._live[:, OUTCOME] == 0) & (self._live[:, STEP] > 0)
            self._set(OUTCOME, self._outcome(self._last), running)
            self._last = None

    def _outcome(self, td: TensorDictBase) -> Array:
        done = self._flag(td, "done")
        if done is None or done is False:
            return 0
        terminated = self._flag(td, "terminated")
        return done * 1.0 if terminated is None else done * (terminated + 1.0)

    def _discover(self, frame_td: TensorDictBase, policy_td: TensorDictBase | None = None) -> None:
        """Make room for the keys that have turned up."""
        for number, key in enumerate(self._keys):
            if key in self._seen or key in self._late:
                continue
            is_action = self._facts.in_env and key in self._facts.action_keys
            is_late = is_action or frame_td.get(key, None) is None
            source = policy_td if is_late else frame_td
            if source is None or source.get(key, None) is None:
                # A policy's key is missing from random steps, so this is no error.
                if self._steps >= 2 and key not in self._missed:
                    self._missed.add(key)
                    _warn_of(key, frame_td, policy_td)
                continue
            start, count = self._live.shape[1], _count_values(key, source)
            (self._late if is_late else self._seen)[key] = slice(start, start + count)
            join: Any = np.concatenate if self._on_host else torch.cat
            room = self._filled(count, numbers.ABSENT)
            self._live, self._held = (join([old, room], 1) for old in (self._live, self._held))
            for table in (self._live, self._held):
                table[:, numbers.FIRST_KEY + 2 * number] = start
                table[:, numbers.FIRST_KEY + 2 * number + 1] = -count if is_late else count

    def _read_keys(self, keys: dict[NestedKey, slice], td: TensorDictBase, rows: Array) -> None:
        for key, columns in keys.items():
            value = td.get(key, None)
            count = columns.stop - columns.start
            if value is None or value.numel() != self._batch.total * count:
                self._set(columns, numbers.ABSENT, rows)
            else:
                self._set(columns, self._values(value, count), rows)

    def _set(self, columns: int | slice, values: Array, rows: Array) -> None:
        if rows is None or rows is True:
            self._live[:, columns] = values
        elif rows is not False:
            mask = rows if isinstance(columns, int) else rows[:, None]
            self._live[:, columns] = self._where(mask, values, self._live[:, columns])

    def _reward(self, td: TensorDictBase) -> Array:
        root = td.get("reward", None)
        if root is not None and self._on_host and root.numel() == 1:
            return root.item()
        reward = self._signals.reward(td)
        return None if reward is None else self._converted(reward)

    def _flag(self, td: TensorDictBase, name: str, every: bool = True) -> Array:
        """For each env, whether every agent has the flag, or any. A lone env's is a bool."""
        root = td.get(name, None)
        if root is not None and self._on_host and root.numel() == 1:
            return bool(root.item())
        flags = self._signals.flags_on_device(td, name)
        if flags is None:
            return None
        return self._converted(flags.all(1) if every else flags.any(1)) > 0

    def _values(self, value: Tensor, count: int | None = None) -> Array:
        """The watched envs' rows of ``count`` values, or the first value of each."""
        rows = self._converted(self._batch.pick(value.detach()).reshape(self._batch.size, -1))
        return rows[:, 0] if count is None else rows

    def _converted(self, values: Tensor) -> Array:
        if self._on_host:
            return values.cpu().double().numpy()
        return values.to(self._live, non_blocking=not values.is_cpu)

    def _placed(self, rows: Mask | None) -> Array:
        """A mask where the numbers are, or ``None`` for all envs."""
        if rows is None or all_of(rows):
            return None
        return rows if self._on_host else torch.tensor(rows, device=self._device)

    def _filled(self, columns: int, value: float) -> Array:
        shape = (self._batch.size, columns)
        if self._device is None:
            return np.full(shape, value, np.float64)
        dtype = torch.float32 if self._device.type == "mps" else torch.float64
        return torch.full(shape, value, dtype=dtype, device=self._device)


def _count_values(key: NestedKey, td: TensorDictBase) -> int:
    value = td.get(key)
    if not isinstance(value, Tensor) or value.is_complex():
        raise TypeError(
            f"overlay shows real numbers, and {key!r} is a {type(value).__name__}. "
            "Name a tensor in it, with a tuple as the key."
        )
    count = math.prod(value.shape[td.ndim :])
    if not 0 < count <= numbers.MAX_VALUES:
        raise ValueError(
            f"{key!r} has {count} values for each env, and overlay shows 1 to {numbers.MAX_VALUES}. "
            "Write those that matter under a key of their own."
        )
    return count


def _warn_of(key: NestedKey, *tds: TensorDictBase | None) -> None:
    found = {repr(name) for td in tds if td is not None for name in td.keys(True, True)}
    warnings.warn(
        f"overlay names {key!r}, which is not in the data, so it is shown empty until it is. "
        f"The keys are: {', '.join(sorted(found))}.",
        stacklevel=2,
    )
