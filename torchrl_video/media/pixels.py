"""Colour conversion that skips the rows which did not change since the last frame."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]


class ChangedRows:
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


class Converter:
    """Converts ``(H, W, 3)`` RGB arrays to a codec's pixel format, YUV in BT.709."""

    def __init__(self, pix_fmt: str) -> None:
        self._pix_fmt = pix_fmt
        self._is_rgb = av.VideoFormat(pix_fmt).is_rgb
        self._reformatter = VideoReformatter()

    def __call__(self, rgb: Pixels) -> av.VideoFrame:
        # A codec may keep the frame after the caller has reused its memory.
        if self._pix_fmt == "rgb24":
            rgb = rgb.copy()
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(rgb, format="rgb24"),
            format=self._pix_fmt,
            dst_colorspace=None if self._is_rgb else Colorspace.ITU709,
            dst_color_range=None if self._is_rgb else ColorRange.MPEG,
            interpolation=Interpolation.AREA,
            threads=1,
        )


class Yuv420Converter:
    """A `Converter` to yuv420p for frames of one even size.

    Conversion costs as much as encoding, and most rows of an env's picture repeat. Each pair of
    rows has its own row of chroma, so only the pairs that changed are converted.
    """

    _BAND = 8  # Row pairs per conversion: swscale is slow to change size, so all are alike.

    def __init__(self, height: int, width: int) -> None:
        self._changes = ChangedRows()
        self._pairs, self._width = height // 2, width
        self._yuv = np.empty((height * 3 // 2, width), np.uint8)
        self._planes = self._split(self._yuv)
        self._converters: dict[int, Converter] = {}

    def __call__(self, rgb: Pixels) -> av.VideoFrame:
        changed, content = self._changes.update(rgb.reshape(self._pairs, -1))
        if count := len(changed):
            band = max(self._BAND, self._pairs // 16)
            padded = np.empty((-(-count // band) * band, content.shape[1]), np.uint8)
            padded[:count] = content
            if len(padded) not in self._converters:
                self._converters[len(padded)] = Converter("yuv420p")
            planes: Any = self._converters[len(padded)](padded.reshape(-1, self._width, 3)).planes
            for target, plane in zip(self._planes, planes, strict=True):
                rows = np.frombuffer(plane, np.uint8).reshape(len(padded), -1, plane.line_size)
                target[changed] = rows[:count, :, : plane.width]
        return av.VideoFrame.from_numpy_buffer(self._yuv.copy(), format="yuv420p")

    def _split(self, yuv: Pixels) -> list[Pixels]:
        """Views of the Y, U and V planes, each indexed by row pair."""
        luma, chroma = np.split(yuv, [2 * self._pairs])
        return [luma.reshape(self._pairs, 2, -1), *chroma.reshape(2, self._pairs, 1, -1)]
