"""Carries ended clips to their logger, and keeps those that do not get there."""

import shutil
import threading
import warnings
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

from torchrl_video.encoder.client import RemoteClip, check_progress
from torchrl_video.encoder.job import as_made
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import RAW, TensorShape
from torchrl_video.recorders.courier import courier
from torchrl_video.recorders.interrupts import allow_interrupt
from torchrl_video.recorders.keep import Predicate
from torchrl_video.runs.clip import Clip


@dataclass(eq=False)
class Parcel:
    """An ended clip on its way. ``delivered`` is set once it has arrived."""

    remote: RemoteClip
    clip: Clip
    predicate: Predicate | None = None
    delivered: Clip | None = None
    loss_is_told: bool = False


class Dispatch:
    """The encoder's replies arrive on a thread that must not block, so the rest of a delivery
    happens on the courier's thread or, if the logger needs that, in `pump` on the user's.

    Attributes:
        due: `pump` has something to do.
    """

    def __init__(self, destination: Destination) -> None:
        self.due = False
        self.clips = 0
        self.bytes = 0
        self._destination = destination
        self._changed = threading.Condition()
        self._underway: set[object] = set()
        self._ready: deque[tuple[Parcel, Reply]] = deque()
        self._failed: list[Parcel] = []
        self._error: Exception | None = None
        self._warned = False

    @property
    def idle(self) -> bool:
        return not (self._underway or self._failed)

    def submit(self, parcel: Parcel) -> None:
        self._underway.add(parcel)
        try:
            direct = self._destination.send is None and parcel.predicate is None
            reply = (parcel.remote.publish if direct else parcel.remote.seal)(parcel.clip)
        except BaseException:  # A second Ctrl-C, while the ring is full.
            self._settle(parcel, failed=True)
            raise
        reply.add_done_callback(partial(self._on_reply, parcel, direct))

    def discard(self, remote: RemoteClip) -> None:
        reply = remote.discard()
        self._underway.add(reply)
        reply.add_done_callback(partial(self._on_discarded, remote))

    def report(self, error: Exception) -> None:
        """Note a fault, to warn of at the next step and raise from the next dump."""
        if self._error is None:
            self._error, self.due = error, True

    def pump(self) -> None:
        """On the user's thread, between dumps."""
        self.due = False
        self._deliver_ready()
        if self._error is not None and not self._warned:
            self._warned = True
            warnings.warn(
                f"Recording failed: {_explain(self._error)}. The run goes on; "
                "the next dump(), flush() or close() tries again and raises.",
                RuntimeWarning,
                stacklevel=2,
            )

    def retry(self) -> list[Parcel]:
        with self._changed:
            parcels, self._failed = self._failed, []
        for parcel in parcels:
            self.submit(parcel)
        return parcels

    def wait(self) -> None:
        """Return once every clip has been delivered or has failed."""
        while self._underway:
            self._deliver_ready()
            with self._changed:
                self._changed.wait_for(lambda: self._ready or not self._underway, timeout=0.1)
            check_progress()
            allow_interrupt()
        if self._destination.flush is not None:
            self._destination.flush()

    def raise_error(self) -> None:
        error, self._error, self._warned = self._error, None, False
        if error is None:
            return
        for parcel in self._failed:
            parcel.loss_is_told = parcel.loss_is_told or parcel.remote.has_lost_frames
        kept = len(self._failed)
        outlook = (
            f"{kept} undelivered clip(s) are kept; call dump() or flush() once that is mended."
            if kept
            else "All that could be kept has been delivered since."
        )
        raise RuntimeError(f"Recording failed: {_explain(error)}. {outlook}") from error

    def _deliver_ready(self) -> None:
        while self._ready:
            self._deliver(*self._ready.popleft())

    def _on_reply(self, parcel: Parcel, direct: bool, reply: Reply) -> None:
        if direct or reply.exception() is not None:
            self._deliver(parcel, reply)
        elif self._destination.any_thread and parcel.predicate is None:
            courier.submit(partial(self._deliver, parcel, reply))
        else:
            with self._changed:
                self._ready.append((parcel, reply))
                self.due = True
                self._changed.notify_all()

    def _deliver(self, parcel: Parcel, reply: Reply) -> None:
        try:
            finished = self._hand_over(parcel, reply)
        except BaseException as error:
            if isinstance(error, Exception):
                self.report(error)
            self._settle(parcel, failed=True)
            if not isinstance(error, Exception):
                raise
        else:
            if finished:
                self._settle(parcel)

    def _hand_over(self, parcel: Parcel, reply: Reply) -> bool:
        """Return whether the parcel's way ends here."""
        made, job, send = reply.result(), parcel.remote.job, self._destination.send
        if not made["num_frames"]:
            self.report(EncoderError(f"no frame of a {parcel.clip.tag!r} clip reached the disk"))
            return True
        if made["lost"] and not parcel.loss_is_told:
            self.report(EncoderError(f"a {parcel.clip.tag!r} clip has lost {made['lost']} frames"))
        clip = as_made(parcel.clip, made)
        if job.encoding.format == RAW:
            clip = replace(clip, _bare=TensorShape("uint8", job.size))
        # A predicate that raises is asked only once: the retry keeps the clip.
        predicate, parcel.predicate = parcel.predicate, None
        if predicate is not None:
            if not predicate(clip):
                self.discard(parcel.remote)
                return True
            if send is None:
                self.submit(parcel)
                return False
        if send is not None:
            clip = send(clip) or replace(clip, path=None, _bare=None)
            self.discard(parcel.remote)
        parcel.delivered = clip
        with self._changed:
            self.clips += 1
            self.bytes += made["bytes"]
        return True

    def _on_discarded(self, remote: RemoteClip, reply: Reply) -> None:
        if reply.exception() is not None:
            shutil.rmtree(remote.job.folder, ignore_errors=True)
        self._settle(reply)

    def _settle(self, item: object, failed: bool = False) -> None:
        with self._changed:
            if failed and isinstance(item, Parcel):
                self._failed.append(item)
            self._underway.discard(item)
            self._changed.notify_all()


def _explain(error: Exception) -> str:
    message = str(error).rstrip(".")
    return message if isinstance(error, EncoderError) else f"{type(error).__name__}: {message}"
