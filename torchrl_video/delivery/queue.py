"""Runs the tasks of parcels in order, each on the thread that it needs, and retries them."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from torchrl_video import system
from torchrl_video._progress import drawing_bar
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.parcel import Corrections, Parcel, Thread
from torchrl_video.stores import uploads
from torchrl_video.system import busy

_FEW = 4
_LOOK_SECONDS, _IDLE_LOOKS = 0.05, 20


class ParcelQueue:
    """A parcel passes from one thread to another by one assignment, which no interrupt can split.

    Attributes:
        parcels: All that have not arrived, oldest first.
        needs_caller: `serve` may have something to do.
    """

    def __init__(self, log: Log, folders: Sequence[Path]) -> None:
        self.parcels: dict[Parcel, None] = {}
        self.needs_caller = False
        self._log, self._folders = log, folders
        self._released = 0
        self._put_off: list[Parcel] = []
        self._thread = system.Pool("delivery", 1)
        self._is_working = False
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._serving = threading.Lock()
        self._progress: SimpleQueue[None] = SimpleQueue()

    @property
    def failed(self) -> list[Parcel]:
        return [parcel for parcel in list(self.parcels) if parcel.has_failed]

    def add(self, parcel: Parcel) -> None:
        if parcel.task is not None:
            self.parcels[parcel], self.needs_caller = None, True

    def release(self, number: int) -> None:
        """The parcels that waited for this release, or an earlier one, may go."""
        self._released = max(self._released, number)
        self.needs_caller = True
        self._wake()

    def serve(self, is_user: bool = True) -> None:
        """Run the tasks of the calling thread, unless another is doing that."""
        if self._serving.locked():
            return
        with self._serving:
            while ready := self._ready_for_caller(is_user):
                for parcel in ready:
                    busy.run_queued()
                    self._run(parcel)
                self._wake(at_once=False)
        self._wake(at_once=False)

    def wait(self, parcels: list[Parcel], hurries: bool) -> None:
        """Until each has arrived or failed. A long wait for drawing gets a progress bar."""
        with ExitStack() as stack:
            waiting, bar = parcels, None
            while True:
                self.serve()
                if not (waiting := [p for p in waiting if p.task is not None and not p.has_failed]):
                    return
                for parcel in waiting if hurries else ():
                    parcel.hurry()
                done, total = map(sum, zip(*(parcel.work for parcel in parcels), strict=True))
                if total:
                    bar = bar or stack.enter_context(drawing_bar(total, done))
                    bar.update(done - bar.n)
                self._wake()
                with suppress(Empty):
                    self._progress.get(timeout=0.1)
                busy.run_queued()

    def retry(self, everything: bool) -> None:
        """While a logger refuses many clips, one of them finds out whether it is back."""
        failed = self.failed
        refused = [parcel for parcel in failed if parcel.refused_at == self._log.accepted]
        is_outage = len(refused) > _FEW and not everything
        self._put_off = sorted(refused, key=lambda parcel: parcel.refusals)[1:] * is_outage
        for parcel in set(failed).difference(self._put_off):
            parcel.has_failed = False
        self.needs_caller = True

    def retry_put_off(self) -> None:
        """If the logger is back."""
        for parcel in self._put_off:
            parcel.has_failed &= parcel.refused_at == self._log.accepted
        self._put_off = []

    def _wake(self, at_once: bool = True) -> None:
        """A step only sees that the thread runs, since waking it costs more than a frame."""
        if not self._is_working and self._ready(Thread.DELIVERY):
            self._thread.submit(self._work)
        elif at_once and self._alarm.empty():
            self._alarm.put(None)

    def _work(self) -> None:
        self._is_working, idle_looks = True, 0
        while idle_looks < _IDLE_LOOKS:
            idle_looks = 0 if self._run_ready() else idle_looks + 1
            with suppress(Empty):
                self._alarm.get(timeout=_LOOK_SECONDS)
        self._is_working = False
        self._run_ready()

    def _run_ready(self) -> bool:
        has_run = False
        while ready := self._ready(Thread.DELIVERY):
            for parcel in ready:
                self._run(parcel)
                goes_back = parcel.task is not None and parcel.task.thread is not Thread.DELIVERY
                if goes_back or type(parcel) is Corrections:
                    self.needs_caller = True
                if self._progress.empty():
                    self._progress.put(None)
            has_run = True
        return has_run

    def _ready_for_caller(self, is_user: bool) -> list[Parcel]:
        self.needs_caller = False
        ready = self._ready(Thread.CALLER) or self._ready(Thread.USER)
        if ready:
            self.needs_caller = True
        return [p for p in ready if is_user or p.task is None or p.task.thread is Thread.CALLER]

    def _ready(self, thread: Thread) -> list[Parcel]:
        parcels = [parcel for parcel in list(self.parcels) if not parcel.has_failed]
        # Corrections rename the files that the released parcels would send.
        released = 0 if Corrections in map(type, parcels) else self._released
        return [
            parcel
            for parcel in parcels
            if (task := parcel.task) is not None
            and task.thread is thread
            and (parcel.release <= released or not task.needs_step)
        ]

    def _run(self, parcel: Parcel) -> None:
        task = parcel.task
        assert task is not None
        try:
            following = task.run()
            for folder in self._folders if following is None else ():
                uploads.announce(folder)  # The encoder process may have put an episode there.
        except BaseException as error:
            if task.thread is not Thread.DELIVERY and busy.is_interrupt(error):
                # A logger may hang again, so it waits for a dump. The rest goes on in a step.
                parcel.has_failed = task.thread is Thread.USER
                raise
            self._log.report(error if isinstance(error, Exception) else RuntimeError(repr(error)))
            parcel.has_failed = True
        else:
            parcel.task = following
            if following is None:
                self.parcels.pop(parcel, None)
