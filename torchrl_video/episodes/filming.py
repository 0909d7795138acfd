"""The frames of a stored episode's video, made from its images as a recorder makes them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrl_video._warnings import warn
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.episode_files.layout import LEAST_SIDE
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episodes.pictures import observations
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.frames.geometry import tile
from torchrl_video.frames.layout import Stack, as_views, find_layout, guess_layout, is_stacked_last
from torchrl_video.frames.mosaic import Mosaic
from torchrl_video.frames.origin import Bounds, Origin, names_depth
from torchrl_video.frames.rgb import RGBConverter, Style
from torchrl_video.frames.styles import KeyStyles
from torchrl_video.media import lettering
from torchrl_video.media.pixels import Pixels

_LEAST_BARE_SIDE = 32  # Numbers without channels are more often a table than a picture.


def chosen_images(manifest: Manifest, asked: Sequence[Key], is_mosaic: bool) -> Sequence[Key]:
    """By default the first, or all for a mosaic. The videos come first."""
    entries = manifest.layout.entries
    maps = [key for key in entries if ("next", *key) in entries and len(entries[key].shape) > 1]
    likely = [key for key in maps if _is_likely_image(key, entries[key].shape)]
    likely.sort(key=lambda key: entries[key].dtype != "uint8")
    images = list(dict.fromkeys([*(image.key for image in manifest.layout.images), *likely]))
    if not images and not (asked and set(asked) <= set(maps)):
        raise KeyError(
            "The episode was stored without images, so there is nothing to film. Record with "
            "RecordEpisodes(env, directory, render=True), or from an env whose observation has "
            "them, such as GymEnv(name, from_pixels=True), and keep them in in_keys."
        )
    if unknown := [key for key in asked if key not in maps]:
        raise KeyError(
            f"The episode has no images under {quoted(unknown[0])}. It has them under "
            f"{', '.join(map(quoted, images))}. To name several, pass in_keys and mosaic=True."
        )
    if len(asked) > 1 and not is_mosaic:
        raise ValueError("One video shows one image. Pass mosaic=True, or write one for each key.")
    return asked or (images if is_mosaic else images[:1])


def frames(episode: StoredEpisode, key: Key, style: Style) -> Iterator[Pixels]:
    """The image before the first step, and each that the env gave after one."""
    manifest, name = episode.manifest, quoted(key)
    to_rgb = RGBConverter(style, name, Origin(_bounds(manifest, key), names_depth(key)))
    left = manifest.true_observations
    for images in observations(episode, key):
        for views in _views(images, style.layout, name)[:left].unsqueeze(1):
            yield tile(to_rgb(views))[0].numpy()
        left -= len(images)
    to_rgb.levels.warn_of_range()


def mosaic_frames(
    episode: StoredEpisode, keys: Sequence[Key], styles: KeyStyles, font: str | None
) -> Iterator[Pixels]:
    """Each frame is valid until the next is asked for."""
    names, mosaic = list(map("/".join, keys)), None
    if (warning := lettering.glyph_warning(" ".join(names), font)) is not None:
        warn(warning)
    for parts in zip(*(frames(episode, key, styles.of(key)) for key in keys), strict=True):
        mosaic = mosaic or Mosaic(names, [part.shape[:2] for part in parts], font)
        yield mosaic.join([part[None] for part in parts])[0]


def _views(images: Tensor, layout: str | None, name: str) -> Tensor:
    """``(N, views, H, W, C)``. Unless a layout is given, no channel of a stack is left out."""
    shape = images.shape[1:]
    if layout is not None:
        return as_views(images, find_layout(shape, layout, name))
    layout = guess_layout(shape, "hwc")
    dim = -3 if layout == "chw" else -1
    if is_stacked_last(shape) if layout == "hw" else shape[dim] == 4:
        return Stack(shape[dim] if shape[dim] % 3 else shape[dim] // 3, dim).as_views(images)
    return as_views(images, layout)


def _is_likely_image(key: Key, shape: tuple[int, ...]) -> bool:
    if not math.prod(shape):
        return False
    size = _views(torch.empty(0, *shape), None, "").shape[2:4]
    is_bare = len(shape) == 2 and not names_depth(key)
    return min(size) >= (_LEAST_BARE_SIDE if is_bare else LEAST_SIDE)


def _bounds(manifest: Manifest, key: Key) -> Bounds | None:
    """Those of its space, unless they are only its dtype's limits."""
    dtype = manifest.layout.entries[key].dtype
    huge = min(np.iinfo(dtype).max if "int" in dtype else math.inf, 1e9)
    for space in manifest.env.get("observations", ()):
        if tuple(space["key"]) == key and space["type"] == "Box":
            low, high = np.array(space["low"], float).min(), np.array(space["high"], float).max()
            return (float(low), float(high)) if -huge < low < high < huge else None
    return None
