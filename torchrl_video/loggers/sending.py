"""Sends a video that already exists, as a tensor or a file, to any logger."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torchrl_video._checks import optional_step, parse_fps, text
from torchrl_video.frames.sequence import rgb_frames
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.routing import find_destination
from torchrl_video.media.draft import encode_all
from torchrl_video.media.encoding import RAW, TENSOR_SUFFIXES, Encoding, TensorShape
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.playback import played_frames, probe
from torchrl_video.runs.clip import Caption, Clip
from torchrl_video.runs.counting import count_clips
from torchrl_video.runs.folder import draft_folder, publish
from torchrl_video.runs.source import current_source
from torchrl_video.stores.copies import readable

_sent: Counter[tuple[str, str]] = Counter()


def log_video(
    logger: Any,
    name: str,
    video: Any,
    *,
    step: int | None = None,
    fps: float | None = None,
    caption: Caption = None,
) -> None:
    """Log a video to anything that a `VideoRecorder` can record to.

    A file that the logger can take is passed on as it is, and anything else is encoded once.

    Args:
        video: A `Clip`, the path of a video file, or a tensor as for `write_video`.
        step: Defaults to the clip's, else to the number of earlier videos of this name.
        fps: Defaults to the file's, else the logger's ``video_fps``, else 30.
        caption: Text, or a function of the `Clip`. Defaults to the clip's.
    """
    given = {k: v for k, v in (("fps", fps), ("caption", caption)) if v is not None}
    is_stored = isinstance(video, Clip | str | os.PathLike)
    destination = find_destination(logger, given, describe=is_stored)
    tag = destination.name(text("name", name))
    step = optional_step(step)
    if isinstance(video, Clip):
        clip = video
    else:
        clip = _describe(video, destination)
        if step is None:
            step = _next_step(destination, tag)
    sent = replace(
        clip,
        tag=tag,
        step=clip.step if step is None else step,
        fps=clip.fps if fps is None else parse_fps(fps),
    )._captioned(caption)
    if is_stored:
        send_clip(destination, sent, retimed=sent.fps != clip.fps)
    else:
        send_frames(destination, sent, rgb_frames(video, layout=None))


def send_clip(destination: Destination, clip: Clip, retimed: bool = False) -> None:
    """Deliver a clip's file under the clip's tag, converted only if it has to be."""
    clip = replace(clip._fetched()._with_curves_loaded(), _original=None)
    if clip.path is None or clip.path.suffix in TENSOR_SUFFIXES:
        send_frames(destination, clip, rgb_frames(clip.read(), layout="chw"))
        return
    is_taken = clip.path.suffix[1:].lower() in (destination.format, *destination.also_takes)
    fits = destination.max_bytes is None or clip.path.stat().st_size <= destination.max_bytes
    if is_taken and fits and not retimed:
        _deliver(destination, clip)
    else:
        send_frames(destination, clip, played_frames(clip.path))


def send_frames(destination: Destination, clip: Clip, frames: Iterable[Pixels]) -> None:
    encoding = Encoding(destination.format, clip.fps, max_bytes=destination.max_bytes)
    with draft_folder(destination.run) as folder:
        draft = encode_all(folder, encoding, frames)
        if draft is None:
            raise ValueError(f"The video {clip.tag!r} has no frames.")
        path, count = draft.seal()
        bare = TensorShape("uint8", draft.size) if encoding.format == RAW else None
        _deliver(destination, replace(clip, path=path, num_frames=count, _bare=bare))


def _deliver(destination: Destination, clip: Clip) -> None:
    if destination.send is not None:
        destination.send(clip)
        if destination.flush is not None:
            destination.flush()
    elif destination.run is not None and clip.path is not None:
        publish(destination.run, clip.path, clip)


def _describe(video: Any, destination: Destination) -> Clip:
    clip = Clip(tag="", step=0, fps=destination.fps or Encoding.fps, source=current_source())
    if not isinstance(video, str | os.PathLike):
        return clip
    path = readable(video)
    fps, num_frames, _ = probe(path)
    return replace(clip, path=path, fps=fps or clip.fps, num_frames=num_frames)


def _next_step(destination: Destination, tag: str) -> int:
    if destination.step_fn is not None:
        return destination.step_fn()
    if destination.run is not None:
        return count_clips(destination.run, tag)
    key = (destination.identity, tag)
    _sent[key] += 1
    return _sent[key] - 1
