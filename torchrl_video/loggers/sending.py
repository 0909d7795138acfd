"""Sends a video that already exists, as a tensor or a file, to any logger."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video._checks import optional_step, parse_fps, text
from torchrl_video.frames.sequence import rgb_frames
from torchrl_video.loggers import sb3
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.routing import find_destination
from torchrl_video.media.draft import encode_all
from torchrl_video.media.encoding import RAW, TENSOR_SUFFIXES, Encoding, TensorShape, suffix_of
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.playback import fitting_frames, played_frames, probe
from torchrl_video.runs.clip import Caption, Clip, file_of
from torchrl_video.runs.counting import count_clips
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import publish
from torchrl_video.runs.source import current_source
from torchrl_video.stores.reading import readable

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
    if len(outputs := sb3.outputs_of(logger)) > 1:
        video = list(video) if isinstance(video, Iterator) else video
        for output in outputs:
            log_video(output, name, video, step=step, fps=fps, caption=caption)
        return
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


def send_clip(destination: Destination, clip: Clip, retimed: bool = False) -> Clip | None:
    """Deliver a clip's file under the clip's tag, converted only if it has to be.

    Returns the clip that a folder has got.
    """
    clip, file = replace(clip._with_curves_loaded(), _original=None), clip._file
    if file is None or file.suffix in TENSOR_SUFFIXES:
        return send_frames(destination, clip, rgb_frames(clip.read(), layout="chw"))
    is_taken = suffix_of(file)[1:] in (destination.format, *destination.also_takes)
    fits = destination.max_bytes is None or file.stat().st_size <= destination.max_bytes
    if is_taken and fits and not retimed:
        return _deliver(destination, clip._at(Path(file)))
    frames = fitting_frames(file) if destination.format == RAW else played_frames(file)
    return send_frames(destination, clip, frames)


def send_frames(destination: Destination, clip: Clip, frames: Iterable[Pixels]) -> Clip | None:
    encoding = Encoding(destination.format, clip.fps, max_bytes=destination.max_bytes)
    with draft_folder(destination.folder) as folder:
        draft = encode_all(folder, encoding, frames)
        if draft is None:
            raise ValueError(f"The video {clip.tag!r} has no frames.")
        path, count = draft.seal()
        bare = TensorShape("uint8", draft.size) if encoding.format == RAW else None
        return _deliver(destination, replace(clip, num_frames=count, _bare=bare)._at(path))


def _deliver(destination: Destination, clip: Clip) -> Clip | None:
    if destination.send is None:
        assert destination.run is not None
        return publish(destination.run, Path(file_of(clip)), clip)
    sent = destination.send(clip)
    if destination.flush is not None:
        destination.flush()
    return sent


def _describe(video: Any, destination: Destination) -> Clip:
    clip = Clip(tag="", step=0, fps=destination.fps or Encoding.fps, source=current_source())
    if not isinstance(video, str | os.PathLike):
        return clip
    path = readable(video)
    fps, num_frames, _ = probe(path)
    return replace(clip, fps=fps or clip.fps, num_frames=num_frames)._at(path)


def _next_step(destination: Destination, tag: str) -> int:
    if destination.step_fn is not None:
        return destination.step_fn()
    if destination.run is not None:
        return count_clips(destination.run, tag)
    key = (destination.identity, tag)
    _sent[key] += 1
    return _sent[key] - 1
