"""A stored episode as clips: one for each camera, with its rewards and actions as curves."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from torchrl_video._records import changed
from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.dtypes import can_convert, values_of
from torchrl_video.episode_files.layout import ROWS
from torchrl_video.episode_files.manifest import NAME, Manifest, blocks_of, check_file
from torchrl_video.episode_files.names import identity
from torchrl_video.episode_files.pictures import stored_pictures
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.curves import Computed, Curve

_MOST_VALUES = 64


def camera_clip(folder: AnyPath, manifest: Manifest, name: str | None) -> Clip:
    """That of the video with this name, or of none."""
    clip = changed(manifest.clip, id=manifest.clip.id or identity(folder))
    if name is None:
        return clip
    clip = changed(clip, num_frames=manifest.true_observations)._at(folder / name)
    return changed(clip, _pictures=stored_pictures)


def clips_of(folder: AnyPath) -> list[Clip]:
    """The file of an episode without images is its manifest."""
    manifest = Manifest.read(folder)
    videos = {name: own.image for name, own in manifest.layout.files.items() if own.image}
    clips = [camera_clip(folder, manifest, name) for name in videos]
    if len(clips) > 1:
        clips = [
            changed(clip, tag=f"{clip.tag}/{'.'.join(image.key)}", id=clip.id + f".{n}" * (n > 0))
            for n, (clip, image) in enumerate(zip(clips, videos.values(), strict=True))
        ]
    clips = clips or [camera_clip(folder, manifest, None)._at(folder / NAME)]
    widths = {
        column.key: width
        for column in manifest.layout.columns
        if can_convert(column.dtype) and (width := math.prod(column.shape))
    }

    def curve(keys: Sequence[Key], width: int) -> Curve:
        read = partial(_read_curve, folder, keys)
        return Curve(Computed(read, width * (manifest.steps + 1)), width)

    earned = [key for key in manifest.layout.counted_rewards(manifest.reward_key) if key in widths]
    actions = {
        "/".join(key): curve([key], width)
        for key, width in widths.items()
        if "action" in key and key[0] != "next" and width <= _MOST_VALUES
    }
    rewards = curve(earned, 1) if earned else None
    return [changed(clip, _rewards=rewards, _curves=actions) for clip in clips]


def _read_curve(folder: AnyPath, keys: Sequence[Key]) -> bytes:
    """A reward belongs to the frame after its step, and an action to the one before."""
    manifest = Manifest.read(folder)
    content = b"".join(blocks_of(check_file(folder / ROWS, manifest), 0, manifest.files[ROWS][0]))
    rows = np.frombuffer(content, np.uint8).reshape(manifest.steps, -1)
    values = np.hstack(
        [
            values_of(rows[:, place].copy(), column).real.astype(float)
            for column, place in manifest.layout.places
            if column.key in keys
        ]
    )
    if keys[0][0] == "next":
        return np.append(0, values.sum(1)).astype("<f4").tobytes()
    return np.append(values, np.full(values.shape[1], np.nan)).astype("<f4").tobytes()
