"""A finished clip on its way to a run folder or to loggers."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from torchrl_video._records import changed
from torchrl_video.delivery.keep import Verdict
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Parcel, Task, Thread
from torchrl_video.delivery.period import Period
from torchrl_video.encoder.client import RemoteClip, tell_step
from torchrl_video.encoder.job import as_made
from torchrl_video.encoder.reply import EncoderError, Reply
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.sending import send_clip
from torchrl_video.media.encoding import RAW, TensorShape
from torchrl_video.runs.clip import Caption, Clip
from torchrl_video.runs.folder import correct_step
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.system.busy import is_interrupt

_MOST_REFUSALS = 7
_MOST_OVERTAKINGS = 2  # If other clips get through between refusals, the fault is this one's own.


class ClipParcel(Parcel):
    """The encoder makes the file, ``keep`` judges it, and each logger gets it in turn."""

    clip: Clip

    def __init__(
        self, log: Log, file: RemoteClip, clip: Clip, options: VideoOptions, is_chosen: bool = False
    ) -> None:
        super().__init__(log, [file], clip)
        self._file, self._destination = file, options.destination
        self._verdict = Verdict(None if is_chosen else options.timing.keep)
        self._caption = options.caption if callable(options.caption) else None
        self._captioned_at: tuple[str, int] | None = None
        self._period: Period | None = None
        self._numbering: Numbering | None = None
        self._made, self._size = clip, 0  # As its file is.
        self._copies = list(options.destination.copies)
        self._refused: list[tuple[Destination, Exception]] = []
        self._overtakings = 0
        self._sent: list[Clip | None] = []  # What the first logger has returned, once it has.

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        job, self._numbering = self._file.job, numbering
        size = 3 * math.prod(job.size) * self.clip.num_frames * (job.encoding.format == RAW)
        self.release, period = await_dump(self, self._destination, numbering, is_named, size)
        self.join_period(period)

    def join_period(self, period: Period | None) -> None:
        """Its dump may rename the file, which then cannot tell the clip from others."""
        self._period = period
        if period is not None and self._destination.run is not None:
            self.clip = changed(self.clip, _original=self.clip.id)

    def end_period(self, period: Period) -> None:
        if period is self._period and period.step is not None and self.release:
            tell_step([self._file], period.step)  # In case of a kill while it waits for a logger.

    def set_aside(self) -> None:
        self._file.end("seal", self._named(), Reply())

    def start(self) -> Task:
        is_direct = self._destination.send is None and self._verdict.predicate is None
        clip = self._captioned()
        end = partial(self._file.end, "publish" if is_direct else "seal", clip)
        return self.ask(end, partial(self._take_file, clip))

    def _take_file(self, clip: Clip, made: dict[str, Any]) -> Task | None:
        if not made["num_frames"]:
            if clip.num_frames:
                self.log.report(EncoderError(f"no frame of a {clip.tag!r} clip reached the disk"))
            return None
        if made["lost"] and not self._file.is_loss_told:
            self.log.report(EncoderError(f"a {clip.tag!r} clip has lost {made['lost']} frames"))
        self._made, self._size = as_made(clip, made), made["bytes"]
        if self._file.job.encoding.format == RAW:
            self._made = changed(self._made, _bare=TensorShape("uint8", self._file.job.size))
        if self._verdict.predicate is not None:
            return Task(self._judge, Thread.CALLER)
        if self._destination.send is None:
            self._arrive(self._made)
            self._made = self.results[0]
        return self._next_logger()

    def _judge(self) -> Task | None:
        if self._verdict.wants(self._made):
            return self.start() if self._destination.send is None else self._next_logger()
        if self._numbering is not None:
            self._numbering.forget(self)
        return self.drop()

    def _next_logger(self) -> Task | None:
        if self.results and not self._copies:
            self.log.accepted += 1
            return self._clean_up()
        destination = self._copies[0] if self.results else self._destination
        return Task(self._send, _thread_for(destination), needs_step=True)

    def _send(self) -> Task | None:
        """A copy that fails holds up no other, and is the only one to be tried again."""
        if self.results and not self._copies:  # An interrupt has struck after the last one.
            return self._after_logger()
        destination = self._copies[0] if self.results else self._destination
        if self.task is not None and self.task.thread is not _thread_for(destination):
            return self._next_logger()  # This is a retry, which begins with another logger.
        is_first_refused = self.refusals and not self.results and not self._sent
        if is_first_refused and (path := self._made.path) is not None and not path.exists():
            return self._give_up_missing()
        try:
            self._send_copy(destination) if self.results else self._send_original()
        except Exception as error:
            if is_interrupt(error):
                raise
            self._refused.append((destination, error))
        self._copies = [other for other in self._copies if other is not destination]
        return self._after_logger()

    def _after_logger(self) -> Task | None:
        if not self._refused or (self.results and self._copies):
            return self._next_logger()
        refused, self._refused = self._refused, []
        if self.results:
            self._copies = [destination for destination, _ in refused]
        self.refusals += 1
        self._overtakings += self.refused_at not in (None, self.log.accepted)
        self.refused_at, error = self.log.accepted, refused[0][1]
        is_hopeless = self.refusals >= _MOST_REFUSALS or self._overtakings >= _MOST_OVERTAKINGS
        if not is_hopeless or self._destination.home is None:
            raise error
        if self.results and self._destination.run is not None:
            return self._give_up(error, {"path": self.results[0].path})
        rescue = partial(self._file.end, "rescue", self._named())
        return self.ask(rescue, partial(self._give_up, error))

    def _send_original(self) -> None:
        final, send = self._captioned(), self._destination.send
        assert send is not None
        clip = self._made = changed(self._made, step=final.step, caption=final.caption)
        self._sent = self._sent or [self._hand_over(self._destination, partial(send, clip))]
        self._arrive(self._sent[0] or changed(clip, path=None, _bare=None))

    def _send_copy(self, destination: Destination) -> None:
        clip, final = self._made, self._captioned()
        assert clip.path is not None
        copy = changed(
            clip,
            path=clip.path
            if self._period is None
            else self._period.moved.get(clip.path, clip.path),
            tag=destination.name(clip.tag.removeprefix(self._destination.prefix)),
            step=final.step,
            caption=final.caption,
        )
        self._hand_over(destination, partial(send_clip, destination, copy))

    def _hand_over(self, destination: Destination, send: "partial[Clip | None]") -> Clip | None:
        is_home = destination.folder is not None and destination.folder == self._file.job.home
        return self._file.take_home(send) if is_home else send()

    def _give_up(self, error: Exception, saved: dict[str, Any]) -> Task | None:
        self.log.warn(
            RuntimeWarning(
                f"A logger keeps refusing a clip ({type(error).__name__}: {error}), so it is not "
                f"tried again. It is in {saved.get('path')}, and publish_clips can send it."
            )
        )
        return self._clean_up()

    def _give_up_missing(self) -> Task | None:
        message = f"the file of a {self.clip.tag!r} clip went away while it waited for its logger"
        if (home := self._file.job.home) is not None:
            message += f". An encoder that is stopped leaves such clips in {home}"
        self.log.report(EncoderError(message))
        return self.drop()

    def _clean_up(self) -> Task | None:
        return self.drop() if self.results and self._destination.send is not None else None

    def _arrive(self, clip: Clip) -> None:
        self.results = [clip]
        self.log.totals.clips += 1
        self.log.totals.bytes += self._size
        period, run = self._period, self._destination.run
        if period is None or run is None or clip.path is None:
            return
        correct = partial(_correct, run, self._caption, self.log)
        # Only a function for its caption would look at its curves.
        listed = clip._without_curves() if self._caption is None else clip
        if not period.add(run, listed, correct) and period.step is not None:  # The dump was first.
            try:
                self.results = [changed(clip, **correct(clip, period.step))]
            except OSError as error:  # A retry would deliver the clip once more.
                self.log.report(error)

    def _captioned(self) -> Clip:
        """A function is asked again only if the clip has got another step since."""
        named = self._named()
        if self._caption is None or self._captioned_at == (named.tag, named.step):
            return named
        caption = _caption_at(self._caption, named, self.log, named.step)
        self.clip, self._captioned_at = changed(self.clip, caption=caption), (named.tag, named.step)
        return changed(named, caption=caption)

    def _named(self) -> Clip:
        tag = self.clip.tag if self.suffix is None else f"{self.clip.tag}_{self.suffix}"
        step = None if self._period is None else self._period.step
        return changed(self.clip, tag=tag, step=self.step if step is None else step)


def await_dump(
    parcel: Parcel, destination: Destination, numbering: Numbering, is_named: bool, size: int
) -> tuple[int, Period | None]:
    """The release that a clip must wait for, if any, and the period whose step it is to get."""
    is_final = destination.run is None  # A tracker's step cannot be corrected.
    release = numbering.hold(parcel, size) if is_final or destination.copies else 0
    return release, None if is_named or (is_final and not release) else numbering.period


def _thread_for(destination: Destination) -> Thread:
    return Thread.DELIVERY if destination.any_thread or destination.send is None else Thread.USER


def _correct(run: Path, caption: Caption, log: Log, clip: Clip, step: int) -> dict[str, Any]:
    caption_at = None if caption is None else partial(_caption_at, caption, clip, log)
    return correct_step(run, clip, step, caption_at)


def _caption_at(caption: Caption, clip: Clip, log: Log, step: int) -> str | None:
    """A function that fails costs the clip only its caption."""
    try:
        return changed(clip, step=step, caption=None)._captioned(caption).caption
    except Exception as error:
        if is_interrupt(error):
            raise
        failure = ValueError(f"The function given as caption raised {error!r}")
        failure.__cause__ = error
        log.report(failure)
        return None
