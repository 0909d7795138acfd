"""A clip while it is open, and on its way to a logger."""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from torchrl_video.core import guard
from torchrl_video.core.keep import Predicate
from torchrl_video.core.numbering import Numbering, Period
from torchrl_video.core.pending import Outcome, Pending, remove
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Shape, as_made
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import RAW, TensorShape
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import Listed, correct_step


@dataclass(eq=False, slots=True)
class OpenClip:
    """The files, one for each camera, that are being recorded together.

    Attributes:
        returns: The episode's return before the clip, and then at each frame.
    """

    files: list[RemoteClip]
    shapes: list[Shape]
    returns: list[float] = field(default_factory=list)
    num_frames: int = 0

    def rewards(self, total: float | None) -> bytes:
        """The reward at each frame, as float32.

        Args:
            total: The final return, if the last frame gets the rewards of the steps after it.
        """
        returns = self.returns if total is None else [*self.returns[:-1], total]
        with np.errstate(invalid="ignore", over="ignore"):
            return np.diff(returns).astype("<f4").tobytes()


class PendingClip(Pending):
    clip: Clip

    def __init__(
        self, file: RemoteClip, clip: Clip, destination: Destination, predicate: Predicate | None
    ) -> None:
        super().__init__([file], clip)
        self._destination = destination
        self._predicate = predicate
        self._period: Period | None = None
        self._numbering: Numbering | None = None
        self._may_go: Reply | None = None

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        self._period = None if is_named else numbering.period
        if self._destination.run is None:
            job = self.files[0].job
            size = 3 * math.prod(job.size) * self.clip.num_frames * (job.encoding.format == RAW)
            self._may_go, self._numbering = numbering.hold(self, size), numbering
        elif not is_named:  # Its file may be renamed, so that cannot tell it from others.
            self.clip = replace(self.clip, _original=secrets.token_hex(8))

    def set_aside(self) -> None:
        self.files[0].seal(self._named())

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        file, send, clip = self.files[0], self._destination.send, self._named()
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
            yield from self.stages(outcome)
        elif send is None:
            self._arrive(clip, made["bytes"], outcome)
        else:
            if self._may_go is not None:  # Also if it is done, so that no clip overtakes another.
                self.needs_caller = not self._destination.any_thread
                yield self._may_go
                self.needs_caller = False
            clip = replace(clip, step=self._named().step)
            sent = guard.call_user(send, clip) or replace(clip, path=None, _bare=None)
            self._arrive(sent, made["bytes"], outcome)
            yield from remove(self.files)

    def _arrive(self, clip: Clip, size: int, outcome: Outcome) -> None:
        self.results = [clip]
        outcome.count_delivered(size)
        period, run = self._period, self._destination.run
        if period is None or run is None or clip.path is None:
            return
        listed = Listed(run, clip.path, clip.tag, clip.step, clip._identity(run))
        if not period.add(listed) and period.step is not None:  # The dump has overtaken it.
            try:
                path = correct_step(listed, period.step)
                self.results = [replace(clip, path=path, step=period.step)]
            except OSError as error:  # A retry would deliver the clip once more.
                outcome.report(error)

    def _named(self) -> Clip:
        tag = self.clip.tag if self.suffix is None else f"{self.clip.tag}_{self.suffix}"
        step = None if self._period is None else self._period.step
        return replace(self.clip, tag=tag, step=self.step if step is None else step)
