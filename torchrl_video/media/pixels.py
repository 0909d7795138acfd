"""Colour conversion that skips what did not change since the last frame."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from torchrl_video.media.versions import ONE_THREAD, can_wrap_yuv420, to_bt709

Pixels = NDArray[np.uint8]

_FEW_PIXELS = 128 * 128  # Converting these takes less time than finding those that changed.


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
        frame = av.VideoFrame.from_numpy_buffer(rgb, format="rgb24")
        if self._is_rgb:
            return self._reformatter.reformat(frame, format=self._pix_fmt, **ONE_THREAD)
        return to_bt709(self._reformatter, frame, self._pix_fmt)


def make_converter(
    pix_fmt: str, size: tuple[int, int], reuse: bool
) -> Callable[[Pixels], av.VideoFrame]:
    """``reuse`` says that the codec copies a frame at once, so its memory can be used again."""
    if pix_fmt != "yuv420p":
        return Converter(pix_fmt)
    if reuse and size[0] * size[1] > _FEW_PIXELS and can_wrap_yuv420(size[0]):
        return Yuv420Converter(*size)
    return _to_yuv420


class Yuv420Converter:
    """A `Converter` to yuv420p for frames of one even size. It reuses the frame that it returns.

    Conversion costs as much as encoding, and most of an env's picture stands still. A block of two
    rows has chroma of its own, so the blocks that changed are packed together and converted alone.
    """

    def __init__(self, height: int, width: int) -> None:
        block = next((n for n in range(64, 15, -8) if width % n == 0), width)
        self._columns, self._width = width // block, width
        self._word = next(f"u{size}" for size in (8, 4, 2) if 3 * block % size == 0)
        self._words_in_block = 3 * block // np.dtype(self._word).itemsize
        self._rgb_block, luma_block, chroma_block = (
            f"V{n}" for n in (3 * block, block, block // 2)
        )
        self._previous: Pixels | None = None
        yuv = np.empty(height * width * 3 // 2, np.uint8)
        self._frame = av.VideoFrame.from_numpy_buffer(yuv.reshape(-1, width), format="yuv420p")
        luma, chroma = np.split(yuv, [height * width])
        self._planes = [luma.view(luma_block), *chroma.view(chroma_block).reshape(2, -1)]
        # For each block, the place of its upper row among the blocks of all rows.
        self._upper = np.arange(height * self._columns).reshape(-1, 2, self._columns)[:, 0].ravel()

    def __call__(self, rgb: Pixels) -> av.VideoFrame:
        flat = rgb.reshape(-1)
        changed = self._changed_blocks(flat)
        if changed is None:
            self._previous = flat.copy()
            self._convert(rgb, slice(None), slice(None))
        elif len(changed):
            assert self._previous is not None
            # swscale is slow to change size, so there are few. Spare places repeat a block.
            lines = _round_up(-(-len(changed) // self._columns))
            blocks = changed.take(np.arange(lines * self._columns), mode="clip")
            upper = self._upper[blocks].reshape(lines, 1, -1)
            places = np.concatenate([upper, upper + self._columns], axis=1).ravel()
            packed = flat.view(self._rgb_block).take(places)
            self._previous.view(self._rgb_block)[places] = packed
            self._convert(packed.view(np.uint8).reshape(-1, self._width, 3), places, blocks)
        return self._frame

    def _changed_blocks(self, flat: Pixels) -> NDArray[np.intp] | None:
        """``None`` if converting all is quicker."""
        if self._previous is None:
            return None
        differs = flat.view(self._word) != self._previous.view(self._word)
        if np.count_nonzero(differs) > len(differs) // 3:
            return None
        rows = np.zeros((len(self._upper) // self._columns, 2, self._columns), bool)
        rows.ravel()[differs.nonzero()[0] // self._words_in_block] = True
        return np.flatnonzero(rows[:, 0] | rows[:, 1])

    def _convert(self, rgb: Pixels, luma_places: Any, chroma_places: Any) -> None:
        planes: Any = _to_yuv420(rgb).planes
        for target, plane, places in zip(
            self._planes, planes, (luma_places, chroma_places, chroma_places), strict=True
        ):
            width = plane.width // self._columns
            strides = (plane.line_size, width)
            blocks = np.ndarray((plane.height, self._columns), target.dtype, plane, 0, strides)
            target[places] = blocks.ravel()


def _to_yuv420(rgb: Pixels) -> av.VideoFrame:
    return _converter(threading.get_ident(), rgb.shape)(rgb)


@lru_cache(maxsize=48)
def _converter(thread: int, shape: tuple[int, ...]) -> Converter:
    """Short clips share these, since setting one up takes as long as several frames."""
    return Converter("yuv420p")


def _round_up(count: int) -> int:
    """To one of 2, 4, 6, 8, 12, 16, 24, 32, ..."""
    unit = max(2, 1 << max(0, count.bit_length() - 2))
    return count + -count % unit
