"""Converts the frames that swscale refuses or shows in other hues: HDR, and rare matrices."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from torchrl_video.media.pixels import Pixels
from torchrl_video.media.versions import ONE_THREAD

Colours = NDArray[np.float32]  # (H, W, 3)

# The numbers of the tags are those of ITU-T H.273.
_PQ, _HLG = 16, 18
_YCGCO, _ICTCP = 8, 14
_UNSPECIFIED, _FULL_RANGE = 2, 2
_USUAL_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_BT709, _BT601, _BT2020 = (0.2126, 0.0722), (0.299, 0.114), (0.2627, 0.0593)  # Red and blue.
_WEIGHTS = {1: _BT709, 5: _BT601, 6: _BT601}
_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_ICTCP_OF_LMS = {
    _PQ: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096,
    _HLG: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096,
}
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
_TO_BT709 = {2: _FROM_BT2020, 9: _FROM_BT2020, 12: _FROM_P3}  # By the primaries.
_WHITE = 203  # In nits.


def is_unusual(frame: av.VideoFrame, context: Any) -> bool:
    return context.color_trc in (_PQ, _HLG) or int(frame.colorspace) not in _USUAL_MATRICES


def unusual_to_rgb(
    reformatter: VideoReformatter, frame: av.VideoFrame, context: Any, size: tuple[int, int]
) -> Pixels:
    matrix, transfer = 5 if frame.format.is_rgb else int(frame.colorspace), context.color_trc
    rgb = _mixed(_signal(reformatter, frame, size), np.linalg.inv(_encoding(matrix, transfer)))
    rgb = rgb.clip(0, 1)
    if transfer in (_PQ, _HLG):
        light = _pq_light(rgb) if transfer == _PQ else _hlg_light(rgb)
        light = _mixed(light, np.linalg.inv(_LMS)) if matrix == _ICTCP else light
        light = _mixed(light, _TO_BT709.get(context.color_primaries, np.eye(3))).clip(0) / _WHITE
        # What is brighter than white is dimmed as a whole, which keeps its hue.
        rgb = (light / light.max(-1, keepdims=True).clip(1)) ** (1 / 2.4)
    return np.asarray(255 * rgb + 0.5, np.uint8)


def _signal(reformatter: VideoReformatter, frame: Any, size: tuple[int, int]) -> Any:
    """Luma from 0 to 1, and chroma around 0. Without the tags, swscale only resamples."""
    is_converted = frame.format.is_rgb or frame.format.name.startswith("yuvj")
    is_full = int(frame.color_range) == _FULL_RANGE and not is_converted
    frame.colorspace, frame.color_range = _UNSPECIFIED, 0
    planes: Any = reformatter.reformat(frame, *size, "yuv444p16le", **ONE_THREAD).planes
    arrays = [np.ndarray(size[::-1], "<u2", own, 0, (own.line_size, 2)) for own in planes]
    zero, span = ([0, 128, 128], [255] * 3) if is_full else ([16, 128, 128], [219, 224, 224])
    values = np.stack(arrays, -1, dtype=np.float32) / 256
    return np.divide(values - np.array(zero, np.float32), span, dtype=np.float32)


def _encoding(matrix: int, transfer: int) -> Any:
    """From RGB to the signal. The matrices that are not named here are close to BT.2020's."""
    if matrix == _YCGCO:
        return np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    if matrix == _ICTCP:
        return _ICTCP_OF_LMS.get(transfer, _ICTCP_OF_LMS[_PQ])
    red, blue = _WEIGHTS.get(matrix, _BT2020)
    luma, own = np.array([red, 1 - red - blue, blue]), np.eye(3)
    return np.stack([luma, (own[2] - luma) / (2 - 2 * blue), (own[0] - luma) / (2 - 2 * red)])


def _mixed(colours: Colours, matrix: Any) -> Colours:
    return colours @ np.asarray(matrix, np.float32).T


def _pq_light(signal: Colours) -> Any:
    """In nits, by ITU-R BT.2100."""
    root = signal ** (32 / 2523)
    return 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _hlg_light(signal: Colours) -> Any:
    """On a screen of 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * _mixed(scene, _encoding(9, _HLG)[:1]) ** 0.2
