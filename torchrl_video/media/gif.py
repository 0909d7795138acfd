"""Writes animated GIFs with one palette for all frames."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import islice
from typing import IO, Any

import av
import numpy as np
from PIL import Image, ImageChops, ImageStat

from torchrl_video.media.pixels import ChangedRows, Pixels

MAX_FPS = 50  # Browsers slow down any GIF that is faster.
MAX_THINNED_FRAMES = 1000

_MIN_THINNED_FRAMES = 50
_COLOURS = 255  # The last entry is transparent: the encoder marks unchanged pixels with it.
_SAMPLE_PIXELS = 40_000
_SAMPLE_FRAMES = 16


def write_gif(
    file: IO[bytes],
    frames: Callable[[], Iterable[Pixels]],
    fps: float,
    max_bytes: int | None = None,
) -> int:
    """Write a GIF in constant memory, and return its number of frames.

    Args:
        frames: Gives the ``(H, W, 3)`` frames, anew for each pass.
        max_bytes: Leave out frames, and then pixels, until it fits. The duration stays.
    """
    samples, count = _sample(frames())
    if not count:
        return 0
    palette = _Palette(samples)
    stride, shrink = 1 if max_bytes is None else math.ceil(count / MAX_THINNED_FRAMES), 1
    while True:
        kept = (frame[::shrink, ::shrink] for frame in islice(frames(), 0, None, stride))
        written = _encode(file, kept, palette, fps * math.ceil(count / stride) / count)
        if max_bytes is None or file.tell() <= max_bytes:
            return written
        excess = 1.1 * file.tell() / max_bytes
        if written / excess >= _MIN_THINNED_FRAMES:
            stride = math.ceil(stride * excess)
        else:
            shrink = math.ceil(shrink * math.sqrt(excess))
        file.seek(0)
        file.truncate()


def _sample(frames: Iterable[Pixels]) -> tuple[list[Pixels], int]:
    """Pixels from frames spread evenly over a video, and its length."""
    samples: list[Pixels] = []
    stride, count = 1, 0
    for count, frame in enumerate(frames, start=1):
        if (count - 1) % stride == 0:
            step = max(1, round((frame.size / 3 / _SAMPLE_PIXELS) ** 0.5))
            start = len(samples) % min(step, *frame.shape[:2])
            samples.append(frame[start::step, start::step].reshape(-1, 3).copy())
            if len(samples) == 2 * _SAMPLE_FRAMES:
                del samples[1::2]
                stride *= 2
    return samples, count


def _encode(file: IO[bytes], frames: Iterable[Pixels], palette: "_Palette", fps: float) -> int:
    delay = 100 / min(fps, MAX_FPS)
    changes = ChangedRows()
    count = 0
    with av.open(file, "w", format="gif") as container:
        stream: Any = container.add_stream("gif")
        stream.pix_fmt = "pal8"
        stream.time_base = stream.codec_context.time_base = Fraction(1, 100)
        for count, rgb in enumerate(frames, start=1):
            height, width, _ = rgb.shape
            if count == 1:
                stream.height, stream.width = height, width
                indices = np.empty((height, width), np.uint8)
            changed, content = changes.update(np.ascontiguousarray(rgb).reshape(height, -1))
            if len(changed):
                indices[changed] = palette.nearest(content.reshape(-1, width, 3))
            frame = av.VideoFrame.from_ndarray((indices, palette.argb), format="pal8")  # type: ignore[arg-type]
            frame.pts = round((count - 1) * delay)
            for packet in stream.encode(frame):
                packet.duration = round(count * delay) - frame.pts
                container.mux_one(packet)
        container.mux(stream.encode(None))
    return count


class _Palette:
    def __init__(self, samples: Sequence[Pixels]) -> None:
        colours = _choose_colours(np.concatenate(samples))
        self.argb = np.zeros((256, 4), np.uint8)
        self.argb[: len(colours), 0] = 255
        self.argb[: len(colours), 1:] = colours
        self._colours = colours.astype(np.float32)
        # One plus the palette index of each 24-bit colour met so far. Untouched pages are free.
        self._known = np.zeros(1 << 24, np.uint8)

    def nearest(self, rgb: Pixels) -> Pixels:
        """Map contiguous ``(H, W, 3)`` pixels to ``(H, W)`` palette indices."""
        padded = np.append(rgb, np.uint8(0))
        words = np.ndarray(rgb.size // 3, "<u4", padded, strides=3)
        keys = words & 0xFFFFFF
        found = self._known.take(keys)
        if not found.all():
            self._learn(np.unique(keys[found == 0]))
            found = self._known.take(keys)
        indices: Pixels = (found - 1).reshape(rgb.shape[:2])
        return indices

    def _learn(self, keys: np.ndarray) -> None:
        half_norms = (self._colours**2).sum(axis=1) / 2
        for block in np.array_split(keys, 1 + len(keys) // 2048):
            rgb = block.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].astype(np.float32)
            self._known[block] = (rgb @ self._colours.T - half_norms).argmax(axis=1) + 1


def _choose_colours(pixels: Pixels) -> Pixels:
    """Up to 255 colours for ``(N, 3)`` pixels: their own, if there are no more."""
    image = Image.fromarray(pixels[None])
    if exact := image.getcolors(_COLOURS):
        return np.array([colour for _, colour in exact], np.uint8)
    reduced = image.quantize(_COLOURS, Image.Quantize.FASTOCTREE)
    # The octree is fast, but coarse for pictures that span the whole colour cube.
    if max(ImageStat.Stat(ImageChops.difference(image, reduced.convert("RGB"))).mean) > 4:
        some = Image.fromarray(pixels[None, :: 1 + len(pixels) // _SAMPLE_PIXELS])
        reduced = some.quantize(_COLOURS, Image.Quantize.MEDIANCUT)
    return np.array(reduced.getpalette(), np.uint8).reshape(-1, 3)[:_COLOURS]
