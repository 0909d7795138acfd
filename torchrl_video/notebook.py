"""Videos side by side in a notebook."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchrl_video._checks import parse_fps
from torchrl_video.episodes.dataset import EpisodeDataset
from torchrl_video.frames.sequence import is_rgb_frame, refuse_tensordict, rgb_frames
from torchrl_video.media.encoding import TENSOR_SUFFIXES, Encoding
from torchrl_video.media.inline import file_figure, frames_figure, row_of
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.index_reader import list_clips
from torchrl_video.runs.tensors import read_tensor
from torchrl_video.stores.reading import readable


@dataclass(frozen=True)
class Shown:
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.html


def show(
    videos: Any, *, titles: Sequence[str] | None = None, fps: float | None = None
) -> Shown | None:
    """Play videos side by side. Their bytes are kept in the notebook.

    IPython displays them at once. Elsewhere this returns an object with ``_repr_html_``.

    Args:
        videos: A `Clip`, a path or a tensor as for `write_video`; a list of those; a dict of
            them by title; a run folder; or an `EpisodeDataset`. The videos of an
            ``(N, T, C, H, W)`` batch stand side by side.
        titles: One for each video. A clip's default is its tag, step and return.
        fps: Defaults to each file's own, else 30.
    """
    rate = None if fps is None else parse_fps(fps)
    refuse_tensordict(videos)
    if isinstance(videos, Mapping):
        titles, videos = list(videos) if titles is None else titles, list(videos.values())
    elif isinstance(videos, EpisodeDataset):
        videos = videos.episodes
    elif isinstance(videos, str | os.PathLike) and readable(videos).is_dir():
        videos = list_clips(videos)
    elif isinstance(videos, list | tuple) and videos and all(map(is_rgb_frame, videos)):
        videos = [videos]
    is_many = isinstance(videos, list | tuple) or len(getattr(videos, "shape", ())) == 5
    listed = list(videos) if is_many else [videos]
    if not listed:
        raise ValueError("videos is empty, so there is nothing to show.")
    if titles is None:
        names = [video._title if isinstance(video, Clip) else None for video in listed]
    else:
        names = [titles] if isinstance(titles, str) else [str(title) for title in titles]
    if len(names) != len(listed):
        raise ValueError(f"There are {len(listed)} videos and {len(names)} titles. Give one each.")
    shown = Shown(row_of(_figure(*pair, rate) for pair in zip(listed, names, strict=True)))
    ipython = sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return shown
    ipython.display.display(shown)
    return None


def _figure(video: Any, title: str | None, fps: float | None) -> str:
    if isinstance(video, Clip):
        return video._figure(title, fps)
    if isinstance(video, str | os.PathLike):
        path = readable(video)
        if path.suffix not in TENSOR_SUFFIXES:
            return file_figure(path, title, fps)
        video = read_tensor(path)
    return frames_figure(rgb_frames(video), title, fps or Encoding.fps)
