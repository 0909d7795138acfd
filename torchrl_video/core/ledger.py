"""Gives every episode of a stream its row in the run folder, whatever the sink does with it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.quota import Quota
from torchrl_video.core.rollout import Outlook
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
from torchrl_video.delivery.delivery import Delivery, Dump
from torchrl_video.runs.ledger_format import RESUMED_LINE, Header, dump_line, rows_line
from torchrl_video.runs.ledger_writer import LedgerWriter
from torchrl_video.system.busy import is_interrupt


class Ledger:
    """A dump may or may not be the end of the running episodes, which only shows later.

    So their rows are written as cut, and withdrawn if they go on. Once that has happened, as in
    training, they are written only when they have turned out to stand.

    Args:
        names_all: A dump's step and suffix hold for all that has ended since the dump before.

    Attributes:
        is_waiting: It wants the next step, even if that ends nothing.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        header: Header,
        tracker: Tracker,
        delivery: Delivery,
        quota: Quota | None,
        names_all: bool,
    ) -> None:
        self.is_waiting = False
        self._writers = [LedgerWriter(folder, header) for folder in folders]
        self._tracker, self._delivery = tracker, delivery
        self._quota, self._names_all = quota, names_all
        self._cut: Mask | None = None  # The envs that the last dump has cut, until that is settled.
        self._unwritten: str | None = None  # Their rows.
        self._dumps_since_cut = 0
        self._awaits_dumps = header.awaits_dumps
        self._goes_on = self._has_rows = self._is_dumped = False
        self._last_step: int | None = None  # What step_fn gave at the last end or first move.

    def add(self, step: Step, ended: Mask | None) -> None:
        """Before any sink has seen the step."""
        numbering = self._delivery.numbering
        if numbering.step_fn is not None:
            if step.is_restart:  # What it ends may have had its last step in an earlier evaluation.
                numbering.step_then = self._last_step
            elif step.moved is not None or ended is not None:
                if numbering.step_then is None:
                    numbering.step_then = numbering.peek()
                self._last_step = numbering.step_then
        if self._cut is not None and (step.moved is not None or ended is not None):
            self._withdraw()
        elif self._cut is not None and step.first is not None:
            self._confirm(step.first)
        if step.is_restart:
            self.leave(ended)
            self._renew_without_dump()
        elif ended is not None:
            self._write(self._line(ended))
        self.is_waiting = step.moved is None and (self.is_waiting or step.is_restart)

    def leap(self, outlook: Outlook, start: int, stop: int, envs: int) -> None:
        """Before the tracker takes these steps of a batch of so many envs."""
        rows, info = outlook.of(ends := outlook.rollout.ends(start, stop))
        if not len(rows):
            return
        if self._delivery.contest is not None:
            self._delivery.contest.see_length(int(rows["length"].max()))
        step = self._last_step = self._delivery.numbering.peek()
        counts = self._tracker.env_steps + (outlook.rollout.times[ends] + 1 - start) * envs
        rows["is_given"], rows["step"] = step is not None, counts if step is None else step
        if self._writers:
            self._has_rows = True
            self._write(rows_line(rows, info))

    def leave(self, ended: Mask | None = None) -> None:
        """No running episode will go on."""
        tracker, self._goes_on = self._tracker, False
        self._confirm(~tracker.is_over)
        running = tracker.is_running & tracker.is_uncut
        tracker.cut()
        self._write(self._line(running if ended is None else running | ended))

    def dump(self, dump: Dump, splits: bool, least_steps: int) -> None:
        """Running episodes of fewer steps than ``least_steps`` were only a trial."""
        tracker, numbering, contest = (
            self._tracker,
            self._delivery.numbering,
            self._delivery.contest,
        )
        self._write(self._unwritten)
        envs = tracker.is_running & tracker.is_uncut & (tracker.length >= least_steps) & splits
        # A close may come long after the last step.
        step = numbering.peek() if dump.is_asked else self._last_step
        numbering.step_then = step if dump.step is None else None
        self._unwritten, numbering.step_then = self._line(envs, 0), None
        if self._has_rows or dump.step is not None:
            self._write(dump_line(dump.step, dump.suffix, self._names_all, not dump.is_asked))
            self._has_rows, self._dumps_since_cut = not dump.is_asked, self._dumps_since_cut + 1
        if self._unwritten is not None:
            self._cut, self._dumps_since_cut = envs, 0
        self.is_waiting, self._is_dumped = True, self._is_dumped or dump.is_asked
        if not (self._goes_on and dump.is_asked):
            self._write(self._unwritten)
            self._unwritten = None
        elif contest is not None:
            contest.see_length(sys.maxsize)  # So no episode that is to go on puts out another.
        if splits:
            tracker.cut()
        if self._quota is not None:
            self._quota.renew(keeps_running=not splits)

    def _renew_without_dump(self) -> None:
        """Where no dump comes, a new step shows that the next evaluation has begun."""
        numbering, quota = self._delivery.numbering, self._quota
        if quota is None or self._is_dumped or not quota.is_used_up:
            return
        if self._awaits_dumps or (numbering.step_fn and numbering.peek() != self._last_step):
            quota.renew(keeps_running=False)

    def _withdraw(self) -> None:
        """What goes on after an evaluation of a fixed size is no part of the next, and stands."""
        self._cut, unwritten, self._unwritten = None, self._unwritten, None
        if self._quota is None:
            self._goes_on = True
            self._tracker.uncut()
            self._write(RESUMED_LINE if unwritten is None else None)

    def _confirm(self, reset: Mask) -> None:
        """These envs begin anew, so the last dump was the end of their episodes."""
        if (cut := self._cut) is None or not (cut & reset).any():
            return
        line, self._cut, self._unwritten = self._unwritten, None, None
        if (rest := cut & ~reset).any() and self._quota is None:
            self._write(RESUMED_LINE if line is None else None)
            self._delivery.numbering.step_then = self._last_step
            line = self._line(cut & reset, self._dumps_since_cut)
            self._cut, self._unwritten = rest, self._line(rest, self._dumps_since_cut)
        self._write(line)

    def _line(self, envs: Mask, dumps_ago: int | None = None) -> str | None:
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
        return rows_line(rows, info, dumps_ago)

    def _write(self, line: str | None) -> None:
        for writer in self._writers:
            try:
                writer.add(line)
            except OSError as error:
                if is_interrupt(error):
                    raise
                self._delivery.log.report(error)
