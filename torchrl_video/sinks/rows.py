"""The sink that keeps each step's result and action as a row, until a dump saves them stacked."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import FLAGS, Key, quoted
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Sink
from torchrl_video.core.step import Reset, Step, Truncation, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.runs.names import safe_path
from torchrl_video.sinks.spool import Spool
from torchrl_video.sinks.transitions import DataOptions
from torchrl_video.sinks.video.schedule import is_a_frame

_CHUNK_ROWS = 64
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


class RowSink(Sink[RowOptions]):
    """Counts as a video does, so that rows and frames line up."""

    kind = "rows"
    keeps_flags = keeps_inputs = True

    def __init__(self, options: RowOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self._spools: list[Spool] = []  # One more after each gap.
        self._lost = 0
        self._waiting: list[tuple[Entries, bool]] = []  # On an accelerator.
        self._batch = EnvSelection((), None)
        self._action: Entries | None = None
        self._count = self._steps = 0
        self._is_last_kept = self._is_checked = False

    @classmethod
    def new_delivery(cls, options: RowOptions) -> Delivery:
        return Delivery(raises_plainly=True, folders=[options.base.parent])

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
        if self._is_last_kept and self._spools:
            flags = truncation.outputs.entries(lambda key: key[-1] in FLAGS and self._wants(key))
            self._keep(flags, amends=True)

    def cut(self, why: Cut) -> None:
        if why is Cut.ERROR:
            return
        is_trial = self.info.in_env and self._steps <= 1
        if why is Cut.DISCARD or (why is not Cut.DUMP and is_trial):
            for spool in self._spools:
                spool.remove()
            self._spools, self._waiting, self._lost = [], [], 0
        self._finish()
        self._count = self._steps = 0

    def drain(self) -> None:
        while self._waiting:
            row, amends = self._waiting.pop(0)
            self._add(row.cpu(), amends)

    @property
    def count(self) -> int:
        """The resets and steps since the last dump."""
        return self._count

    def peek(self) -> tuple[list[Entries], tuple[int, ...]]:
        """The rows since the last dump, and their batch size."""
        self.drain()
        return [row for spool in self._spools for row in spool.rows()], self._batch.shape

    def _finish(self) -> None:
        self.drain()
        while self._spools:
            self.delivery.finish(
                _RowsParcel(self.delivery.log, self._spools[0], self._batch.shape, self.options)
            )
            del self._spools[0]
        if lost := self._lost:
            self._lost = 0
            self.delivery.log.report(
                OSError(f"{lost:,} rows were lost while the disk took no more.")
            )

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

    def _keep(self, row: Entries, amends: bool = False) -> None:
        self._spools = self._spools or [Spool(self.options.base, self._batch.shape)]
        if not self._waiting and all(map(host.is_on_host, row.tensors.values())):
            self._add(row, amends)
            return
        self._waiting.append((Entries(row.tensors, copy.deepcopy(row.objects), row.groups), amends))
        if len(self._waiting) >= _CHUNK_ROWS:
            self.drain()

    def _add(self, row: Entries, amends: bool) -> None:
        """Rows that come after lost ones get a file of their own."""
        if (failure := self._spools[-1].failure) is not None:
            if amends:
                return
            if not self._spools[-1].has_caught_up():
                if not self._lost:
                    self.delivery.log.warn(
                        RuntimeWarning(_LOSING.format(failure, self.options.base.parent))
                    )
                self._lost += 1
                return
            self._spools.append(Spool(self.options.base, self._batch.shape))
        self._spools[-1].add(row, amends)


def rows_path(base: Path, suffix: str | None) -> Path:
    label = "" if suffix is None else "_" + safe_path(suffix.replace("/", "\\")).name
    return base.with_name(f"{base.name}{label}_tensordict.t")


class _RowsParcel(Parcel):
    def __init__(self, log: Log, spool: Spool, batch: tuple[int, ...], options: RowOptions):
        super().__init__(log)
        self._spool, self._batch, self._options = spool, batch, options

    def start(self) -> None:
        wanted = rows_path(self._options.base, self.suffix)
        self.results = self.results or [self._options.save(self._spool.rows, self._batch, wanted)]
        self._spool.remove()
