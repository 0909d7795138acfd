"""Draws the frames of a reel: clips side by side, each above its caption and its step."""

import math
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
from PIL import Image, ImageDraw

from torchrl_video.cli.choosing import Series, step_of
from torchrl_video.cli.inputs import frames_of
from torchrl_video.media import lettering
from torchrl_video.media.encoding import check_size
from torchrl_video.media.pixels import Pixels
from torchrl_video.runs.clip import Clip

_MIN_WIDTH = 320
_CAPTION = 72
_MARGIN = 12
_GAP = 8
_IN_ONE_ROW = 3
_PAUSE_SECONDS = 0.5  # On a scene's last frame.


class ReelFrames:
    """A scene has one clip of each series."""

    def __init__(self, series: list[Series], fps: float, seconds: float) -> None:
        self._series, self._fps, self._seconds = series, fps, seconds
        self.num_scenes = max(len(one.clips) for one in series)
        sizes = [_zoomed(next(iter(frames_of(clip)))).size for one in series for clip in one.clips]
        width, height = max(_MIN_WIDTH, *(w for w, _ in sizes)), max(h for _, h in sizes)
        self._picture_area = width, height
        self._pane_size = width + width % 2, height + height % 2 + _CAPTION
        columns = len(series) if len(series) <= _IN_ONE_ROW else math.ceil(math.sqrt(len(series)))
        across, down = (side + _GAP for side in self._pane_size)
        self._corners = [(n % columns * across, n // columns * down) for n in range(len(series))]
        self._size = columns * across - _GAP, self._corners[-1][1] + down - _GAP
        check_size(self._size[::-1], "Make a reel of smaller clips, or of fewer runs.")

    def frames(self, scene: int) -> Iterator[Pixels]:
        """A clip that has ended keeps its last frame."""
        page = Image.new("RGB", self._size, lettering.BACKGROUND)
        clips = [one.clips[min(scene, len(one.clips) - 1)] for one in self._series]
        for one, clip, corner in zip(self._series, clips, self._corners, strict=True):
            page.paste(self._pane(one, clip), corner)
        width, height = self._picture_area
        for pictures in zip_longest(*map(self._pictures, clips)):
            for picture, (x, y) in zip(pictures, self._corners, strict=True):
                if picture is not None:
                    left, top = (width - picture.width) // 2, (height - picture.height) // 2
                    page.paste(picture, (x + left, y + top))
            yield np.asarray(page)
        yield from [np.asarray(page)] * (round(_PAUSE_SECONDS * self._fps) - 1)

    def _pictures(self, clip: Clip) -> Iterator[Image.Image]:
        """The clip at its own speed, whatever the reel's frame rate, and then its last frame."""
        shown = 0
        for number, frame in enumerate(frames_of(clip), start=1):
            end, picture = min(number / clip.fps, self._seconds), _zoomed(frame)
            while shown + 0.5 <= end * self._fps:
                shown += 1
                yield picture
            if end == self._seconds:
                break
        yield picture

    def _pane(self, series: Series, clip: Clip) -> Image.Image:
        pane = Image.new("RGB", self._pane_size, lettering.BACKGROUND)
        pen, large, small = ImageDraw.Draw(pane), lettering.font(18), lettering.font(13)
        left, right, top = _MARGIN, pane.width - _MARGIN, self._picture_area[1]
        pen.text((left, top + 26), step_of(clip).capitalize(), lettering.BRIGHT, large, "ls")
        if clip.episode_return is not None:
            earned = f"Return {clip.episode_return:.5g}"
            pen.text((right, top + 26), earned, lettering.GREEN, large, "rs")
        room = float(right - left)
        if (verdict := clip._verdict) is not None:
            colour = lettering.GREEN if clip.success else lettering.RED
            pen.text((right, top + 45), verdict, colour, small, "rs")
            room -= small.getlength(verdict) + _MARGIN
        note = ": ".join(filter(None, (series.name, clip.caption or clip.tag)))
        note = ", ".join(filter(None, (note, series.notes[series.clips.index(clip)])))
        if (duration := clip.num_frames / clip.fps) > self._seconds:
            note = f"first {self._seconds:g} of {duration:.3g} s, {note}"
        pen.text(
            (left, top + 45), lettering.shorten(note, small, room), lettering.MUTED, small, "ls"
        )
        if len(series.clips) > 1:
            places = [c.step if c._has_step else n for n, c in enumerate(series.clips)]
            first, last, y = places[0], places[-1], top + 59
            pen.line((left, y, right, y), lettering.FAINT, 2)
            for other, place in zip(series.clips, places, strict=True):
                x = left + (right - left) * (place - first) / (last - first or 1)
                colour = (
                    lettering.BLUE if place <= places[series.clips.index(clip)] else lettering.FAINT
                )
                radius = 5 if other is clip else 3
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
        return pane


def _zoomed(frame: Pixels) -> Image.Image:
    zoom = max(1, _MIN_WIDTH // max(frame.shape[:2]), min(2, _MIN_WIDTH // frame.shape[1]))
    size = (frame.shape[1] * zoom, frame.shape[0] * zoom)
    return Image.fromarray(frame).resize(size, Image.Resampling.NEAREST)
