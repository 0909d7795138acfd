"""Decodes our own files, frame for frame. Any damage is an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from torchrl_video.media.pixels import Pixels
from torchrl_video.media.versions import ANY_METADATA, to_rgb
from torchrl_video.paths import AnyPath


@contextmanager
def open_video(path: AnyPath, options: dict[str, str] | None = None) -> Iterator[InputContainer]:
    # An open file keeps FFmpeg from reading the name as a URL or a pattern.
    options = {"protocol_whitelist": "none", **(options or {})}  # A playlist names other files.
    with path.open("rb") as file:
        try:
            with av.open(file, "r", container_options=options, **ANY_METADATA) as container:
                if not container.streams.video:
                    raise ValueError(f"{path} has no video stream.")
                # A decoder may wait for the garbage collector. With threads, it would hang or
                # crash a process that is forked meanwhile.
                container.streams.video[0].codec_context.thread_count = 1
                yield container
        except (av.FFmpegError, OSError, OverflowError) as error:
            raise ValueError(f"{path} is not a video, or is damaged: {error}") from error


def iter_frames(path: AnyPath) -> Iterator[Pixels]:
    """Yield the frames of a file as ``(H, W, 3)`` arrays."""
    reformatter = VideoReformatter()
    with open_video(path) as container:
        for frame in container.decode(video=0):
            yield cast(Pixels, to_rgb(reformatter, frame, (frame.width, frame.height)).to_ndarray())
