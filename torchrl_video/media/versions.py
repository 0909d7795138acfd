"""All that differs between the releases of PyAV."""

from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import Interpolation, VideoReformatter

_MAJOR = int(av.__version__.partition(".")[0])
_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M"}
_FULL_RANGE = 2

# Before 17 there are no threads. Since then, the default is one for each core.
ONE_THREAD: dict[str, Any] = {"threads": 1} if _MAJOR >= 17 else {}
# Before 19, a title that is not UTF-8 raises.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _MAJOR < 19 else {}


def to_bt709(reformatter: VideoReformatter, frame: av.VideoFrame, pix_fmt: str) -> av.VideoFrame:
    """Convert an RGB frame to YUV of limited range."""
    # Before 17, PyAV hands swscale the range's number, where 0 means limited and 1 means full.
    options: dict[str, Any] = ONE_THREAD | ({"dst_color_range": "MPEG"} if _MAJOR >= 17 else {})
    options |= {"dst_colorspace": "ITU709", "interpolation": "AREA"}
    return reformatter.reformat(frame, format=pix_fmt, **options)


def to_rgb(
    reformatter: VideoReformatter, frame: av.VideoFrame, size: tuple[int, int]
) -> av.VideoFrame:
    """Follow a frame's colour tags.

    A filter graph would do so in every release. But it has threads and waits for the garbage
    collector, so a process that is forked meanwhile hangs when it frees it.
    """
    options: dict[str, Any] = ONE_THREAD | {"interpolation": "BICUBIC"}
    if _MAJOR >= 18:  # swscale's default path darkens every pixel by a level or two.
        exact = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        options["interpolation"] = Interpolation.BICUBIC | exact
    elif _MAJOR < 17 and not frame.format.is_rgb:
        # The source's tags are passed on only if they differ from the target's. The range's
        # number is misread as above.
        is_full = int(frame.color_range) == _FULL_RANGE or frame.format.name.startswith("yuvj")
        options |= {
            "src_colorspace": _MATRICES.get(int(frame.colorspace), "ITU601"),
            "src_color_range": "MPEG" if is_full else "UNSPECIFIED",
            "dst_colorspace": "ITU601",
            "dst_color_range": "UNSPECIFIED",
        }
    return reformatter.reformat(frame, *size, "rgb24", **options)


def can_wrap_yuv420(height: int) -> bool:
    """Older releases silently drop two rows of an array whose height is no multiple of 4."""
    planes = np.empty((height * 3 // 2, 2), np.uint8)
    return av.VideoFrame.from_numpy_buffer(planes, format="yuv420p").height == height


def add_stream_like(output: OutputContainer, template: Any) -> Any:
    """A stream that takes the packets of ``template`` as they are."""
    container: Any = output
    if _MAJOR == 13:
        return container.add_stream(template=template)
    return container.add_stream_from_template(
        template, **({"opaque": True} if _MAJOR >= 15 else {})
    )
