"""Where each env's episodes begin and end, how long they are, and what they earn and say."""

import secrets
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.columns import (
    CHOICES,
    OWN_LENGTH,
    OWN_RETURN,
    SEED,
    SUCCESS,
    Columns,
    Field,
    RunningValue,
)
from torchrl_video.core.rollout import Outlook, Rollout
from torchrl_video.core.step import Step
from torchrl_video.runs.ledger_format import ROW, UNKNOWN, InfoColumns, Rows, episode_id, has_return

Counts = NDArray[np.int64]


class Tracker:
    """The current episode of each env, as arrays on the host. A lone env is a batch of one.

    Attributes:
        name: The ids of its episodes begin with it.
        steps: The recorded moves of the batch so far.
        number: Counts from 0. An episode without a recorded step takes no number.
        returns: It is replaced and never changed, so a sink may keep it.
        is_over: The episode has ended, and the next has not begun.
        is_exact: No step of the episode was missed, so its length and return are right.
        is_joined: It had begun before it was first seen.
        counted: The envs whose episode the last move belonged to, unless that was all.
    """

    def __init__(self) -> None:
        self.name = secrets.token_hex(6)
        self.steps = 0
        self._least: list[int] = []
        self._env_steps = self._steps_then = 0  # At the last change of the batch.
        self._clear((), 0)

    def _clear(self, indices: Sequence[int] | Counts, total: int) -> None:
        self._indices, self._total, size = np.array(indices, np.int64), total, len(indices)
        self._next_at_least = self._least_numbers(size)
        self.number = self._next_at_least.copy()
        self.returns = np.zeros(size)
        self.is_over = np.zeros(size, bool)
        self.is_terminated = np.zeros(size, bool)
        self.is_exact = np.ones(size, bool)
        self.is_joined = np.zeros(size, bool)
        self.counted: Mask | None = None
        self._length: Counts = np.zeros(size, np.int64)
        self._uncounted = 0  # Moves of all envs that `_length` lacks.
        self._unrecorded = np.zeros(size, np.int64)
        self._is_from_restart = np.zeros(size, bool)
        self._cut_at = np.zeros(size, np.int64)  # Its length at the last dump.
        self._has_cut = False
        self._values: dict[Field, RunningValue] = {}

    def start_over(self, indices: Sequence[int], total: int) -> None:
        """For another batch, or one that it has lost track of. The numbers go on."""
        self.renumber(self.begun.tolist())
        self._env_steps, self._steps_then = self.env_steps, self.steps
        self._clear(indices, total)

    @property
    def length(self) -> Counts:
        if self._uncounted:
            self._length, self._uncounted = self._length + self._uncounted, 0
        return self._length

    @property
    def begun(self) -> Counts:
        """How many episodes each env has had, which is the number of its next."""
        return np.maximum(self.number + (self.length > self._unrecorded), self._next_at_least)

    @property
    def has_steps(self) -> Mask:
        """The episode has had a recorded step."""
        return self.length > self._unrecorded

    @property
    def is_running(self) -> Mask:
        return self.has_steps & ~self.is_over

    @property
    def is_uncut(self) -> Mask:
        """The episode has had a step since the last dump, which has otherwise ended it."""
        return self.length > self._cut_at

    @property
    def env_steps(self) -> int:
        """The steps that all envs have taken, watched or not."""
        return self._env_steps + (self.steps - self._steps_then) * self._total

    def count_on(self, steps: int = 0, env_steps: int = 0) -> None:
        """From a checkpoint or a run folder, and never backwards."""
        self._env_steps = max(self.env_steps, env_steps)
        self.steps = self._steps_then = max(self.steps, steps)

    def numbers_so_far(self) -> list[int]:
        """`begun`, or what a checkpoint has said if there has been no batch yet."""
        return self.begun.tolist() or self._least

    def renumber(self, begun: Sequence[int]) -> Mask:
        """Give no new episode a number below these. Return the envs whose number has changed."""
        self._least = list(map(max, zip_longest(self._least, begun, fillvalue=0)))
        self._next_at_least = self._least_numbers(len(self.number))
        changed: Mask = (self.length == 0) & (self.number < self._next_at_least)
        self.number[changed] = self._next_at_least[changed]
        return changed

    @np.errstate(invalid="ignore", over="ignore")
    def advance(self, step: Step) -> Mask | None:
        """Take all of a step but its ``first``. Return the envs whose episode it ends, if any."""
        moved, done = step.moved, step.done
        if moved is not None:
            self.steps += step.frames is not None
            if step.frames is None or 0 in moved.tobytes() or 1 in self.is_over.tobytes():
                self._count_some(step)
            else:
                self.counted = None
                self._uncounted += 1
                if step.reward is not None:
                    self.returns = self.returns + step.reward
            if step.columns:
                self._gather(step.columns, self.counted)
        elif step.is_restart:  # One that began in the middle of a rollout is only cut.
            done = self._is_from_restart & self.is_uncut
        elif step.first is not None and done is not None and self._has_cut:
            done = done & self.is_uncut
        elif step.gap is not None and step.first is None:
            self.is_exact &= self.is_over | ~step.gap
        if done is None:
            return None
        ended: Mask = done & ~self.is_over
        if 1 not in ended.tobytes() or 1 not in (ended := ended & (self.length > 0)).tobytes():
            return None
        self.is_over |= ended
        if step.terminated is not None:
            self.is_terminated |= ended & step.terminated
        return ended

    def begin(self, step: Step) -> None:
        rows = step.first
        self.number[rows] = self.begun[rows]
        self.returns = self.returns.copy()
        self._length[rows] = self._unrecorded[rows] = self._cut_at[rows] = self.returns[rows] = 0
        self.is_over[rows] = self.is_terminated[rows] = False
        self.is_exact[rows], self._is_from_restart[rows] = True, step.is_restart
        self.is_joined[rows] = step.gap is not None and step.gap[rows]
        for value in self._values.values():
            value.reset(rows)
        if step.first_columns:
            self._gather(step.first_columns, rows)

    @np.errstate(invalid="ignore", over="ignore")
    def foresee(self, rollout: Rollout) -> Outlook | None:
        """Changes nothing. It gives ``None`` if the envs say something for the first time."""
        if not self._values.keys() >= rollout.columns.keys():
            return None
        times, rows, (counts, previous) = rollout.times, rollout.rows, rollout.earlier
        is_new = counts > 0
        next_numbers = np.maximum(self.number + 1, self._next_at_least)[rows] + counts
        ends = Tracker()  # It has an env for each of the episodes.
        ends._clear(self._indices[rows], self._total)
        ends.number = np.where(is_new, next_numbers - 1, self.number[rows])
        ends._length = times - np.where(is_new, times[previous], -1 - self.length[rows])
        ends.is_over[:], ends.is_terminated = True, rollout.terminated[times, rows]
        ends.is_exact, ends.is_joined = self.is_exact[rows] | is_new, self.is_joined[rows] & ~is_new
        returns, ends.returns = rollout.add_up(self.returns)
        for field, value in deepcopy(self._values).items() if len(rows) else ():
            results = map(value.results, rollout.run(field, value, 0, len(returns)))
            values, has_value = map(np.concatenate, zip(*results, strict=True))
            ends._values[field] = RunningValue("last", len(rows), values)
            ends._values[field].add(values, has_value)
        return Outlook(rollout, returns, *ends.outcomes(ends.is_over), next_numbers)

    @np.errstate(invalid="ignore", over="ignore")
    def leap(self, outlook: Outlook, start: int, stop: int) -> None:
        """Take these steps of a rollout at once."""
        rollout, values = outlook.rollout, self._values
        last = rollout.last_ends(start, stop)
        self._length, self._values = self.length + (stop - start), {}
        self.begin(Step(first=(is_new := last >= 0)))
        self.number[is_new] = outlook.next_numbers[last[is_new]]
        self._length[is_new] = stop - 1 - rollout.times[last[is_new]]
        self.returns, self.counted, self._values = outlook.returns[stop - 1].copy(), None, values
        self.steps += stop - start
        for field, value in values.items():
            deque(rollout.run(field, value, start, stop), 0)

    def cut(self) -> None:
        """A dump has ended the running episodes, unless they go on."""
        self._cut_at, self._has_cut = self.length.copy(), True

    def uncut(self) -> None:
        self._cut_at[:], self._has_cut = 0, False

    def outcomes(self, envs: Mask) -> tuple[Rows, InfoColumns]:
        """How these envs' episodes have come out so far, without a step.

        What a missed step may have changed is left out, and so is an episode that has no number.
        """
        places = (envs & (self.length > self._unrecorded)).nonzero()[0]
        rows = np.empty(len(places), ROW)
        rows["env"], rows["episode"] = self._indices[places], self.number[places]
        rows["return"], rows["length"] = self.returns[places], self._length[places]
        rows["length"][self.is_joined[places] | ~self.is_exact[places]] = UNKNOWN
        rows["ending"] = self.is_over[places].view(np.uint8) + self.is_terminated[places]
        rows["success"] = rows["seed"] = UNKNOWN
        return rows, self._add_values(rows, places) if self._values else {}

    def describe(self, row: int) -> dict[str, Any]:
        """The fields of an episode's `Clip`. Of one that was joined, they tell the part seen."""
        rows, is_exact = np.zeros(1, ROW), self.is_exact.item(row)
        rows["length"] = self.length[row] if is_exact else UNKNOWN
        rows["return"], rows["success"], rows["seed"] = self.returns[row], UNKNOWN, UNKNOWN
        info = self._add_values(rows, np.array([row])) if self._values else {}
        _, _, earned, length, _, seed, _, success, _ = rows.item()
        is_earned = length != UNKNOWN and (earned == earned or has_return(earned))
        return {
            "id": episode_id(self.name, self._indices.item(row), self.number.item(row)),
            "episode_length": None if length == UNKNOWN else length,
            "episode_return": earned if is_earned else None,
            "terminated": self.is_terminated.item(row),
            "_has_ended": self.is_over.item(row),
            "success": None if success == UNKNOWN else bool(success),
            "seed": None if seed == UNKNOWN else seed,
            "info": {name: value for name, (value,) in info.items() if value is not None},
        }

    def _add_values(self, rows: Rows, places: Counts) -> InfoColumns:
        """Fill in what the envs have said, and return the rest of it."""
        is_exact, info = self.is_exact[places], {}
        for field, running in self._values.items():
            values, has_value = running.results(places)
            if field.name == SUCCESS:  # Some envs say so only when they succeed.
                is_known = (has_value | self.is_over[places]) & (is_exact | values)
                rows["success"] = np.where(is_known, values, UNKNOWN)
            elif field.name == OWN_RETURN:
                rows["return"][has_value] = values[has_value]
            elif field.name in (SEED, OWN_LENGTH):
                name, end = ("seed", 2.0**63) if field.name == SEED else ("length", 2.0**31)
                numbers = values.astype(float)
                fits = has_value & (numbers >= 0) & (numbers < end) & (numbers == np.floor(numbers))
                rows[name][fits] = values[fits]
            else:
                is_sure = is_exact | (field.how in CHOICES) | (field.how == "any" and values)
                info[field.name] = np.where(has_value & is_sure, values, np.array(None)).tolist()
        return info

    def _least_numbers(self, size: int) -> Counts:
        least = np.zeros(size, np.int64)
        least[: len(self._least)] = self._least[:size]
        return least

    def _count_some(self, step: Step) -> None:
        """A move after an episode's end belongs to no episode."""
        rows = self.counted = step.moved & ~self.is_over
        self._length += rows
        if step.frames is None:
            self._unrecorded += rows
        if step.reward is not None:
            self.returns = np.where(rows, self.returns + step.reward, self.returns)

    def _gather(self, columns: Columns, rows: Mask | None) -> None:
        for field, values, present in columns:
            if (running := self._values.get(field)) is None:
                running = self._values[field] = RunningValue(field.how, len(values), values)
            running.add(
                values, rows if present is None else present if rows is None else present & rows
            )
