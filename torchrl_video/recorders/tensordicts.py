"""The TensorDictRecorder transform."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDictBase, is_leaf_nontensor
from tensordict.utils import NestedKey, unravel_key
from torchrl.envs import Transform
from torchrl.record import TensorDictRecorder as TorchRLTensorDictRecorder

from torchrl_video._checks import whole_number
from torchrl_video.recorders.base import DataRecorder, Handle
from torchrl_video.recorders.batch import Batch, all_of
from torchrl_video.recorders.interrupts import between_steps
from torchrl_video.recorders.leaves import as_key, flags_in, outside_next
from torchrl_video.recorders.saving import loadable, save_tensordict
from torchrl_video.recorders.settings import parse_keys
from torchrl_video.recorders.shared import Observer, SharedState
from torchrl_video.recorders.signals import Signals
from torchrl_video.recorders.survey import EnvFacts, survey
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.names import safe_path

_CHUNK_ROWS = 64


@dataclass(frozen=True)
class _Settings:
    base: Path
    skip_reset: bool
    skip: int
    in_keys: tuple[NestedKey, ...] | None


class _Rows(Observer):
    """Keeps rows by the counter of a `VideoRecorder`, so that rows and frames line up."""

    def __init__(self, settings: _Settings, facts: EnvFacts) -> None:
        self.count = self.steps = 0
        self.rows: list[TensorDictBase] = []
        self._settings = settings
        self._facts = facts
        self._signals: Signals | None = None
        self._action: TensorDictBase | None = None
        self._checked = False

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if paused:
            return
        self._signals = Signals(self._facts, Batch(reset_td.batch_size, None))
        rows = self._signals.reset_rows(td)
        if (rows is None or all_of(rows)) and self._counts() and not self._settings.skip_reset:
            self._keep(reset_td)

    def before_step(self, td: TensorDictBase, paused: bool) -> None:
        if not paused and (self.count + 1) % self._settings.skip == 0:
            self._action = td.select(*self._facts.action_keys, strict=False).clone()

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        action, self._action = self._action, None
        if paused:
            return
        self.steps += 1
        is_kept = self._counts()
        signals = None if self._facts.batch_locked else self._signals
        if signals is not None:
            next_td, _ = signals.widen(next_td)
        if is_kept or not self._checked:
            if action is None:
                action = td.select(*self._facts.action_keys, strict=False)
            row = next_td.copy().update(action if signals is None else signals.spread(action))
            self._check(row)
            if is_kept:
                self._keep(row)
        self.reviews = is_kept or signals is not None

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if paused:
            return
        if self._signals is not None and not self._facts.batch_locked:
            self._signals.revise(td.get("next"))
        if self.rows and self.count % self._settings.skip == 0:
            row, in_keys = self.rows[-1], self._settings.in_keys
            for key, flag in flags_in(td.get("next")).items():
                if td.batch_size == row.batch_size and (in_keys is None or key in row.keys(True)):
                    row.set(key, flag.clone())

    def take_batch(self, td: TensorDictBase, paused: bool) -> None:
        if not paused:
            self._check(td)
            self.steps += 2  # No trial env is called like this.
            if self._counts():
                self._keep(td)

    def _counts(self) -> bool:
        self.count += 1
        return self.count % self._settings.skip == 0

    def _check(self, row: TensorDictBase) -> None:
        for key in self._settings.in_keys or ():
            if not self._checked and row.get(key, None) is None:
                found = ", ".join(
                    sorted(map(repr, row.keys(True, True, is_leaf=is_leaf_nontensor)))
                )
                raise KeyError(f"in_keys has {key!r}, which a step lacks. Its keys are: {found}.")
        self._checked = True

    def _keep(self, row: TensorDictBase) -> None:
        if self._settings.in_keys is not None:
            row = row.select(*self._settings.in_keys, strict=False)
        self.rows.append(row.apply(_own_copy, is_leaf=is_leaf_nontensor, filter_empty=False))
        if len(self.rows) % _CHUNK_ROWS == 0:  # An accelerator holds one chunk at most.
            self.rows[-_CHUNK_ROWS:] = [row.cpu() for row in self.rows[-_CHUNK_ROWS:]]


class _State(SharedState[_Settings, _Rows]):
    def close(self, transform: Transform | None = None, wait: bool = True) -> None:
        with self.lock:
            for rows in self.closed_by(transform):
                if rows.steps <= 1:
                    rows.rows = []
            self.save(self.closed_by(transform), None)

    def save(self, observers: list[_Rows], suffix: str | None) -> list[Path]:
        base, paths = self.settings.base, []
        label = "" if suffix is None else "_" + safe_path(str(suffix).replace("/", "\\")).name
        with self.lock:
            for observer in observers:
                if observer.rows:
                    wanted = base.with_name(f"{base.name}{label}_tensordict.t")
                    paths.append(save_tensordict(_stack(observer.rows), wanted))
                observer.rows, observer.count, observer.steps = [], 0, 0
        return paths

    def _new_observer(self, transform: Transform | None) -> _Rows:
        return _Rows(self.settings, survey(transform, rendered=False))


class TensorDictRecorder(DataRecorder, TorchRLTensorDictRecorder):
    """Keeps each step's ``next`` entries and action as a row, and saves the rows stacked.

    It subclasses TorchRL's recorder only so that ``isinstance`` finds it. The rows stay in memory
    until they are dumped; for long runs and for images, use an `EpisodeRecorder`.

    Args:
        out_file_base: The file is ``<out_file_base>[_<suffix>]_tensordict.t``.
        skip_reset: Leave out the rows of resets. If they are kept, their action and reward are 0.
        skip: Keep every n-th reset or step, as a `VideoRecorder` with this ``skip`` does.
        in_keys: Keep only these entries.
    """

    def __init__(
        self,
        out_file_base: str | os.PathLike[str],
        skip_reset: bool = True,
        skip: int = 4,
        in_keys: Sequence[NestedKey] | None = None,
    ) -> None:
        Transform.__init__(self)
        base = Path(out_file_base)
        if not base.name:
            raise ValueError(f"out_file_base must end in a file name, got {out_file_base!r}.")
        settings = _Settings(
            skip_reset=bool(skip_reset),
            skip=whole_number("skip", skip, 1),
            in_keys=_flat_keys(in_keys) if in_keys else None,
            base=make_run_folder(base.parent) / base.name,
        )
        self._handle = Handle(_State(settings))

    @between_steps(list)
    def dump(self, suffix: str | None = None, step: int | None = None) -> list[Path]:
        """Save the rows with ``torch.save``, and return the file of each env that had any.

        A name that is taken gets a number. If saving fails, the rows are kept. ``step`` is for
        ``Compose.dump``, and is not part of the name.
        """
        state = cast(_State, self._handle.state)
        return state.save(state.observers, suffix)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Keep a tensordict as a row, without an env."""
        self._handle.state.tell(None, "take_batch", tensordict)
        return tensordict


def _flat_keys(in_keys: Sequence[NestedKey]) -> tuple[NestedKey, ...]:
    return tuple(unravel_key(outside_next(as_key(key))) for key in parse_keys("in_keys", in_keys))


def _own_copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, NonTensorData):
        return NonTensorData(copy.deepcopy(loadable(value.data)), batch_size=value.batch_size)
    return copy.deepcopy(value)


def _stack(rows: list[TensorDictBase]) -> TensorDictBase:
    """Stack rows that may lack entries, as a reset's lacks an action."""
    rows = [row.cpu() for row in rows]
    examples: dict[NestedKey, Any] = {}
    for row in rows:
        examples |= dict(row.items(True, True, is_leaf=is_leaf_nontensor))
    for row in rows:
        for key, example in examples.items():
            if row.get(key, None) is None:
                row.set(key, _blank(example))
    return torch.stack(rows)


def _blank(value: Any) -> Any:
    if isinstance(value, NonTensorData | NonTensorStack):
        return NonTensorData(None, batch_size=value.batch_size)
    return torch.zeros_like(value)
