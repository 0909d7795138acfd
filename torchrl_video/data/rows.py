"""The sink that keeps each step's result and action as a row, until a dump saves them stacked."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchrl_video.core import guard
from torchrl_video.core.delivery import Delivery
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.pending import Outcome, Pending
from torchrl_video.core.schedule import is_a_frame
from torchrl_video.core.sink import Cut, Sink
from torchrl_video.core.step import Reset, Step, Truncation, Values
from torchrl_video.data.transitions import DataOptions
from torchrl_video.encoder.process import Reply
from torchrl_video.episodes.entries import FLAGS, Entries, Key, concatenate, quoted
from torchrl_video.runs.names import safe_path

_CHUNK_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class RowOptions(DataOptions):
    """``save`` writes entries of so many rows of such a batch, and returns the name it used."""

    base: Path
    skip_reset: bool
    skip: int
    save: Callable[[Entries, int, Path, tuple[int, ...]], Path]


class RowSink(Sink[RowOptions]):
    """Counts as a video does, so that rows and frames line up."""

    kind = "rows"
    keeps_flags = keeps_inputs = True

    def __init__(self, options: RowOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self._rows: list[Entries] = []
        self._batch = EnvSelection((), None)
        self._action: Entries | None = None
        self._count = self._steps = 0
        self._is_last_kept = self._is_checked = False

    @classmethod
    def new_delivery(cls, options: RowOptions) -> Delivery:
        return Delivery(raises_plainly=True)

    def watch(self, envs: EnvSelection) -> None:
        if envs.shape != self._batch.shape:
            self._finish()
        self._batch = envs

    def reset(self, reset: Reset) -> None:
        is_kept = is_a_frame(reset) and self._counts() and not self.options.skip_reset
        if is_kept and reset.first is not None:
            self._keep(reset.first.entries(self._wants))
            self._is_last_kept = False

    def take_inputs(self, inputs: Values) -> None:
        is_kept = (self._count + 1) % self.options.skip == 0
        self._action = inputs.entries(self._is_wanted_action) if is_kept else None

    def step(self, step: Step) -> None:
        action, self._action, self._is_last_kept = self._action, None, False
        if step.is_paused:
            return
        if not self._is_checked:
            actions = [key for key in step.inputs.all_keys() if key in self.info.action_keys]
            self._check([*step.outputs.all_keys(), *actions])
        self._steps += 1
        if self._counts():
            action = action or step.inputs.entries(self._is_wanted_action)
            self._keep(step.outputs.entries(self._wants) | action)
            self._is_last_kept = True

    def truncate(self, truncation: Truncation) -> None:
        if self._is_last_kept and self._rows:
            flags = truncation.outputs.entries(lambda key: key[-1] in FLAGS and self._wants(key))
            self._rows[-1] |= flags

    def cut(self, why: Cut) -> None:
        if why is Cut.ERROR:
            return
        is_trial = self.info.in_env and self._steps <= 1
        if why is Cut.DISCARD or (why is not Cut.DUMP and is_trial):
            self._rows = []
        self._finish()
        self._count = self._steps = 0

    def peek(self) -> tuple[int, list[Entries], tuple[int, ...]]:
        """The resets and steps since the last dump, the rows kept of them, and their batch size."""
        return self._count, list(self._rows), self._batch.shape

    def _finish(self) -> None:
        if self._rows:
            self.delivery.finish(_PendingRows(self._rows, self._batch, self.options))
            self._rows = []

    def _counts(self) -> bool:
        self._count += 1
        return self._count % self.options.skip == 0

    def _wants(self, key: Key) -> bool:
        in_keys = self.options.in_keys
        return in_keys is None or any(key[: len(asked)] == asked for asked in in_keys)

    def _is_wanted_action(self, key: Key) -> bool:
        return key in self.info.action_keys and self._wants(key)

    def _check(self, found: list[Key]) -> None:
        for key in self.options.in_keys or ():
            if not any(other[: len(key)] == key for other in found):
                names = ", ".join(sorted(map(quoted, found)))
                raise KeyError(
                    f"in_keys has {quoted(key)}, which a step lacks. Its keys are: {names}."
                )
        self._is_checked = True

    def _keep(self, row: Entries) -> None:
        self._rows.append(Entries(row.tensors, copy.deepcopy(row.objects), row.groups))
        if len(self._rows) % _CHUNK_ROWS == 0:  # An accelerator holds one chunk at most.
            self._rows[-_CHUNK_ROWS:] = [row.cpu() for row in self._rows[-_CHUNK_ROWS:]]


class _PendingRows(Pending):
    def __init__(self, rows: list[Entries], envs: EnvSelection, options: RowOptions) -> None:
        super().__init__()
        self._rows, self._envs, self._options = rows, envs, options

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        self.results = [guard.call_user(self._write)]
        yield from ()

    def _write(self) -> Path:
        base, count = self._options.base, len(self._rows)
        label = "" if self.suffix is None else "_" + safe_path(self.suffix.replace("/", "\\")).name
        entries = concatenate([row.cpu() for row in self._rows], [self._envs.size] * count)
        wanted = base.with_name(f"{base.name}{label}_tensordict.t")
        return self._options.save(entries, count, wanted, self._envs.shape)
