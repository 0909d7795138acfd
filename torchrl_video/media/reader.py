"""Decodes any video that FFmpeg knows into RGB arrays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from torchrl_video.media.encoding import LOSSLESS_KEYFRAMES
from torchrl_video.media.pixels import Pixels

# swscale's default path darkens every pixel by a level or two.
_ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    # An open file keeps FFmpeg from reading the name as a URL or a pattern.
    with path.open("rb") as file:
        try:
            with av.open(file, "r") as container:
                if not container.streams.video:
                    raise ValueError(f"{path} has no video stream.")
                yield container
        except (av.FFmpegError, OSError) as error:
            raise ValueError(f"{path} is not a video, or is damaged: {error}") from error


def probe(path: Path) -> tuple[float | None, int]:
    """The frame rate of a file, if it states one, and its number of frames."""
    with _open(path) as container:
        stream = container.streams.video[0]
        rate = stream.average_rate or stream.guessed_rate
        count = sum(1 for packet in container.demux(stream) if packet.size)
        return float(rate) if rate else None, count


def plays_in_browsers(path: Path) -> bool:
    with _open(path) as container:
        context = container.streams.video[0].codec_context
        is_common = context.name in ("h264", "vp8", "vp9") and context.pix_fmt == "yuv420p"
        return context.name == "gif" or (is_common and path.suffix in (".mp4", ".webm"))


def iter_frames(path: Path) -> Iterator[Pixels]:
    """Yield the frames of a file as ``(H, W, 3)`` arrays, upright and all of one size."""
    reformatter = VideoReformatter()
    size = None
    with _open(path) as container:
        for frame in container.decode(video=0):
            size = size or (frame.width, frame.height)
            rgb = reformatter.reformat(frame, *size, "rgb24", interpolation=_ACCURATE, threads=1)
            yield np.rot90(cast(Pixels, rgb.to_ndarray()), round(frame.rotation / 90))


def read_at(path: Path, indices: Iterable[int]) -> Iterator[Pixels]:
    """Yield the frames of one of our own RGB videos at rising ``indices``, seeking over gaps."""
    reformatter = VideoReformatter()
    with _open(path) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        assert stream.average_rate is not None
        assert stream.time_base is not None
        ticks = 1 / (stream.average_rate * stream.time_base)
        frames: Iterator[av.VideoFrame] = iter(())
        group = None
        for index in indices:
            pts = round(index * ticks)
            if group != index // LOSSLESS_KEYFRAMES:
                group = index // LOSSLESS_KEYFRAMES
                container.seek(pts, stream=stream)
                frames = container.decode(stream)
            frame = next((frame for frame in frames if frame.pts == pts), None)
            if frame is None:
                raise ValueError(f"{path} is damaged: it has no frame {index}.")
            yield cast(Pixels, reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def read_frames(path: Path) -> Pixels:
    """Return all frames of a file as one ``(T, H, W, 3)`` array."""
    content = bytearray()  # Grows in place, where a list and a stack would take twice the memory.
    shape = None
    for frame in iter_frames(path):
        shape = frame.shape
        content += frame.tobytes()
    if shape is None:
        raise ValueError(f"{path} holds no frames.")
    return np.frombuffer(content, np.uint8).reshape(-1, *shape)
