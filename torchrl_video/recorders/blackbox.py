"""Keeps the last transitions of one env, and watches them for faults."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.frames import host
from torchrl_video.recorders.batch import Batch, Mask
from torchrl_video.recorders.leaves import Leaves, Selection, as_key, flags_in
from torchrl_video.recorders.ring import TransitionRing
from torchrl_video.recorders.shared import Observer
from torchrl_video.recorders.signals import Signals
from torchrl_video.recorders.survey import EnvFacts

CHUNK_STEPS = 32

_MARKS = ("_marks",)  # For each env: it moved, it was not finite, `when` held.
_REASONS = ("NaN or infinity", "when() was true")


class Incident(NamedTuple):
    row: int
    step: int
    reason: str


class BlackBox(Observer):
    """Checks at each step on the CPU, and once a chunk on an accelerator.

    The ring has a chunk of slack, so it still holds the ``last`` steps up to a fault.
    """

    _batch: Batch
    _signals: Signals
    _faulty: Mask

    def __init__(
        self,
        facts: EnvFacts,
        last: int,
        when: Callable[[TensorDictBase], Any] | None,
        in_keys: tuple[NestedKey, ...] | None,
        report: Callable[["BlackBox", list[Incident]], None],
    ) -> None:
        self.facts = facts
        self.reviews = True
        self._last, self._when, self._report = last, when, report
        self._selection = Selection(in_keys, facts)
        self._shape: torch.Size | None = None
        self._ring: TransitionRing | None = None
        self._input: Leaves | TensorDictBase | None = None
        self._steps = self._checked = self._first = 0

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if not paused:
            self._watch(reset_td)
            self._signals.forget()
            self._input = None

    def before_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._shape is not None and not paused:
            is_whole = td.batch_size == self._shape
            self._input = self._selection.take(td, self._batch) if is_whole else td.clone()

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        given, self._input = self._input, None
        if paused:
            return
        if self._shape is None:
            self._watch(next_td)
        next_td, moved = self._signals.widen(next_td)
        td = self._signals.spread(td)
        if not isinstance(given, Leaves):
            given = self._selection.take(
                td if given is None else self._signals.spread(given), self._batch
            )
        leaves = given | self._selection.take(next_td, self._batch, ("next",))
        if self._ring is None:
            self._selection.check(leaves)
        marks = next(iter(leaves.tensors.values())).new_zeros(self._batch.size, 3, dtype=torch.bool)
        mask = (
            td.get("_step", None) if moved is None else torch.tensor(moved).view(self._shape or ())
        )
        marks[:, 0] = True if mask is None else self._any(mask)
        marks[:, 1] = self._not_finite(td, next_td)
        if self._when is not None:
            marks[:, 2] = self._answer(self._when(td.copy().set("next", next_td)))
        chunk = self._put(leaves, marks)
        self._steps += 1
        if self._steps - self._checked >= chunk:
            self.check()

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._ring is not None and not paused and td.batch_size == self._shape:
            self._signals.revise(next_td := td.get("next"))
            flags = {("next", *key): self._batch.pick(v) for key, v in flags_in(next_td).items()}
            self._ring.amend(self._steps - 1, flags)

    def check(self) -> None:
        """Report each env that has begun to be faulty since the last check."""
        steps, self._checked = range(self._checked, self._steps), self._steps
        if not steps or self._ring is None:
            return
        incidents = []
        for step, marks in zip(steps, self._ring.column(_MARKS, steps).numpy(), strict=True):
            moved, faults = marks[:, :1], marks[:, 1:]
            begun = faults & moved & ~self._faulty
            self._faulty = np.where(moved, faults, self._faulty)
            for row in begun.any(axis=1).nonzero()[0].tolist():
                incidents.append(Incident(row, step, _REASONS[begun[row].argmax()]))
        if incidents:
            self._report(self, incidents)

    def now(self, reason: str) -> list[Incident]:
        """An incident in every env. A step that began and did not return counts as the last."""
        step = self._steps - 1
        if isinstance(given := self._input, Leaves):
            step += 1
            marks = next(iter(given.tensors.values())).new_ones(
                self._batch.size, 3, dtype=torch.bool
            )
            self._put(given, marks)
        if step < self._first:
            return []
        return [Incident(row, step, reason) for row in range(self._batch.size)]

    def history(self, incident: Incident) -> TensorDict:
        """The env's last transitions up to the incident."""
        assert self._ring is not None
        steps = range(max(self._first, incident.step + 1 - self._last), incident.step + 1)
        td = self._ring.history(incident.row, steps)
        if incident.step == self._steps:
            td["completed"] = torch.tensor(steps) < self._steps
        moved = td.pop(_MARKS)[:, 0]
        return td if moved.all() else td[moved]

    def _watch(self, td: TensorDictBase) -> None:
        if td.batch_size != self._shape:
            self.check()
            self._batch, self._shape = Batch(td.batch_size, None), td.batch_size
            self._signals = Signals(self.facts, self._batch)
            self._faulty = np.zeros((self._batch.size, len(_REASONS)), bool)
            self._ring, self._first = None, self._steps
            if problem := self._selection.out_of_order(
                self._selection.take(td, self._batch).tensors
            ):
                warnings.warn(problem, stacklevel=2)

    def _put(self, leaves: Leaves, marks: Tensor) -> int:
        """Store the current step, and return how many may pass between two checks."""
        chunk = 1 if host.is_on_host(marks) else CHUNK_STEPS
        self._ring = self._ring or TransitionRing(self._last + chunk)
        self._ring.put(self._steps, leaves | Leaves({_MARKS: marks}))
        return chunk

    def _any(self, flags: Tensor) -> Tensor:
        return flags.reshape(self._batch.size, -1).any(dim=1)

    def _not_finite(self, td: TensorDictBase, next_td: TensorDictBase) -> Tensor | bool:
        facts = self.facts
        observed = self._any_not_finite(next_td, facts.observation_keys)
        if facts.auto_reset is not None:  # TorchRL writes NaN for a last observation that is lost.
            for key in facts.done_keys:
                if (done := next_td.get(key, None)) is not None:
                    observed = ~self._any(done) & observed
        seen = facts.observation_keys if facts.auto_reset is None else ()  # As a reset gave it.
        given = self._any_not_finite(td, (*facts.action_keys, *seen))
        return observed | given | self._any_not_finite(next_td, facts.reward_keys)

    def _any_not_finite(self, td: TensorDictBase, keys: tuple[NestedKey, ...]) -> Tensor | bool:
        found: Tensor | bool = False
        for key in keys:
            value = td.get(as_key(key), None)
            if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
                found = self._any(~value.isfinite()) | found
        return found

    def _answer(self, answer: Any) -> Tensor | bool:
        if isinstance(answer, bool):
            return answer
        flags = torch.as_tensor(answer).bool()
        if flags.numel() == 1:
            return flags.reshape(1)
        if flags.shape[: len(self._batch.shape)] != self._batch.shape:
            raise ValueError(
                f"when must return a bool, or one for each env of {tuple(self._batch.shape)}; "
                f"it returned shape {tuple(flags.shape)}."
            )
        return self._any(flags)
