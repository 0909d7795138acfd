"""The one way to name, keep, deliver and retry what a recorder has finished."""

import math
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video.delivery.keep import Keep, Ranking, Score, TopK, unranked
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Corrections, Discarded, Pending, remove
from torchrl_video.delivery.retries import Retries
from torchrl_video.encoder.client import (
    Remote,
    RemoteClip,
    check_progress,
    clip_limit,
    describe_limit,
    has_room,
    tell_step,
)
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.stores import uploads
from torchrl_video.system import guard

_CROWDED = (
    "So many clips wait for the step of a dump that they are sent without it. "
    "Call dump(step=..., split=False) more often, or pass step_fn."
)
_FRAMES_BETWEEN_LOOKS = 32
_FEWER = "Record fewer envs at once with env_indices or a trigger, and close() unused recorders."


def check_could_fit(clips: int, cameras: int) -> None:
    """Refuse a recorder that would by itself always want more open clips than there can be."""
    if clips > clip_limit(cameras):
        raise ValueError(
            f"{clips} clips would be open at once, and {describe_limit(cameras)}. {_FEWER}"
        )


@dataclass
class Dump:
    """The names that a dump gives, what else it asks of the sinks, and all that it delivers.

    Attributes:
        is_asked: It is the user's, and not that of a `close`.
        splits: It also ends the clips of running episodes.
    """

    suffix: str | None = None
    step: int | None = None
    request: object = None
    is_asked: bool = False
    splits: bool = True
    pendings: list[Pending] = field(default_factory=list)


@dataclass
class Totals:
    frames: int = 0
    clips: int = 0
    bytes: int = 0
    seconds: float = 0.0
    skipped: int = 0


class Delivery:
    """Shared by all sinks of one recorder, and by no other, so a slow logger holds up no other.

    Sinks call `open`, `finish`, `discard` and `warn` under the recorder's lock, and these only
    take note. The rest, with all code of the user's, happens in `pump` and `flush` after the lock
    is released, or on this delivery's own thread.

    Args:
        complete: Completes what the logger has begun. It is called at the end of a flush.
        raises_plainly: A failure is raised as it is, by the flush whose attempt fails.
        folders: Those that it writes to. A flush waits for the uploads of any that is an outbox.

    Attributes:
        dump: The dump that the sinks are being cut for.
        is_due: `pump` has something to do.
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
        self.totals = Totals()
        self.numbering = numbering or Numbering()
        self.dump: Dump | None = None
        self.is_due = False
        self.accepted = 0
        self.next_look = _FRAMES_BETWEEN_LOOKS if self.numbering.step_fn else math.inf
        self._looked_at = time.monotonic()
        self._leaders = TopK[Sequence[Pending]](keep) if isinstance(keep, Ranking) else None
        self._complete = complete
        self._folders = folders
        self._raises_plainly = raises_plainly
        self._open: dict[Remote[Any], object] = {}
        self._lock = threading.RLock()
        self._thread = system.Pool("delivery", 1)
        self._noted: deque[Callable[[], None]] = deque()
        self._for_caller: deque[tuple[Pending, Iterator[Reply]]] = deque()
        # Each future is done once its pending has arrived, has failed, or needs the caller.
        self._underway: dict[Pending, Future[None]] = {}
        self._retries = Retries()
        self._warnings: deque[Warning] = deque()
        self._error: Exception | None = None

    @property
    def is_idle(self) -> bool:
        return not (self._noted or self._underway or self._retries.waiting)

    @property
    def undelivered(self) -> list[Pending]:
        return [*self._underway, *self._retries.waiting]

    # For sinks

    def open(self, owner: object, files: Sequence[Remote[Any]]) -> None:
        """The files of one clip or episode."""
        system.expect_the_end()
        for folder in self._folders:
            uploads.watch(folder)
        self._open |= dict.fromkeys(files, owner)
        for file in files:
            file.start()

    def has_room(self, cameras: int, finish_ended: Callable[[], None]) -> bool:
        """If not, the clip that asks is counted as skipped.

        Args:
            finish_ended: Finishes the clips whose last frames are still on an accelerator.
        """
        if not has_room(cameras):
            finish_ended()
        if has_room(cameras):
            return True
        self.totals.skipped += 1
        if self.totals.skipped == 1:
            self.warn(
                RuntimeWarning(
                    f"A clip is skipped, as too many are open: {describe_limit(cameras)}. {_FEWER}"
                )
            )
        return False

    def finish(self, *group: Pending, step: int | None = None) -> None:
        """Deliver what has ended together, such as the clips of several cameras.

        Args:
            step: What ``step_fn`` gave when they ended, if that was some time ago.
        """
        files = [file for pending in group for file in pending.files]
        if not all(file in self._open for file in files):
            return  # A sink that is cut after an error may not know what it has finished.
        for pending in group:
            pending.step = self.numbering.count
        self.numbering.count += 1
        self._underway |= {pending: Future() for pending in group}
        self._note(partial(self._admit, group, self.dump, step))
        self._close(files)

    def discard(self, files: Sequence[Remote[Any]]) -> None:
        files = [file for file in files if file in self._open]
        self._note(partial(self._start, Discarded(partial(remove, files))))
        self._close(files)

    def discard_all_of(self, owner: object) -> None:
        self.discard([file for file, its_owner in self._open.items() if its_owner is owner])

    def look_at_step(self) -> None:
        """Ask ``step_fn`` about once a second, for the clips that a kill may end."""
        self.next_look = self.totals.frames + _FRAMES_BETWEEN_LOOKS
        if (now := time.monotonic()) > self._looked_at + 1:
            self._looked_at = now
            self._note(lambda: self._see_step(guard.call_user(self.numbering.peek)))

    def end_dump(self, dump: Dump) -> None:
        if dump.step is not None:
            self._note(partial(self._see_step, dump.step))
        self._note(partial(self._start_winners, dump))
        if dump.is_asked and self.numbering.follows_dumps:
            self._note(partial(self._end_period, dump))

    def warn(self, warning: Warning) -> None:
        self._warnings.append(warning)
        self.is_due = True

    def count_delivered(self, size: int) -> None:
        with self._lock:
            self.totals.clips += 1
            self.totals.bytes += size

    def report(self, error: Exception) -> None:
        """From any thread: note a fault, to warn of at the next step and raise from a flush."""
        if self._error is None:
            self._error = error
            if not self._raises_plainly:
                self.warn(_Failure(error))

    # For the recorder, inside `guard.protect` and outside its lock

    def pump(self) -> None:
        """On the user's thread: do all that needs no waiting."""
        self.is_due = False
        try:
            self.start_noted()
            self._serve_caller()
        except BaseException:
            self.is_due = True
            raise
        self._give_warnings()

    def start_noted(self) -> None:
        """The part of `pump` that any thread may do."""
        for job in _popped(self._noted):
            job()

    def start_all(self) -> None:
        """Like `start_noted`, and let go of what waits for a dump's step."""
        self.start_noted()
        self.numbering.release()

    def retry(self, everything: bool = False) -> list[Pending]:
        """Return all that had failed, also what is put off until a logger takes a clip again."""
        with self._lock:
            failed = self._retries.waiting
            if self._raises_plainly:
                self._error = None
            self._start_first(self._retries.take(self.accepted, everything))
        return failed

    def flush(self, waits: bool = True) -> None:
        """Deliver all that has ended, and raise if anything has failed since the last flush."""
        self.start_all()
        if waits:
            self._wait_for_all()
            with self._lock:
                self._start_first(self._retries.take_deferred(self.accepted))
            self.start_all()
            self._wait_for_all()
        if waits and self._complete is not None:
            guard.call_user(self._complete)
        for folder in self._folders if waits else ():
            guard.call_user(uploads.flush, folder)
        error, self._error = self._error, None
        self._give_warnings()
        if error is not None:
            raise error if self._raises_plainly else self._summary(error)

    def _wait_for_all(self) -> None:
        for pending in list(self._underway):
            while (turn := self._underway.get(pending)) is not None:
                wait([turn], timeout=0.1)
                self.start_all()
                self._serve_caller()
                check_progress()
                guard.allow_signals()

    def _see_step(self, step: int | None) -> None:
        if step is not None and step != self.numbering.seen_step:
            self.numbering.seen_step = step
            tell_step([file for file in list(self._open) if isinstance(file, RemoteClip)], step)

    def _start_first(self, pendings: Sequence[Pending]) -> None:
        self._noted.extendleft(partial(self._start, pending) for pending in reversed(pendings))

    def _note(self, job: Callable[[], None]) -> None:
        self._noted.append(job)
        self.is_due = True

    def _close(self, files: Sequence[Remote[Any]]) -> None:
        for file in files:
            file.close()
            del self._open[file]

    def _admit(self, group: Sequence[Pending], dump: Dump | None, step: int | None) -> None:
        numbering = self.numbering
        try:
            if step is not None:
                numbering.last_step = step
            elif dump is None or dump.step is None:
                numbering.read_step()
        except Exception as error:
            if guard.is_interrupt(error):
                raise
            self.report(error)
        finally:
            if numbering.last_step is not None:
                for pending in group:
                    pending.step = numbering.last_step
            if self._leaders is None:
                self._start_group(group, dump)
            else:
                self._compete(self._leaders, group)
        if numbering.step_fn is not None:
            self._see_step(numbering.last_step)

    def _compete(self, leaders: TopK[Sequence[Pending]], group: Sequence[Pending]) -> None:
        clip = group[0].clip
        assert clip is not None
        score = unranked(clip)
        try:
            score = guard.call_user(leaders.rule._score, clip)
        except Exception as error:
            if guard.is_interrupt(error):
                raise
            self.report(error)
        finally:
            self._enter(leaders, score, group)

    def _enter(
        self, leaders: TopK[Sequence[Pending]], score: Score, group: Sequence[Pending]
    ) -> None:
        try:
            with self._lock:
                losers = leaders.enter(score, group) or ()
                for pending in () if losers is group else group:
                    pending.set_aside()
            for pending in losers:
                self._start(Discarded(pending.dropped))
        finally:
            for pending in group:
                self._settle(pending)

    def _start_winners(self, dump: Dump) -> None:
        with self._lock:
            winners = [] if self._leaders is None else self._leaders.take_winners()
        self._start_group([pending for group in winners for pending in group], dump)

    def _start_group(self, group: Sequence[Pending], dump: Dump | None) -> None:
        if dump is not None:
            dump.pendings += group
            for pending in group:
                pending.suffix = dump.suffix
                pending.step = pending.step if dump.step is None else dump.step
        self._start_first(group)
        if self.numbering.follows_dumps:
            for pending in group:
                pending.follow_dump(self.numbering, dump is not None and dump.is_asked)
            if dump is None and self.numbering.is_crowded:
                self.warn(RuntimeWarning(_CROWDED))
                self.numbering.release()

    def _end_period(self, dump: Dump) -> None:
        period = self.numbering.end_period(dump.step)
        for pending in self.undelivered:
            pending.end_period(period)
        if dump.step is not None and period.has_listed:
            self._start(Corrections(period, dump.step))

    def _start(self, pending: Pending) -> None:
        self._underway.setdefault(pending, Future())
        self._advance(pending, pending.stages(self))

    def _advance(self, pending: Pending, stages: Iterator[Reply]) -> None:
        try:
            if (reply := next(stages, None)) is None:
                self._settle(pending)
            else:
                reply.add_done_callback(lambda _: self._resume(pending, stages))
        except BaseException as error:
            is_interrupt = guard.is_interrupt(error)
            if isinstance(error, Exception) and not is_interrupt:
                self.report(error)
            self._settle(pending, has_failed=True)
            if is_interrupt:
                raise

    def _resume(self, pending: Pending, stages: Iterator[Reply]) -> None:
        """On the thread that reads the encoder's replies, which must not block."""
        if not pending.needs_caller:
            self._thread.submit(self._advance, pending, stages)
            return
        with self._lock:
            self._for_caller.append((pending, stages))
            self.is_due = True
            self._give_turn(pending, Future())

    def _serve_caller(self) -> None:
        for pending, stages in _popped(self._for_caller):
            self._advance(pending, stages)

    def _settle(self, pending: Pending, has_failed: bool = False) -> None:
        with self._lock:
            if has_failed and pending not in self._retries.failed:
                self._retries.failed.append(pending)
            self._give_turn(pending, None)
        for folder in self._folders:  # The encoder process may have put an episode there.
            uploads.announce(folder)

    def _give_turn(self, pending: Pending, next_turn: Future[None] | None) -> None:
        if (turn := self._underway.get(pending)) is None:
            return
        if next_turn is None:
            del self._underway[pending]
        else:
            self._underway[pending] = next_turn
        turn.set_result(None)

    def _give_warnings(self) -> None:
        for warning in _popped(self._warnings):
            if not isinstance(warning, _Failure):
                guard.call_user(warnings.warn, warning)
            elif (error := self._error) is not None and error in warning.args:
                message = (
                    f"Recording failed: {_explain(error)}. The run goes on; "
                    "the next dump(), flush() or close() tries again and raises."
                )
                guard.call_user(warnings.warn, RuntimeWarning(message))

    def _summary(self, error: Exception) -> RuntimeError:
        for file in (file for pending in self._retries.waiting for file in pending.files):
            file.is_loss_told = file.has_lost_frames
        outlook = "All that could be kept has been delivered since."
        if kept := len(self._retries.waiting):
            outlook = (
                f"{kept} undelivered clip(s) are kept; call dump() or flush() once that is mended."
            )
        summary = RuntimeError(f"Recording failed: {_explain(error)}. {outlook}")
        summary.__cause__ = error
        return summary


class _Failure(Warning):
    """Stands for an error among the warnings, unless a flush has raised it by then."""


def _popped(queue: deque[Any]) -> Iterator[Any]:
    """Empties a queue that other threads may be emptying too."""
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return


def _explain(error: Exception) -> str:
    message = str(error).rstrip(".")
    return message if isinstance(error, EncoderError) else f"{type(error).__name__}: {message}"
