"""The host's side of a video sink: frames go to the encoder, and finished clips to delivery."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torchrl_video.arrays.host import Array
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.encoder.client import send_frames
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.numbers import EPISODE
from torchrl_video.sinks.video.clips import OpenClip
from torchrl_video.sinks.video.lone_episode import LoneEpisode
from torchrl_video.sinks.video.numbers import NumbersReader
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.parcel import ClipParcel
from torchrl_video.sinks.video.schedule import Span


class VideoOutput:
    """Each call takes effect once all before it have left their device.

    Attributes:
        numbers: For an overlay or curves.
        lone: For one env whose clips run from dump to dump.
        followers: Those two, which must be told of every event.
    """

    def __init__(
        self,
        options: VideoOptions,
        buffer: DeviceBuffer,
        delivery: Delivery,
        numbers: NumbersReader | None = None,
        lone: LoneEpisode | None = None,
    ) -> None:
        self._options, self._buffer, self._delivery = options, buffer, delivery
        self.numbers, self.lone = numbers, lone
        self.followers = [follower for follower in (numbers, lone) if follower is not None]

    def send(
        self,
        clips: list[OpenClip],
        pictures: Sequence[Array],
        rows: list[int] | None,
        is_fresh: bool,
    ) -> None:
        """Give each clip its frame of each camera's pictures."""
        self._buffer.push(self._encode, *pictures, given=(clips, rows, is_fresh))

    def finish(
        self, clip: OpenClip, span: Span, fields: dict[str, Any], step: int | None, is_trusted: bool
    ) -> None:
        """``fields`` are those of its `Clip` that are known by now."""
        if is_trusted:
            self._buffer.after(partial(self._complete, clip, replace(span), fields))
        self._buffer.after(partial(self._deliver, clip, fields, step))

    def _encode(
        self, clips: list[OpenClip], rows: list[int] | None, is_fresh: bool, *pictures: Pixels
    ) -> None:
        numbers = None
        if self.numbers is not None:
            taken = self.numbers.table.take(rows, is_fresh)
            if self._options.curves:
                for clip, own in zip(clips, taken, strict=True):
                    clip.numbers.append(own)
            if self._options.overlay:
                numbers = taken.reshape(len(clips), -1, taken.shape[1])
        if self.lone is not None and not self.lone.is_spoilt:
            clips[0].returns += (self.lone.return_so_far,) * len(clips)
        for camera, frames in enumerate(pictures):
            files = (
                (clips[0].files[camera],) if len(clips) == 1 else [c.files[camera] for c in clips]
            )
            send_frames(files, frames, numbers)

    def _complete(self, clip: OpenClip, span: Span, fields: dict[str, Any]) -> None:
        if self.lone is not None and span.is_whole:
            fields |= self.lone.fields
        if (total := fields.get("episode_return")) is not None:
            fields["_rewards"] = clip.rewards(None if span.is_full else total)
        if self.numbers is None:
            return
        if self._options.curves:
            fields["_curves"] = self.numbers.curves(clip.numbers, span.row or 0)
        if self._options.overlay:  # It needs the numbers that follow its last frame.
            latest = self.numbers.table.latest()
            numbers = latest.copy() if span.row is None else latest[[span.row]]
            if span.is_full:
                numbers[:, EPISODE] = -1  # It may have been full long before the episode ended.
            for file in clip.files:
                file.annotate(numbers)

    def _deliver(self, clip: OpenClip, fields: dict[str, Any], step: int | None) -> None:
        group = [
            ClipParcel(self._delivery.log, f, replace(f.job.clip, **fields), self._options)
            for f in clip.files
        ]
        self._delivery.finish(*group, step=step)
