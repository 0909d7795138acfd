"""The images of a stored episode, for a person to look at."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from torchrl_video.episode_files.layout import Image
from torchrl_video.episode_files.manifest import Manifest, check_file
from torchrl_video.frames.layout import guess_layout, is_stacked_last
from torchrl_video.media.pixels import Pixels
from torchrl_video.paths import AnyPath


def as_pictures(values: Pixels) -> Pixels | None:
    """``(N, ...)`` as ``(N, H, W, 3)``, if they are images."""
    shape = values.shape[1:]
    if is_stacked_last(shape) and guess_layout(shape, "hwc") == "hw":
        # Frames that are stacked on the channels, each in colour if the count allows it.
        channels = 1 if shape[-1] % 3 else 3
        stack = np.moveaxis(values.reshape(*values.shape[:-1], -1, channels), -2, 1)
        values = _tiled(stack.reshape(len(values), -1, *shape[-3:-1], channels))
    image = Image.of((), "uint8", values.shape[1:])
    return None if image is None else image.to_frames(values)


def _tiled(stack: Pixels) -> Pixels:
    count, frames, height, width, channels = stack.shape
    rows = math.ceil(frames / (columns := math.ceil(math.sqrt(frames))))
    cells = np.pad(stack, [(0, 0), (0, rows * columns - frames), *[(0, 0)] * 3])
    cells = cells.reshape(count, rows, columns, height, width, channels)
    return cells.swapaxes(2, 3).reshape(count, rows * height, columns * width, channels)


def stored_pictures(video: AnyPath) -> Iterator[Pixels]:
    """One for each observation that the env gave, from a video in an episode's folder."""
    from torchrl_video.media.reader import iter_frames

    manifest = Manifest.read(video.parent)
    image = manifest.layout.files[video.name].image
    assert image is not None
    check_file(video, manifest)
    for frame in islice(iter_frames(video), manifest.true_observations):
        if frame.shape[:2] != image.size:
            raise ValueError(f"{video} does not hold what its episode says, so one is damaged.")
        pictures = as_pictures(image.from_frame(frame).reshape(1, *image.shape))
        yield frame if pictures is None else pictures[0]
