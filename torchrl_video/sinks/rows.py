"""The sink that keeps each step's result and action as a row, until a dump saves them stacked."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Follower, Progress, Sink
from torchrl_video.core.step import Step
from torchrl_video.core.transfer import Transfer
from torchrl_video.core.values import Copies, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.episodes.columns import bytes_of
from torchrl_video.runs.names import safe_path
from torchrl_video.sinks.spool import Row, Spool
from torchrl_video.sinks.transitions import DataOptions, is_flag

_LOSING = (
    "Rows cannot be written ({}), and no more can wait in memory. The run goes on, and rows are "
    "lost until there is room in {}."
)


@dataclass(frozen=True, kw_only=True)
class RowOptions(DataOptions):
    """``save`` writes the rows of such a batch, and returns the name that it used."""

    base: Path
    skip_reset: bool
    skip: int
    save: Callable[[Callable[[], Iterator[Entries]], tuple[int, ...], Path], Path | str]


class RowSink(Sink[RowOptions], Follower):
    """Counts as a video does, so that rows and frames line up."""

    kind = "rows"

    def __init__(self, options: RowOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self._spools: list[Spool] = []  # One more after each gap.
        self._lost = 0
        self.transfer = Transfer(self._spool)
        self._wants = cache(self._is_asked_for)
        self._batch = EnvSelection((), None)
        self._action: Entries | None = None
        self._count = self._steps = 0
        self._is_last_kept = self._is_checked = False

    @classmethod
    def new_delivery(cls, options: RowOptions) -> Delivery:
        return Delivery(raises_plainly=True, folders=[options.base.parent])

    def watch(self, envs: EnvSelection) -> Follower:
        if envs.shape != self._batch.shape:
            self._finish()
        self._batch = envs
        return self

    def prepare(self, step: Step) -> None:
        if step.moved is None and step.inputs is not None:
            is_kept = (self._count + 1) % self.options.skip == 0
            self._action = step.inputs.entries(self._is_wanted_action) if is_kept else None

    def add(self, step: Step, ended: Mask | None) -> None:
        if step.moved is not None:
            self._move(step)
        elif step.frames is not None and step.is_full_reset:
            if self._counts() and not self.options.skip_reset:
                self._keep(step.frames.entries(self._wants))
                self._is_last_kept = False
        elif step.frames is not None and step.first is None and self._is_last_kept and self._spools:
            flags = step.frames.entries(lambda key: is_flag(key) and self._wants(key))
            self._keep(flags, amends=True)  # Later transforms have written other flags.

    def cut(self, why: Cut) -> None:
        if why is Cut.ERROR:
            return
        self.transfer.drain()
        is_trial = self.info.in_env and self._steps <= 1
        if why is Cut.DISCARD or (not why.is_dump and is_trial):
            for spool in self._spools:
                spool.remove()
            self._spools, self._lost = [], 0
        self._finish()
        self._count = self._steps = 0

    def progress(self) -> Progress:
        return Progress()

    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        wanted = self._is_wanted_action if is_input else self._wants
        entries = values.entries(wanted)
        entries.objects = copy.deepcopy(entries.objects)
        return Copies(entries, keys=values.all_keys())

    @property
    def count(self) -> int:
        """The resets and steps since the last dump."""
        return self._count

    def peek(self) -> tuple[list[Entries], tuple[int, ...]]:
        """The rows since the last dump, and their batch size."""
        self.transfer.drain()
        return [row for spool in self._spools for row in spool.rows()], self._batch.shape

    def _move(self, step: Step) -> None:
        action, self._action, self._is_last_kept = self._action, None, False
        if step.frames is None or step.inputs is None:
            return
        if not self._is_checked:
            actions = [key for key in step.inputs.all_keys() if key in self.info.action_keys]
            self._check([*step.frames.all_keys(), *actions])
        self._steps += 1
        if self._counts():
            action = action or step.inputs.entries(self._is_wanted_action)
            self._keep(step.frames.entries(self._wants) | action)
            self._is_last_kept = True

    def _finish(self) -> None:
        self.transfer.drain()
        log, step = self.delivery.log, self.delivery.dump.step if self.delivery.dump else None
        while self._spools:
            parcel = _RowsParcel(log, self._spools[0], self._batch.shape, self.options, step)
            self.delivery.finish(parcel)
            del self._spools[0]
        if lost := self._lost:
            self._lost = 0
            self.delivery.log.report(
                OSError(f"{lost:,} rows were lost while the disk took no more.")
            )

    def _counts(self) -> bool:
        self._count += 1
        return self._count % self.options.skip == 0

    def _is_asked_for(self, key: Key) -> bool:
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
                    + self.info.info_remedy
                )
        self._is_checked = True

    def _keep(self, row: Entries, amends: bool = False) -> None:
        self._spools = self._spools or [Spool(self.options.base, self._batch.shape)]
        contents = [bytes_of(value) for value in row.tensors.values()]
        self.transfer.put(Row.of(row, amends), contents)

    def _spool(self, row: Row, contents: list[Array]) -> None:
        """Rows that come after lost ones get a file of their own."""
        if (failure := self._spools[-1].failure) is not None:
            if row.amends:
                return
            if not self._spools[-1].has_caught_up():
                if not self._lost:
                    self.delivery.log.warn(
                        RuntimeWarning(_LOSING.format(failure, self.options.base.parent))
                    )
                self._lost += 1
                return
            self._spools.append(Spool(self.options.base, self._batch.shape))
        self._spools[-1].add(row, contents)


def rows_path(base: Path, suffix: str | None) -> Path:
    label = "" if suffix is None else "_" + safe_path(suffix.replace("/", "\\")).name
    return base.with_name(f"{base.name}{label}_tensordict.t")


class _RowsParcel(Parcel):
    def __init__(
        self, log: Log, spool: Spool, batch: tuple[int, ...], options: RowOptions, step: int | None
    ) -> None:
        super().__init__(log)
        steps = None if step is None else torch.full([math.prod(batch)], step, device="cpu")
        self._added = Entries({} if steps is None else {("training_step",): steps})
        self._spool, self._batch, self._options = spool, batch, options

    def start(self) -> None:
        wanted = rows_path(self._options.base, self.suffix)
        self.results = self.results or [self._options.save(self._rows, self._batch, wanted)]
        self._spool.remove()

    def _rows(self) -> Iterator[Entries]:
        return (self._added | row for row in self._spool.rows())
