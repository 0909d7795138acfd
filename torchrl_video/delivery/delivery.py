"""Gives what has ended its step, lets ``keep`` choose, and sends it on its way."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_video import system
from torchrl_video.delivery.contest import Contest, Group
from torchrl_video.delivery.keep import Keep, rankings_of
from torchrl_video.delivery.log import Log, failure
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Corrections, Parcel, Task, Thread, Unwanted
from torchrl_video.delivery.period import Period
from torchrl_video.delivery.queue import ParcelQueue
from torchrl_video.encoder.client import Remote, RemoteClip, tell_step
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import is_outbox
from torchrl_video.system.busy import this_thread

_CROWDED = (
    "So many clips wait for the step of a dump that they are sent without it. "
    "Call dump(step=..., split=False) more often, or pass step_fn."
)
_FRAMES_BETWEEN_LOOKS = 32


class _Note(NamedTuple):
    """One that ends ``files`` counts only while they are open, as a repair may end them again."""

    act: Callable[[], None]
    files: Sequence[Remote[Any]] = ()


@dataclass(eq=False)
class Dump:
    """The names that a dump gives, what else it asks of the sinks, and all that it delivers.

    Attributes:
        is_asked: It is the user's, and not that of a `close`.
    """

    suffix: str | None = None
    step: int | None = None
    request: object = None
    is_asked: bool = False
    parcels: dict[Parcel, None] = field(default_factory=dict)
    period: Period | None = None


class Delivery:
    """Shared by all sinks of one recorder, and by no other, so a slow logger holds up no other.

    Sinks call `open`, `finish` and `discard` under the recorder's lock, and these only take note.
    `pump` acts on the notes once that is released. It forgets a note only after that, and each is
    safe to act on twice, so an interrupt loses nothing.

    Args:
        complete: Completes what the logger has begun. It is called at the end of a flush.
        raises_plainly: A failure is raised as it is, by the flush whose attempt fails.
        folders: Those that it writes to. A flush waits for the uploads of any that is an outbox.

    Attributes:
        dump: The dump that the sinks are being cut for.
        next_look: The count of frames at which a sink is to call `look_at_step`.
    """

    def __init__(
        self,
        keep: Keep = None,
        numbering: Numbering | None = None,
        complete: Callable[[], None] | None = None,
        raises_plainly: bool = False,
        folders: Sequence[Path] = (),
    ) -> None:
        self.log = Log(warns_of_errors=not raises_plainly)
        folders = list(filter(is_outbox, folders))
        self.queue = ParcelQueue(self.log, folders)
        self.numbering = numbering or Numbering()
        self.numbering.on_release = self.queue.release
        self.dump: Dump | None = None
        self.notes: deque[_Note] = deque()
        self.next_look = _FRAMES_BETWEEN_LOOKS if self.numbering.step_fn else math.inf
        self._looked_at = time.monotonic()
        rankings = rankings_of(keep)
        self.contest = Contest(rankings, self.log.reporting) if rankings else None
        self._complete, self._folders = complete, folders
        self._open: dict[Remote[Any], object] = {}
        self._reading_notes = threading.RLock()

    # For sinks

    def open(self, owner: object, files: Sequence[Remote[Any]]) -> None:
        """The files of one clip or episode."""
        system.expect_the_end()
        for folder in self._folders:
            uploads.watch(folder)
        self._open |= dict.fromkeys(files, owner)
        for file in files:
            file.start()

    def finish(self, *group: Parcel, step: int | None = None) -> None:
        """``step`` is what ``step_fn`` gave when they ended, if that was some time ago."""
        for parcel in group:
            clip = None if self.numbering.counts_clips else parcel.clip
            parcel.step = self.numbering.count if clip is None else clip.step
        files = [file for parcel in group for file in parcel.files]
        self._end(files, partial(self._admit, group, self.dump, step))
        self.numbering.count += 1

    def discard(self, files: Sequence[Remote[Any]]) -> None:
        self._end(files, partial(self.queue.add, Unwanted(self.log, files)))

    def discard_all_of(self, owner: object) -> None:
        for file, its_owner in list(self._open.items()):
            if its_owner is owner:
                self.discard([file])

    def look_at_step(self) -> None:
        """Ask ``step_fn`` about once a second, for the clips that a kill may end."""
        self.next_look = self.log.totals.frames + _FRAMES_BETWEEN_LOOKS
        if (now := time.monotonic()) > self._looked_at + 1:
            self._looked_at = now
            self.notes.append(_Note(lambda: self._see_step(self.numbering.peek())))

    @contextmanager
    def naming(self, dump: Dump) -> Iterator[None]:
        """What ends inside the block is ended by this dump."""
        try:
            self.dump = dump
            yield
        finally:
            self.dump = None

    def end_dump(self, dump: Dump) -> None:
        self.notes.append(_Note(partial(self._end_dump, dump)))

    # For the recorder, outside its lock

    def pump(self, is_user: bool = True) -> None:
        """Do all that needs no waiting. Only the user's thread calls loggers, and warns."""
        with this_thread.delivering:
            self._read_notes()
            self.queue.serve(is_user)
            if is_user and self.log.news:
                self.log.tell()

    def retry(self, everything: bool = False) -> list[Parcel]:
        """Return all that had failed, also what is put off until a logger takes a clip again."""
        failed = self.queue.failed
        if not self.log.warns_of_errors:
            self.log.error = None
        self.queue.retry(everything)
        return failed

    def start_all(self) -> None:
        """Send off all that has ended, also what waits for a dump's step."""
        self.pump(is_user=False)
        self.numbering.release()

    def flush(self, waits: bool = True, hurries: bool = False) -> None:
        """Deliver all that has ended, and raise if anything has failed since the last flush."""
        self.pump(is_user=False)
        parcels = list(self.queue.parcels)  # Another thread's steps may go on adding to them.
        self.numbering.release()
        if waits:
            self.queue.wait(parcels, hurries)
            self.queue.retry_put_off()
            self.queue.wait(parcels, hurries)
            if self._complete is not None:
                self._complete()
            for folder in self._folders:
                uploads.flush(folder)
        error, self.log.error = self.log.error, None
        self.log.tell()
        if error is not None and not self.log.warns_of_errors:
            raise error
        if error is not None:
            raise RuntimeError(failure(error, self._outlook())) from error

    def _end(self, files: Sequence[Remote[Any]], act: Callable[[], None]) -> None:
        self.notes.append(_Note(act, files))
        for file in files:
            file.close()

    def _read_notes(self) -> None:
        with this_thread.recording, self._reading_notes:
            while self.notes:
                act, files = self.notes[0]
                if not files or files[0] in self._open:
                    act()
                for file in files:
                    self._open.pop(file, None)
                self.notes.popleft()

    def _see_step(self, step: int | None) -> None:
        if step is not None and step != self.numbering.seen_step:
            self.numbering.seen_step = step
            tell_step([file for file in list(self._open) if isinstance(file, RemoteClip)], step)

    def _admit(self, group: Group, dump: Dump | None, step: int | None) -> None:
        numbering = self.numbering
        if step is not None:
            numbering.last_step = step
        elif numbering.step_fn is not None and (dump is None or dump.step is None):
            self.log.reporting(numbering.read_step)
        if numbering.step_fn is not None and (last_step := numbering.last_step) is not None:
            for parcel in group:
                parcel.step = last_step
        if self.contest is None:
            self._send(group, dump)
        else:
            self._compete(self.contest, group)
        if numbering.step_fn is not None:
            self._see_step(numbering.last_step)

    def _compete(self, contest: Contest, group: Group) -> None:
        if group[0] not in self.queue.parcels:
            contest.enter(group)
        self._put_out(contest, contest.losers())
        for parcel in group if group in contest.entries else ():
            parcel.set_aside()

    def _put_out(self, contest: Contest, losers: list[Group]) -> None:
        for group in losers:
            for parcel in group:
                parcel.task = Task(parcel.drop, Thread.CALLER)
                self.queue.add(parcel)
            del contest.entries[group]

    def _send(self, group: Sequence[Parcel], dump: Dump | None) -> None:
        for parcel in group:
            if dump is not None:
                dump.parcels[parcel], parcel.suffix = None, dump.suffix
                parcel.step = parcel.step if dump.step is None else dump.step
            if self.numbering.follows_dumps:
                parcel.follow_dump(self.numbering, dump is not None and dump.is_asked)
            self.queue.add(parcel)
        if dump is None and self.numbering.is_crowded:
            self.log.warn(RuntimeWarning(_CROWDED))
            self.numbering.release()

    def _end_dump(self, dump: Dump) -> None:
        self._see_step(dump.step)
        if (contest := self.contest) is not None:
            winners = contest.winners()
            self._put_out(contest, [group for group in contest.entries if group not in winners])
            for group in winners:
                self._send(group, dump)
            contest.start_over()
        if dump.is_asked and self.numbering.follows_dumps:
            period = dump.period = dump.period or self.numbering.period
            self.numbering.end_period(period, dump.step)
            for parcel in list(self.queue.parcels):
                parcel.end_period(period)
            if dump.step is not None and period.has_listed:
                self.queue.add(Corrections(self.log, period, dump.step))

    def _outlook(self) -> str:
        kept = self.queue.failed
        for file in (file for parcel in kept for file in parcel.files):
            file.is_loss_told = file.has_lost_frames
        if kept:
            remedy = "call dump() or flush() once that is mended"
            return f"{len(kept)} undelivered clip(s) are kept; {remedy}."
        return "All that could be kept has been delivered since."
