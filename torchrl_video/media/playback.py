"""Any video that FFmpeg knows, as a player shows it: in duration, shape, orientation and colour."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from torchrl_video._checks import check_read_size
from torchrl_video._warnings import warn
from torchrl_video.media.colours import is_unusual, unusual_to_rgb
from torchrl_video.media.encoding import suffix_of
from torchrl_video.media.part import MAX_REORDERING
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.reader import open_video
from torchrl_video.media.timeline import Timeline, evenly
from torchrl_video.media.versions import to_rgb
from torchrl_video.paths import AnyPath

# Without this, FFmpeg reads all fragments of an mp4 first, and refuses it if the last is torn.
_FROM_THE_START = {"fflags": "+ignidx"}
_BROWSER_CODECS = {".mp4": ("h264", "vp9"), ".webm": ("vp8", "vp9"), ".gif": ("gif",)}


def probe(path: AnyPath) -> Timeline:
    """The rate and the number of the frames that `played_frames` gives, without decoding them."""
    with open_video(path, _FROM_THE_START) as container:
        stream: Any = container.streams.video[0]
        packets = [
            (packet.pts, packet.duration or 0)
            for packet in _packets(container, [])
            if packet.size and not packet.is_discard
        ]
        rates = [rate for rate in (stream.average_rate, stream.guessed_rate) if rate]
        if not _are_in_order([pts for pts, _ in packets]):
            return Timeline(float(rates[-1]) if rates else None, len(packets))
        packets.sort()
        tick = float(stream.time_base)
        times = [(pts - packets[0][0]) * tick for pts, _ in packets]
        return Timeline.of(times, packets[-1][1] * tick, rates)


def _are_in_order(times: list[Any]) -> bool:
    """A bare stream has no times, and those of streams that were joined begin again."""
    if not times or None in times or len(set(times)) <= len(times) / 2:
        return False
    return all(a < b for a, b in zip(times, times[MAX_REORDERING + 1 :], strict=False))


def plays_in_browsers(path: AnyPath) -> bool:
    with open_video(path, _FROM_THE_START) as container:
        context = container.streams.video[0].codec_context
        is_plain = context.pix_fmt in ("yuv420p", "yuvj420p") and "4:" not in str(context.profile)
        is_known = context.name in _BROWSER_CODECS.get(suffix_of(path), ())
        return is_known and (is_plain or context.name == "gif")


def played_frames(path: AnyPath) -> Iterator[Pixels]:
    """Yield ``(H, W, 3)`` arrays of one size, at the rate that `probe` gives."""
    fps, count, is_even = probe(path)
    if is_even or fps is None:
        return (frame for _, frame in _timed_frames(path))
    return evenly(_timed_frames(path), fps, count)


def fitting_frames(path: AnyPath) -> Iterator[Pixels]:
    """`played_frames`, for those who keep them all. A small file may stand for any number."""
    yield from fitting(played_frames(path), probe(path).num_frames, path)


def fitting(frames: Iterable[Pixels], count: int, path: AnyPath) -> Iterator[Pixels]:
    for number, frame in enumerate(frames):
        if not number:
            what = f"The {count:,} frames of {path}"
            remedy = "Take a part or a smaller size with torchrl-video convert"
            check_read_size(count * frame.nbytes, what, remedy)
        yield frame


def read_frames(path: AnyPath) -> Pixels:
    """Return all frames of a file as one ``(T, H, W, 3)`` array."""
    return joined(fitting_frames(path), path)


def joined(frames: Iterable[Pixels], path: AnyPath) -> Pixels:
    content = bytearray()  # Grows in place, where a list and a stack would take twice the memory.
    shape = None
    for frame in frames:
        shape = frame.shape
        content += frame.tobytes()
    if shape is None:
        raise ValueError(f"{path} holds no frames.")
    return np.frombuffer(content, np.uint8).reshape(-1, *shape)


def _timed_frames(path: AnyPath) -> Iterator[tuple[float, Pixels]]:
    errors: list[str] = []
    show, start, time = None, 0.0, 0.0
    with open_video(path, _FROM_THE_START) as container:
        stream: Any = container.streams.video[0]
        for frame in _frames(container, errors):
            if show is None:
                show, start = _screen(stream, frame), frame.time or 0.0
            time = time if frame.time is None else frame.time - start
            yield time, show(frame)
    if errors and show is None:
        raise ValueError(f"{path} is damaged: {errors[0]}.")
    if errors:
        warn(f"{path} is cut short or damaged ({errors[0]}). The frames that decode were taken.")


def _packets(container: InputContainer, errors: list[str]) -> Iterator[Any]:
    try:
        for packet in container.demux(video=0):
            if packet.is_corrupt:
                errors.append("A frame is incomplete")
            yield packet
    except av.FFmpegError as error:
        errors.append(str(error.strerror))


def _frames(container: InputContainer, errors: list[str]) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    for packet in _packets(container, errors):
        try:
            yield from packet.decode()
        except av.FFmpegError as error:
            errors.append(str(error.strerror))
    with suppress(av.FFmpegError):  # After an error, the decoder still holds some.
        for frame in stream.codec_context.decode(None):
            frame.time_base = stream.time_base
            yield frame


def _screen(stream: Any, first: av.VideoFrame) -> Callable[[av.VideoFrame], Pixels]:
    aspect = stream.sample_aspect_ratio or 1
    size = round(first.width * max(1, aspect)), round(first.height / min(1, aspect))
    is_transposed, across, down = _turn(first)
    reformatter, context = VideoReformatter(), stream.codec_context

    def show(frame: av.VideoFrame) -> Pixels:
        if is_unusual(frame, context):
            rgb = unusual_to_rgb(reformatter, frame, context, size)
        else:
            rgb = cast(Pixels, to_rgb(reformatter, frame, size).to_ndarray())
        return (rgb.swapaxes(0, 1) if is_transposed else rgb)[::down, ::across]

    return show


def _turn(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether its display matrix swaps the axes, and the direction of each after that."""
    matrix: Any = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (
        (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32, 5).tolist()
    )
    is_transposed = abs(b) > abs(a)
    across, down = (c, b) if is_transposed else (a, d)
    return is_transposed, -1 if across < 0 else 1, -1 if down < 0 else 1
