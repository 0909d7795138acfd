"""Writes animated GIFs with one palette for all frames."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import islice
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageStat

from torchrl_video.media.pixels import Pixels

MAX_FPS = 50  # Browsers slow down any GIF that is faster.
MAX_THINNED_FRAMES = 1000

_MIN_THINNED_FRAMES = 50
_COLOURS = 255  # The last entry is transparent: the encoder marks unchanged pixels with it.
_PALETTE_OFFSET = 13
_SPARE_COLOURS = 16
_NEW_COLOUR_DISTANCE = 32
_SAMPLE_PIXELS = 20_000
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
    stride = shrink = 1
    if max_bytes is not None:
        stride = math.ceil(max(count / MAX_THINNED_FRAMES, fps / MAX_FPS))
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
            # Whole rows are quick to copy. Each sampled frame gives other rows.
            step = min(len(frame), math.ceil(frame.size / 3 / _SAMPLE_PIXELS))
            samples.append(np.array(frame[len(samples) % step :: step]).reshape(-1, 3))
            if len(samples) == 2 * _SAMPLE_FRAMES:
                del samples[1::2]
                stride *= 2
    return samples, count


def _encode(file: IO[bytes], frames: Iterable[Pixels], palette: "_Palette", fps: float) -> int:
    delay = 100 / min(fps, MAX_FPS)
    changes = _ChangedRows()
    count = 0
    with av.open(file, "w", format="gif") as container:
        stream: Any = container.add_stream("gif")
        context = stream.codec_context
        context.pix_fmt, context.thread_count = "pal8", 1
        stream.time_base = context.time_base = Fraction(1, 100)
        for count, rgb in enumerate(frames, start=1):
            height, width, _ = rgb.shape
            changed, content = changes.update(np.ascontiguousarray(rgb).reshape(height, -1))
            if count == 1:
                context.height, context.width = height, width
                indices = palette.nearest(content.reshape(-1, width, 3))
                # The encoder may give the first frame a copy of this palette as its own.
                first: Any = (indices, palette.argb())
                canvases = [av.VideoFrame.from_ndarray(first, format="pal8") for _ in range(2)]
            elif len(changed):
                indices[changed] = palette.nearest(content.reshape(-1, width, 3))
            # The encoder keeps the frame before, to find what has changed.
            frame = canvases[count % 2]
            plane: Any = frame.planes[0]
            np.frombuffer(plane, np.uint8).reshape(height, -1)[:, :width] = indices
            frame.pts = round((count - 1) * delay)
            for packet in stream.encode(frame):
                packet.duration = round(count * delay) - frame.pts
                container.mux_one(packet)
        container.mux(stream.encode(None))
    # The later frames use the file's palette, which has grown meanwhile.
    file.seek(_PALETTE_OFFSET)
    file.write(palette.table())
    file.seek(0, io.SEEK_END)
    return count


class _Palette:
    """Starts from samples, and gives its free entries to colours that they missed."""

    def __init__(self, samples: Sequence[Pixels]) -> None:
        colours, exact = _choose_colours(np.concatenate(samples))
        self._colours = colours.astype(np.float32)
        self._tolerance = 0 if exact else _NEW_COLOUR_DISTANCE**2
        # One plus the palette index of each 24-bit colour met so far. Untouched pages are free.
        self._known = np.zeros(1 << 24, np.uint8)

    def nearest(self, rgb: Pixels) -> Pixels:
        """Map contiguous ``(H, W, 3)`` pixels to ``(H, W)`` palette indices."""
        words = np.ndarray(rgb.size // 3, "<u4", np.append(rgb, np.uint8(0)), strides=3)
        keys = words.astype(np.intp)
        keys &= 0xFFFFFF
        found = self._known.take(keys)
        if not found.all():
            self._learn(np.unique(keys[found == 0]))
            found = self._known.take(keys)
        indices: Pixels = (found - 1).reshape(rgb.shape[:2])
        return indices

    def table(self) -> bytes:
        return self._colours.astype(np.uint8).tobytes()

    def argb(self) -> Pixels:
        entries = np.zeros((_COLOURS + 1, 4), np.uint8)
        entries[:_COLOURS, 0] = 255
        entries[: len(self._colours), 1:] = self._colours
        return entries

    def _learn(self, keys: np.ndarray) -> None:
        for block in np.array_split(keys, 1 + len(keys) // 2048):
            rgb = block.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].astype(np.float32)
            # Half the squared distance to each entry, less a term that is the same for all.
            scores = (self._colours**2).sum(axis=1) / 2 - rgb @ self._colours.T
            best = scores.argmin(axis=1)
            errors = ((rgb - self._colours[best]) ** 2).sum(axis=1)
            while len(self._colours) < _COLOURS and errors.max() > self._tolerance:
                added = rgb[errors.argmax()]
                distances = ((rgb - added) ** 2).sum(axis=1)
                best[distances < errors] = len(self._colours)
                errors = np.minimum(errors, distances)
                self._colours = np.vstack([self._colours, added])
            self._known[block] = best + 1


def _choose_colours(pixels: Pixels) -> tuple[Pixels, bool]:
    """Colours for ``(N, 3)`` pixels, and whether those are all that they have."""
    image = Image.fromarray(pixels[None])
    if exact := image.getcolors(_COLOURS):
        return np.array([colour for _, colour in exact], np.uint8), True
    count = _COLOURS - _SPARE_COLOURS
    reduced = image.quantize(count, Image.Quantize.FASTOCTREE)
    # The octree is fast, but coarse for pictures that span the whole colour cube.
    if max(ImageStat.Stat(ImageChops.difference(image, reduced.convert("RGB"))).mean) > 4:
        some = Image.fromarray(pixels[None, :: 1 + len(pixels) // _SAMPLE_PIXELS])
        reduced = some.quantize(count, Image.Quantize.MEDIANCUT)
    return np.array(reduced.getpalette(), np.uint8).reshape(-1, 3)[:count], False


class _ChangedRows:
    """Finds the rows of a frame that differ from the frame before."""

    def __init__(self) -> None:
        self._previous: Pixels | None = None

    def update(self, rows: Pixels) -> tuple[NDArray[np.intp], Pixels]:
        """Take contiguous ``(R, bytes)`` rows; return the changed ones' indices and content."""
        if self._previous is None:
            self._previous = rows.copy()
            return np.arange(len(rows)), rows
        word = next(f"u{size}" for size in (8, 4, 2, 1) if rows.shape[1] % size == 0)
        (changed,) = (rows.view(word) != self._previous.view(word)).any(axis=1).nonzero()
        content = self._previous[changed] = rows[changed]
        return changed, content
