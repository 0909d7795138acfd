"""Gives every episode of a stream its row in the run folder, whatever the sink does with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.quota import Quota
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Counts, Tracker
from torchrl_video.delivery.delivery import Delivery, Dump
from torchrl_video.runs.ledger_format import RESUMED_LINE, Header, dump_line, rows_line
from torchrl_video.runs.ledger_writer import LedgerWriter
from torchrl_video.system.busy import is_interrupt


class _Cut(NamedTuple):
    """The episodes that were running at the last dump, with their numbers and lengths then."""

    envs: Mask
    numbers: Counts
    lengths: Counts
    unwritten: str | None


class Ledger:
    """A dump may or may not be the end of the running episodes, which only shows later.

    So their rows are written as cut, and withdrawn if they go on. In a stream where that has
    happened, as in training, they are written only once they have turned out to stand.

    Args:
        takes_suffix: The suffix of a dump names all that has ended since the dump before.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        header: Header,
        tracker: Tracker,
        delivery: Delivery,
        quota: Quota | None,
        takes_suffix: bool,
    ) -> None:
        self._writers = [LedgerWriter(folder, header) for folder in folders]
        self._tracker, self._delivery = tracker, delivery
        self._quota, self._takes_suffix = quota, takes_suffix
        self._cut: _Cut | None = None
        self._goes_on = self._has_rows = False
        self._last_step: int | None = None  # What step_fn gave at the last end or restart.

    def watch(self) -> None:
        """The tracker has started over."""
        self._cut = None
        if self._quota is not None:
            self._quota.start_over()

    def add(self, step: Step, ended: Mask | None) -> None:
        """For a step that ends episodes or restarts the loop, before any sink has seen it."""
        numbering = self._delivery.numbering
        if numbering.step_fn is not None:
            now = numbering.peek() if numbering.step_then is None else numbering.step_then
            # What a restart ends may have had its last step in an earlier evaluation.
            is_late = step.is_restart and self._last_step is not None
            numbering.step_then, self._last_step = self._last_step if is_late else now, now
        if step.is_restart:
            self.leave(ended)
        elif ended is not None:
            if self._cut is not None:
                self._settle(goes_on=True)
            self._write(self._line(ended))

    def leave(self, ended: Mask | None = None) -> None:
        """No running episode will go on."""
        running = self._tracker.is_running & ~self._settle(goes_on=ended is not None)
        self._write(self._line(running if ended is None else running | ended))

    def dump(self, dump: Dump, splits: bool, least_steps: int) -> None:
        """Running episodes of fewer steps than ``least_steps`` were only a trial."""
        tracker, numbering = self._tracker, self._delivery.numbering
        standing, line = self._settle(goes_on=False), None
        envs = tracker.is_running & (tracker.length >= least_steps) & splits
        if (envs & ~standing).any():
            numbering.step_then = numbering.peek() if dump.step is None else None
            line, numbering.step_then = self._line(envs & ~standing, "running"), None
        if self._has_rows or dump.step is not None:
            self._write(dump_line(dump.step, dump.suffix if self._takes_suffix else None))
            self._has_rows = False
        if line is not None and not (self._goes_on and dump.is_asked):
            self._write(line)
            line = None
        if envs.any() or standing.any():
            self._cut = _Cut(envs | standing, tracker.number.copy(), tracker.length.copy(), line)
        if splits:
            tracker.cut()
        if self._quota is not None:
            self._quota.renew(keeps_running=not splits)
        self._write(None)

    def _settle(self, goes_on: bool) -> Mask:
        """Return the envs whose episode has its row from the last dump."""
        tracker, cut, self._cut = self._tracker, self._cut, None
        if cut is None:
            return np.zeros_like(tracker.is_over)
        is_same = (tracker.number == cut.numbers) & (tracker.length == cut.lengths)
        # What goes on after an evaluation of a fixed size is no part of the next.
        self._goes_on = self._quota is None and (goes_on or not is_same[cut.envs].all())
        if not self._goes_on:
            self._write(cut.unwritten)
        elif cut.unwritten is None:
            self._write(RESUMED_LINE)
        standing: Mask = cut.envs & is_same & (not self._goes_on)
        return standing

    def _line(self, envs: Mask, kind: str = "rows") -> str | None:
        tracker, delivery = self._tracker, self._delivery
        if not self._writers and delivery.contest is None:
            return None
        rows, info = tracker.outcomes(envs if self._quota is None else envs & self._quota.is_within)
        if not len(rows):
            return None
        if delivery.contest is not None:
            delivery.contest.see_length(int(rows["length"].max()))
        numbering, self._has_rows = delivery.numbering, True
        rows["is_given"] = numbering.step_then is not None
        if numbering.step_then is not None:
            rows["step"] = numbering.step_then
        else:
            rows["step"] = numbering.count if numbering.counts_clips else tracker.env_steps
        return rows_line(rows, info, kind)

    def _write(self, line: str | None) -> None:
        for writer in self._writers:
            try:
                writer.add(line)
            except OSError as error:
                if is_interrupt(error):
                    raise
                self._delivery.log.report(error)
