"""Draws the frames of a reel: a clip, above its caption and its place among the steps."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from torchrl_video.media import lettering
from torchrl_video.media.encoding import check_size
from torchrl_video.media.pixels import Pixels
from torchrl_video.runs.clip import Clip

_MIN_WIDTH = 320
_CAPTION = 72
_MARGIN = 12
_PAUSE_SECONDS = 0.5  # On a clip's last frame.


class ReelFrames:
    def __init__(
        self,
        clips: list[Clip],
        frames_of: Callable[[Clip], Iterable[Pixels]],
        fps: float,
        seconds: float,
    ) -> None:
        self._clips, self._frames_of, self._fps, self._seconds = clips, frames_of, fps, seconds
        sizes = [self._zoomed(next(iter(frames_of(clip)))).size for clip in clips]
        self._picture_area = (
            max(_MIN_WIDTH, *(size[0] for size in sizes)),
            max(size[1] for size in sizes),
        )
        width, height = self._picture_area[0], self._picture_area[1] + _CAPTION
        self._size = (width + width % 2, height + height % 2)
        check_size(self._size[::-1], "Make a reel of smaller clips.")

    def frames(self, clip: Clip) -> Iterator[Pixels]:
        """The clip at its own speed, whatever the reel's frame rate."""
        page, shown = self._page(clip), 0
        for number, frame in enumerate(self._frames_of(clip), start=1):
            end = min(number / clip.fps, self._seconds)
            picture = self._zoomed(frame)
            corner = [
                (room - side) // 2
                for room, side in zip(self._picture_area, picture.size, strict=True)
            ]
            page.paste(picture, (corner[0], corner[1]))
            while shown + 0.5 <= end * self._fps:
                shown += 1
                yield np.asarray(page)
            if end == self._seconds:
                break
        yield from [np.asarray(page)] * max(1, round(_PAUSE_SECONDS * self._fps))

    def _zoomed(self, frame: Pixels) -> Image.Image:
        zoom = max(1, _MIN_WIDTH // max(frame.shape[:2]), min(2, _MIN_WIDTH // frame.shape[1]))
        size = (frame.shape[1] * zoom, frame.shape[0] * zoom)
        return Image.fromarray(frame).resize(size, Image.Resampling.NEAREST)

    def _page(self, clip: Clip) -> Image.Image:
        page = Image.new("RGB", self._size, lettering.BACKGROUND)
        pen, large, small = ImageDraw.Draw(page), lettering.font(18), lettering.font(13)
        left, right, top = _MARGIN, self._size[0] - _MARGIN, self._picture_area[1]
        pen.text((left, top + 26), f"Step {clip.step:,}", lettering.BRIGHT, large, "ls")
        if clip.episode_return is not None:
            earned = f"Return {clip.episode_return:.5g}"
            pen.text((right, top + 26), earned, lettering.GREEN, large, "rs")
        note = lettering.shorten(clip.caption or clip.tag, small, right - left)
        pen.text((left, top + 45), note, lettering.MUTED, small, "ls")
        first, last, y = self._clips[0].step, self._clips[-1].step, top + 59
        pen.line((left, y, right, y), lettering.FAINT, 2)
        for other in self._clips:
            x = left + (right - left) * (other.step - first) / (last - first or 1)
            colour = lettering.BLUE if other.step <= clip.step else lettering.FAINT
            pen.circle((x, y), 5 if other is clip else 3, colour)
        return page
