"""Encodes frames into a fragmented mp4, which stays readable if the writer is killed."""

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.video.frame import PictureType

from torchrl_video.media.encoding import Encoding
from torchrl_video.media.pixels import Pixels, make_converter
from torchrl_video.media.versions import add_stream_like
from torchrl_video.paths import AnyPath

_FRAGMENTED = {
    "movflags": "+frag_keyframe+empty_moov+default_base_moof+delay_moov",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
_PROMPT = _FRAGMENTED | {"frag_duration": "1"}
_UNDECODED = {"fflags": "+nofillin", "skip_frame": "all"}  # Opening would decode some frames.
MAX_REORDERING = 16
_BT709 = 1
_LIMITED_RANGE = 1
# Below this, x264's frame threads cost more in hand-offs than they save.
_PIXELS_PER_THREAD = 250_000
# For sampling, a keyframe is due once the frames since the last have this share of its bytes. A
# flat picture decodes quickly, and its keyframes would be most of its file.
_TEXTURED_SHARE, _FLAT_SHARE = 0.5, 3.0


class PartWriter:
    """One run of an encoder into one file, set up for frames like ``sample``.

    Args:
        is_prompt: Each frame reaches the file when the next is added, and not within a second.
    """

    def __init__(
        self, path: Path, encoding: Encoding, sample: Pixels, max_threads: int, is_prompt: bool
    ) -> None:
        size = sample.shape[:2]
        is_rgb = av.VideoFormat(encoding.pix_fmt).is_rgb
        height, width = size if is_rgb else (side + side % 2 for side in size)
        self._padding = ((0, height - size[0]), (0, width - size[1]), (0, 0))
        self._padded = (height, width) != size
        reuse = encoding.codec in ("libx264", "libvpx-vp9")
        self._convert = make_converter(encoding.pix_fmt, (height, width), reuse)
        self._count = self._muxed = self._delay = 0
        is_flat = _is_flat(sample)
        share = _FLAT_SHARE if is_flat else _TEXTURED_SHARE
        self._share = share if encoding.is_for_sampling else math.inf
        self._bytes_to_keyframe = math.inf
        options, max_threads = (_PROMPT, 1) if is_prompt else (_FRAGMENTED, max_threads)
        self._container = av.open(str(path), "w", format="mp4", container_options=options)
        try:
            self._stream: Any = self._container.add_stream(encoding.codec, rate=encoding.rate)
            context: Any = self._stream.codec_context
            context.height, context.width, context.pix_fmt = height, width, encoding.pix_fmt
            context.thread_type = "FRAME"
            context.thread_count = min(max_threads, 1 + height * width // _PIXELS_PER_THREAD)
            if not is_rgb:
                context.colorspace = context.color_primaries = context.color_trc = _BT709
                context.color_range = _LIMITED_RANGE
            context.options = encoding.codec_options(is_flat)
            context.open()
            if unknown := sorted(context.options.keys() & encoding.options.keys()):
                raise ValueError(f"{encoding.codec} has no option {', '.join(map(repr, unknown))}")
        except BaseException:
            self._container.close()
            raise

    def add(self, rgb: Pixels) -> None:
        if self._padded:
            rgb = np.pad(rgb, self._padding, mode="edge")
        frame = self._convert(np.ascontiguousarray(rgb))
        frame.pts = self._count
        self._count += 1
        if self._bytes_to_keyframe <= 0:
            frame.pict_type, self._bytes_to_keyframe = PictureType.I, math.inf
        self._mux(frame)

    def close(self) -> None:
        with self._container:
            self._mux(None)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            if not self._muxed:
                # For a video too short to be reordered, x265 makes up the decoding time.
                self._delay = -packet.dts if -MAX_REORDERING <= packet.dts <= 0 else 0
            packet.dts = self._muxed - self._delay
            packet.duration = 1
            self._muxed += 1
            self._bytes_to_keyframe -= packet.size
            if packet.is_keyframe:
                self._bytes_to_keyframe = self._share * packet.size
            self._container.mux_one(packet)


def _is_flat(rgb: Pixels) -> bool:
    """Whether nearly every pixel repeats its left neighbour, as in 2-D games."""
    rows = rgb[::4]
    return bool(np.count_nonzero(rows[:, 1:] != rows[:, :-1]) < 0.04 * rows.size)


def trim_part(part: Path) -> None:
    """Cut off a torn fragment header, with which FFmpeg would refuse the whole file."""
    with part.open("r+b") as file:
        position, kind = _first_torn_box(file)
        if kind != b"mdat":  # Torn frame data still holds whole frames.
            file.truncate(position)


def is_damaged(part: Path) -> bool:
    """Whether a part has fragments that cannot be reached, which no kill alone brings about."""
    if not part.stat().st_size:
        return False
    with part.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        position, _ = _first_torn_box(file)
        if position < len(content):
            return content.find(b"moof", position + 8) >= 0
        return content.find(b"mdat") >= 0 and not any(True for _ in _read_packets(part))


def _first_torn_box(file: IO[bytes]) -> tuple[int, bytes]:
    """The position and kind of the first box that is not whole, or the end of the file."""
    position, end = 0, file.seek(0, os.SEEK_END)
    while position < end:
        file.seek(position)
        header = file.read(8)
        length = int.from_bytes(header[:4], "big")
        if length < 8 or position + length > end:
            return position, header[4:]
        position += length
    return end, b""


def count_packets(part: Path) -> int:
    return sum(1 for _ in _read_packets(part))


def _read_packets(part: AnyPath) -> Iterator[Any]:
    """The whole packets of a part, which may have been cut anywhere."""
    try:
        with av.open(os.fspath(part), format="mp4", options=_UNDECODED) as container:
            for packet in container.demux() if container.streams.video else ():
                if packet.is_corrupt:
                    return
                if packet.size:
                    yield packet
    except (av.InvalidDataError, av.EOFError):
        return


def join_parts(
    parts: Sequence[AnyPath],
    target: Path,
    encoding: Encoding,
    most: int | None = None,
    parts_fps: float | None = None,
) -> int:
    """Copy the parts' frames, without re-encoding, into one file with its index first.

    Returns the number of frames. ``parts_fps`` is for parts of another rate than the file's.
    """
    rate = encoding.rate
    tick, parts_rate = 1 / rate, Encoding(fps=parts_fps or encoding.fps).rate
    # A time scale that the rate divides keeps the duration exact.
    scales = dict.fromkeys(("movie_timescale", "video_track_timescale"), str(_time_scale(rate)))
    options = {"movflags": "+faststart", **scales}
    firsts = (packet for part in parts[1:] for packet in islice(_read_packets(part), 1))
    delay = max((_reorder_delay(packet, parts_rate) for packet in firsts), default=0)
    count = 0
    stream = None
    with av.open(
        str(target),
        "w",
        format=encoding.format,
        container_options=options if encoding.format == "mp4" else {},
    ) as output:
        for part in parts:
            shift = None
            for packet in islice(_read_packets(part), most and most - count):
                if stream is None:
                    stream = add_stream_like(output, packet.stream)
                    if packet.stream.codec_context.name == "hevc":
                        stream.codec_context.codec_tag = "hvc1"  # Apple's players refuse hev1.
                    delay = max(delay, _reorder_delay(packet, parts_rate))
                if shift is None:
                    scale = float(packet.time_base * parts_rate)
                    shift = count - round(packet.pts * scale)
                packet.pts = round(packet.pts * scale) + shift
                packet.dts = count - delay
                packet.stream = stream
                packet.time_base = tick
                packet.duration = 1
                output.mux_one(packet)
                count += 1
    return count


def _reorder_delay(first: Any, rate: Fraction) -> int:
    """By how many frames decoding runs ahead of display, from a part's first packet."""
    return round(float((first.pts - first.dts) * first.time_base * rate))


def _time_scale(rate: Fraction) -> int:
    return rate.numerator * -(-1000 // rate.numerator)
