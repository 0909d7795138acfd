"""Draws an overlay beside the pictures of a stored episode."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchrl_video._warnings import warn
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.episodes.batches import read_episode
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.media import lettering
from torchrl_video.media.encoding import check_size
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays import numbers
from torchrl_video.overlays.compositor import Compositor
from torchrl_video.overlays.keys import with_parts
from torchrl_video.overlays.layout import OverlayField, OverlayLayout
from torchrl_video.overlays.numbers import ABSENT, COLUMNS, Numbers


def annotated(
    episode: StoredEpisode, pictures: Iterator[Pixels], keys: Sequence[Key], font: str | None
) -> Iterator[Pixels]:
    """Each frame is valid until the next is asked for."""
    sizes = episode.manifest.layout.entries

    def is_short(key: Key) -> bool:
        return math.prod(sizes[key].shape) <= numbers.MAX_VALUES

    entries = read_episode(episode, np.arange(episode.manifest.steps), is_short)
    fields, blocks = [], []
    actions = [key for key in entries.tensors if "action" in (key[0], key[-1]) and key[0] != "next"]
    for key in with_parts(keys, actions):
        field = OverlayField(name := "/".join(key), COLUMNS.get(name), "action" in key)
        if name not in COLUMNS:
            field, block = _shown(field, key, _values(episode, entries, key), font)
            blocks.append(block)
        fields.append(field)
    table = _table(episode, entries, blocks)[: episode.manifest.true_observations]
    first = next(pictures)
    size = (first.shape[0], first.shape[1])
    layout = OverlayLayout(tuple(fields), size, size, font=font)
    check_size(layout.size, "Pass a smaller resize.")
    compositor = Compositor(layout)
    for picture, row in zip(itertools.chain([first], pictures), table, strict=True):
        compositor.hold(picture, row[None])
        frame = compositor.release(None)
        assert frame is not None
        yield frame


def _values(episode: StoredEpisode, entries: Entries, key: Key) -> list[Any]:
    """What each frame shows: an observation that came with it, or what was written on seeing it."""
    columns: dict[Key, Any] = entries.tensors | entries.objects
    for own in (key, ("info", *key)):
        before, after = columns.get(own), columns.get(("next", *own))
        if after is not None:
            return [None if before is None else before[0], *after]
        if before is not None:
            return [*before, None]
    info = dict(episode.clip.info)
    if episode.clip.success is not None:
        info.setdefault("success", episode.clip.success)
    if (name := "/".join(key)) in info:
        return [info[name]] * (episode.manifest.steps + 1)
    found = {quoted(key[1:] if key[0] == "next" else key) for key in columns} | {*map(repr, info)}
    raise KeyError(f"overlay names {quoted(key)}. The keys are: {', '.join(sorted(found))}.")


def _shown(
    field: OverlayField, key: Key, values: list[Any], font: str | None
) -> tuple[OverlayField, Numbers]:
    if texts := {value for value in values if isinstance(value, str)}:
        if (warning := lettering.glyph_warning("".join(set("".join(texts))), font)) is not None:
            warn(warning)
        packed = {text: numbers.pack_text(text) for text in texts}
        blank = np.full(numbers.TEXT_VALUES, ABSENT)
        block = np.array([packed[v] if isinstance(v, str) else blank for v in values])
        return field._replace(letters=max(1, *map(len, texts))), block
    try:
        rows = [None if v is None else torch.as_tensor(v).double().flatten() for v in values]
    except (TypeError, RuntimeError):
        raise TypeError(
            f"overlay takes real numbers and text, and {quoted(key)} is neither."
        ) from None
    count = max((len(row) for row in rows if row is not None), default=1)
    if not 0 < count <= numbers.MAX_VALUES:
        raise ValueError(
            f"{quoted(key)} has {count} values, and overlay takes 1 to {numbers.MAX_VALUES}."
        )
    block = np.array([np.full(count, ABSENT) if row is None else row.numpy() for row in rows])
    return field._replace(values=count), block


def _table(episode: StoredEpisode, entries: Entries, blocks: list[Numbers]) -> Numbers:
    clip, steps = episode.clip, episode.manifest.steps
    head = np.zeros((steps + 1, numbers.FIRST_KEY + 2 * len(blocks)))
    counted = episode.manifest.layout.counted_rewards(episode.manifest.reward_key)
    parts = (entries.tensors[key].double().reshape(steps, -1).sum(1).numpy() for key in counted)
    rewards = sum(parts, np.zeros(steps))
    head[:, numbers.REWARD] = [ABSENT, *rewards]
    head[1:, numbers.RETURN] = rewards.cumsum()
    head[:, numbers.STEP] = np.arange(steps + 1)
    if (missed := (clip.episode_length or steps) - steps) and clip.episode_return is not None:
        head[:, numbers.STEP] += missed  # It is the rest of an episode.
        head[:, numbers.RETURN] += clip.episode_return - rewards.sum()
    if clip.terminated or clip.complete:
        head[-1, numbers.OUTCOME] = numbers.TERMINATED if clip.terminated else numbers.TRUNCATED
    start = head.shape[1]
    for number, block in enumerate(blocks):
        place = numbers.FIRST_KEY + 2 * number
        head[:, place : place + 2] = start, block.shape[1]
        start += block.shape[1]
    return np.hstack([head, *blocks])
