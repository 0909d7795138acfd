"""A clip while it is open, and on its way to a logger."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from torchrl_video.core import guard
from torchrl_video.core.delivery import Delivery, Pending, remove
from torchrl_video.core.keep import Predicate
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Shape, as_made
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import RAW, TensorShape
from torchrl_video.runs.clip import Clip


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

    def set_aside(self) -> None:
        self.files[0].seal(self._named())

    def stages(self, delivery: Delivery) -> Iterator[Reply]:
        file, send, clip = self.files[0], self._destination.send, self._named()
        is_direct = send is None and self._predicate is None
        is_safe = is_direct or (self._predicate is None and self._destination.any_thread)
        self.needs_caller = not is_safe
        yield (reply := file.publish(clip) if is_direct else file.seal(clip))
        made, self.needs_caller = reply.result(), False
        if not made["num_frames"]:
            delivery.report(EncoderError(f"no frame of a {clip.tag!r} clip reached the disk"))
            return
        if made["lost"] and not file.is_loss_told:
            delivery.report(EncoderError(f"a {clip.tag!r} clip has lost {made['lost']} frames"))
        clip = as_made(clip, made)
        if file.job.encoding.format == RAW:
            clip = replace(clip, _bare=TensorShape("uint8", file.job.size))
        # A predicate that raises is asked only once: the retry keeps the clip.
        predicate, self._predicate = self._predicate, None
        if predicate is not None and not guard.call_user(predicate, clip):
            yield from remove(self.files)
        elif predicate is not None and send is None:
            yield from self.stages(delivery)
        else:
            if send is not None:
                clip = guard.call_user(send, clip) or replace(clip, path=None, _bare=None)
            self.results = [clip]
            delivery.count_delivered(made["bytes"])
            if send is not None:
                yield from remove(self.files)

    def _named(self) -> Clip:
        tag = self.clip.tag if self.suffix is None else f"{self.clip.tag}_{self.suffix}"
        return replace(self.clip, tag=tag, step=self.step)
