"""A clip while it is open, and on its way to a logger."""

import math
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_video.delivery.keep import Ranking
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Outcome, Pending, remove
from torchrl_video.delivery.period import Period
from torchrl_video.encoder.client import RemoteClip, tell_step
from torchrl_video.encoder.job import Shape, as_made
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.sending import send_clip
from torchrl_video.media.encoding import RAW, TensorShape
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.clip import Caption, Clip
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.folder import correct_step
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.system import guard

_MOST_STRIKES = 7
_DONE: Reply = Future()
_DONE.set_result({})


@dataclass(eq=False, slots=True)
class OpenClip:
    """The files, one for each camera, that are being recorded together.

    Attributes:
        returns: The episode's return before the clip, and then at each frame.
        numbers: Those of each frame, for its curves.
    """

    files: list[RemoteClip]
    shapes: list[Shape]
    returns: list[float] = field(default_factory=list)
    numbers: list[Numbers] = field(default_factory=list)
    num_frames: int = 0

    def rewards(self, total: float | None) -> Curve:
        """The reward at each frame.

        Args:
            total: The final return, if the last frame gets the rewards of the steps after it.
        """
        returns = self.returns if total is None else [*self.returns[:-1], total]
        with np.errstate(invalid="ignore", over="ignore"):
            return Curve(np.diff(returns).astype("<f4").tobytes())


class PendingClip(Pending):
    clip: Clip

    def __init__(self, file: RemoteClip, clip: Clip, options: VideoOptions) -> None:
        super().__init__([file], clip)
        self._file = file
        self._destination = destination = options.destination
        keep = options.timing.keep
        self._predicate = None if isinstance(keep, Ranking) else keep
        self._caption = options.caption if callable(options.caption) else None
        self._captioned_at: tuple[str, int] | None = None
        self._period: Period | None = None
        self._numbering: Numbering | None = None
        self._may_go: Reply | None = None
        self._copies = list(destination.copies)
        self._arrived: Clip | None = None

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        self._period = None if is_named else numbering.period
        if self._destination.run is None or self._copies:
            job = self._file.job
            size = 3 * math.prod(job.size) * self.clip.num_frames * (job.encoding.format == RAW)
            self._may_go, self._numbering = numbering.hold(self, size), numbering
        if self._destination.run is not None and not is_named:
            # Its file may be renamed, so that cannot tell it from others.
            self.clip = replace(self.clip, _original=secrets.token_hex(8))

    def end_period(self, period: Period) -> None:
        if period is self._period and period.step is not None and self._may_go is not None:
            tell_step([self._file], period.step)  # In case of a kill while it waits for a logger.

    def set_aside(self) -> None:
        self._file.seal(self._named())

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        refused_at, self.refused_at = self.refused_at, None
        try:
            if self._arrived is None:
                yield from self._deliver(outcome)
            if self._arrived is not None:
                yield from self._send_copies(self._arrived, outcome)
                outcome.accepted += 1
        except Exception as error:
            if self.refused_at is None or guard.is_interrupt(error):
                raise
            # If others have got through meanwhile, the fault is likely this clip's own.
            self.strikes += 1 if refused_at in (None, outcome.accepted) else 3
            if self.strikes < _MOST_STRIKES or self._destination.home is None:
                raise
            yield from self._give_up(error, outcome)
        if self._arrived is not None and self._destination.send is not None:
            yield from remove(self.files)

    def _give_up(self, error: Exception, outcome: Outcome) -> Iterator[Reply]:
        if self._arrived is not None and self._destination.run is not None:
            path = self.results[0].path
        else:
            yield (reply := self._file.rescue(self._named()))
            path = reply.result().get("path")
        outcome.warn(
            RuntimeWarning(
                f"A logger keeps refusing a clip ({type(error).__name__}: {error}), so it is not "
                f"tried again. It is in {path}, and publish_clips can send it."
            )
        )

    def _hand_over(
        self, outcome: Outcome, destination: Destination, send: Callable[[], Clip | None]
    ) -> Clip | None:
        is_home = destination.folder is not None and destination.folder == self._file.job.home
        try:
            return self._file.take_home(send) if is_home else guard.call_user(send)
        except Exception:
            self.refused_at = outcome.accepted
            raise

    def _deliver(self, outcome: Outcome) -> Iterator[Reply]:
        file, send, clip = self._file, self._destination.send, self._captioned(outcome)
        is_direct = send is None and self._predicate is None
        is_safe = is_direct or (self._predicate is None and self._destination.any_thread)
        self.needs_caller = not is_safe
        yield (reply := file.publish(clip) if is_direct else file.seal(clip))
        made, self.needs_caller = reply.result(), False
        if not made["num_frames"]:
            outcome.report(EncoderError(f"no frame of a {clip.tag!r} clip reached the disk"))
            return
        if made["lost"] and not file.is_loss_told:
            outcome.report(EncoderError(f"a {clip.tag!r} clip has lost {made['lost']} frames"))
        clip = as_made(clip, made)
        if file.job.encoding.format == RAW:
            clip = replace(clip, _bare=TensorShape("uint8", file.job.size))
        # A predicate that raises is asked only once: the retry keeps the clip.
        predicate, self._predicate = self._predicate, None
        if predicate is not None and not guard.call_user(predicate, clip):
            if self._numbering is not None:
                self._numbering.forget(self)
            yield from remove(self.files)
        elif predicate is not None and send is None:
            yield from self._deliver(outcome)
        elif send is None:
            self._arrive(clip, made["bytes"], outcome)
            self._arrived = self.results[0]
        else:
            if self._may_go is not None:  # Also if it is done, so that no clip overtakes another.
                yield from self._wait_for(self._destination)
            final = self._captioned(outcome)
            clip = replace(clip, step=final.step, caption=final.caption)
            sent = self._hand_over(outcome, self._destination, partial(send, clip))
            self._arrive(sent or replace(clip, path=None, _bare=None), made["bytes"], outcome)
            self._arrived = clip

    def _send_copies(self, clip: Clip, outcome: Outcome) -> Iterator[Reply]:
        """One that fails holds up no other, and is the only one to be tried again."""
        errors = []
        for destination in list(self._copies):
            yield from self._wait_for(destination)
            moved = {} if self._period is None else self._period.moved
            assert clip.path is not None
            final = self._captioned(outcome)
            copy = replace(
                clip,
                path=moved.get(clip.path, clip.path),
                tag=destination.name(clip.tag.removeprefix(self._destination.prefix)),
                step=final.step,
                caption=final.caption,
            )
            try:
                self._hand_over(outcome, destination, partial(send_clip, destination, copy))
                self._copies.remove(destination)
            except Exception as error:
                if guard.is_interrupt(error):
                    raise
                errors.append(error)
        if errors:
            raise errors[0]

    def _wait_for(self, destination: Destination) -> Iterator[Reply]:
        """Go on once the step is known, on a thread that the logger allows."""
        self.needs_caller = not (destination.any_thread or destination.send is None)
        yield self._may_go or _DONE
        self.needs_caller = False

    def _arrive(self, clip: Clip, size: int, outcome: Outcome) -> None:
        self.results = [clip]
        outcome.count_delivered(size)
        period, run = self._period, self._destination.run
        if period is None or run is None or clip.path is None:
            return
        correct = partial(_correct, run, self._caption, outcome)
        # Only a function for its caption would look at its curves.
        listed = clip._without_curves() if self._caption is None else clip
        if not period.add(run, listed, correct) and period.step is not None:  # The dump was first.
            try:
                self.results = [replace(clip, **correct(clip, period.step))]
            except OSError as error:  # A retry would deliver the clip once more.
                outcome.report(error)

    def _captioned(self, outcome: Outcome) -> Clip:
        """A function is asked again only if the clip has got another step since."""
        named = self._named()
        if self._caption is not None and self._captioned_at != (named.tag, named.step):
            self._captioned_at = named.tag, named.step
            caption = _caption_at(self._caption, named, outcome, named.step)
            self.clip = replace(self.clip, caption=caption)
        return self._named()

    def _named(self) -> Clip:
        tag = self.clip.tag if self.suffix is None else f"{self.clip.tag}_{self.suffix}"
        step = None if self._period is None else self._period.step
        return replace(self.clip, tag=tag, step=self.step if step is None else step)


def _correct(
    run: Path, caption: Caption, outcome: Outcome, clip: Clip, step: int
) -> dict[str, Any]:
    caption_at = None if caption is None else partial(_caption_at, caption, clip, outcome)
    return correct_step(run, clip, step, caption_at)


def _caption_at(caption: Caption, clip: Clip, outcome: Outcome, step: int) -> str | None:
    """A function that fails costs the clip only its caption."""
    try:
        clip = replace(clip, step=step, caption=None)
        return guard.call_user(clip._captioned, caption).caption
    except Exception as error:
        if guard.is_interrupt(error):
            raise
        failure = ValueError(f"The function given as caption raised {error!r}")
        failure.__cause__ = error
        outcome.report(failure)
        return None
