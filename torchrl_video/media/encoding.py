"""What a video is encoded with: its format, rate and codec settings."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import PurePath
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from torchrl_video._checks import parse_fps
from torchrl_video.paths import AnyPath

FORMATS = ("mp4", "webm", "gif")
VIDEO_SUFFIXES = tuple(f".{format}" for format in FORMATS)
TENSOR_FORMATS = ("pt", "memmap")
TENSOR_SUFFIXES = tuple(f".{format}" for format in TENSOR_FORMATS)
RAW = "raw"  # Bare RGB bytes, for loggers that take a tensor.
MAX_SIDE = 8192
UNFINISHED = ".draft"  # Ends the name of a video in a draft, which programs must not take for one.

Size = tuple[int, int]  # (height, width)

_LOSSLESS_KEYFRAMES = 64  # Frames from one keyframe to the next, at most.
_CRF_RANGES = {"libx264": (1, 51), "libvpx-vp9": (0, 63)}
_X264_PRESETS = (
    *("ultrafast", "superfast", "veryfast", "faster", "fast"),
    *("medium", "slow", "slower", "veryslow", "placebo"),
)
_X264_TUNING = (
    # With a fixed quantiser and no look-ahead, each frame leaves the encoder as it enters: an
    # open clip holds little memory and ends at once.
    "scenecut=0:bframes=0:weightp=0:sync-lookahead=0",
    # Fine keyframes pay for themselves, since most of an env's picture stands still.
    "ipratio=2",
    # The same stream headers under either preset, so that the parts of a draft can be joined.
    "stitchable=1:cabac=1:8x8dct=1:partitions=i4x4,i8x8:chroma-qp-offset=-3",
)
_CODEC_ALIASES = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}


def suffix_of(path: AnyPath) -> str:
    """In lower case, and for a file in a draft the one that it is going to have."""
    return PurePath(path.name.removesuffix(UNFINISHED)).suffix.lower()


class TensorShape(NamedTuple):
    """How to read a file of bare tensor bytes."""

    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Encoding:
    """Plain values only, because it travels to the encoder process as JSON."""

    format: str = "mp4"
    fps: float = 30.0
    lossless: bool = False
    video_codec: str | None = None
    pixel_format: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    max_bytes: int | None = None  # A larger GIF is thinned.
    is_for_sampling: bool = False  # Single frames will be read, so decoding counts beside size.

    @property
    def rate(self) -> Fraction:
        """The frame rate as the small fraction that containers need."""
        if self.fps < 1:
            return 1 / Fraction(1 / self.fps).limit_denominator(1001)
        return Fraction(self.fps).limit_denominator(1001)

    @property
    def codec(self) -> str:
        """The codec that frames go through as they arrive.

        A GIF's palette depends on the whole video, so its frames wait in lossless form.
        """
        if self.video_codec is not None:
            return self.video_codec
        if self.format == "webm":
            return "libvpx-vp9"
        return "libx264rgb" if self.lossless or self.format == "gif" else "libx264"

    @property
    def pix_fmt(self) -> str:
        if self.pixel_format is not None:
            return self.pixel_format
        if self.codec == "libx264rgb":
            return "rgb24"
        return "gbrp" if self.lossless else "yuv420p"

    def codec_options(self, flat: bool) -> dict[str, str]:
        """Our defaults for the codec, under whatever the user asked for.

        ``flat`` says that the picture is drawn in plain colours, not textured.
        """
        options = self._default_options(flat) | self.options
        if self.codec == "libx265":  # It prints a banner, unless its own parameters say otherwise.
            options["x265-params"] = f"log-level=error:{options.get('x265-params', '')}".rstrip(":")
        return options

    def _default_options(self, flat: bool) -> dict[str, str]:
        if self.codec == "libx264rgb":
            search = "subme=2:partitions=all"  # Up to a fifth smaller.
            if self.is_for_sampling:  # Without CABAC it decodes in a third of the time.
                search += ":cabac=0:scenecut=0:sync-lookahead=0"
            keyframes = {"g": str(_LOSSLESS_KEYFRAMES), "forced-idr": "1"}
            return {"preset": "superfast", "qp": "0", "x264-params": search, **keyframes}
        if self.codec == "libvpx-vp9":
            quality = {"lossless": "1"} if self.lossless else {"crf": "28", "b": "0"}
            return {"deadline": "realtime", "cpu-used": "7", "lag-in-frames": "0", **quality}
        if self.codec != "libx264" or "preset" in self.options:
            return {}
        if self.options.keys() & {"crf", "qp", "b"}:
            return {"preset": "veryfast"}
        # Plain colours cost few bits and show every flaw, so they get a finer quantiser. They
        # also move by whole pixels, so the cheapest motion search does as well as any.
        preset, quantiser = ("ultrafast", "26") if flat else ("superfast", "29")
        return {"preset": preset, "qp": quantiser, "x264-params": ":".join(_X264_TUNING)}


class EncodingKeywords(TypedDict, total=False):
    """How a video file is encoded.

    Args:
        crf: The quality, where lower is better: 1 to 51 for H.264.
        preset: One of x264's, such as ``"veryfast"``, for smaller files at a lower speed.
        video_codec: Another FFmpeg encoder, such as ``"libx265"``.
        options: A dict for the encoder, which may also have ``pixel_format``.
        lossless: Keep exact RGB. Most browsers do not play such an mp4.
    """

    crf: float | None
    preset: str | None
    video_codec: str | None
    options: Mapping[str, Any] | None
    lossless: bool


_OPTION_NAMES = tuple(EncodingKeywords.__annotations__)


def parse_encoding(format: str, fps: Any, arguments: Mapping[str, Any]) -> Encoding:
    """Check a user's encoding arguments, short of trying the codec."""
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {format!r}.")
    check_argument_names(arguments)
    given = arguments.get("options") or {}
    if not isinstance(given, Mapping):
        raise TypeError(f"options must be a dict of codec options, got {given!r}.")
    shortcuts = {name: arguments.get(name) for name in ("crf", "preset")}
    options = {
        str(name): str(value)
        for name, value in [*given.items(), *shortcuts.items()]
        if value is not None
    }
    codec = arguments.get("video_codec")
    encoding = Encoding(
        format=format,
        fps=parse_fps(fps),
        lossless=bool(arguments.get("lossless")),
        video_codec=None if codec is None else _CODEC_ALIASES.get(codec, codec),
        pixel_format=options.pop("pixel_format", None),
        options=options,
    )
    _check_codec_settings(encoding)
    return encoding


def check_argument_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in _OPTION_NAMES:
            close = difflib.get_close_matches(name, _OPTION_NAMES, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(
                f"Unknown argument {name!r}.{hint} "
                f"The encoding arguments are {', '.join(_OPTION_NAMES)}."
            )


def check_size(size: Size, remedy: str) -> None:
    if max(size) > MAX_SIDE:
        raise ValueError(
            f"A frame of {size[0]}x{size[1]} pixels is over the limit of {MAX_SIDE} a side. "
            f"{remedy}"
        )


def _check_codec_settings(encoding: Encoding) -> None:
    options = encoding.options
    chosen = bool(encoding.video_codec or encoding.pixel_format)
    if encoding.format == "gif" and (options or chosen or encoding.lossless):
        raise ValueError(
            "A GIF takes no crf, preset, video_codec, options or lossless. "
            "Leave them out, or use mp4 or webm."
        )
    if encoding.lossless and (chosen or options.keys() & {"crf", "qp", "b"}):
        raise ValueError(
            "lossless=True chooses its own codec and quality. Leave out crf and video_codec."
        )
    if "crf" in options and encoding.codec in _CRF_RANGES:
        low, high = _CRF_RANGES[encoding.codec]
        crf = options["crf"]
        if not (crf.replace(".", "", 1).isdigit() and low <= float(crf) <= high):
            raise ValueError(
                f"crf must be a number from {low} (best) to {high}, got {crf}. "
                "For exact pixels pass lossless=True."
            )
    if encoding.codec.startswith("libx264") and options.get("preset", "fast") not in _X264_PRESETS:
        raise ValueError(
            f"preset must be one of {', '.join(_X264_PRESETS)}, got {options['preset']!r}."
        )
