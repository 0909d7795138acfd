"""The episodes of an export as one table of arrays."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchrl_video._progress import Bar
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import Key, is_member, without_member
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episodes.batches import in_pieces, read_episode
from torchrl_video.episodes.export import roles
from torchrl_video.episodes.export.roles import Roles, is_set, names, stored_keys
from torchrl_video.episodes.kinds import all_kinds
from torchrl_video.episodes.stored import StoredEpisode

Values = NDArray[Any]


class Piece(NamedTuple):
    """Some steps of an episode. An episode that was not finished counts as truncated.

    Attributes:
        values: With a row for each step. What the episode lacks is zero, or an empty text.
        reward: A number for each step, or a row with one for each agent.
        success: The env's own flags, if they were stored. A label that differs overrules them.
    """

    steps: Values
    values: dict[Key, Values]
    reward: Values
    terminated: Values
    truncated: Values
    success: Values | None


class Source:
    """Refuses episodes that are damaged, or that disagree in a shape.

    Attributes:
        episodes: Those that have a step to learn from. Of each, only such steps are exported.
        given: All of them, so that an error can name one by its number.
    """

    def __init__(self, episodes: Sequence[StoredEpisode]) -> None:
        for episode in episodes:
            episode.check_sizes()
        self.given, self.episodes = episodes, [e for e in episodes if e.manifest.usable_steps]
        if not self.episodes:
            raise ValueError("The dataset is empty, so there is nothing to export.")
        for episode in {id(each.manifest.layout): each for each in episodes}.values():
            read_episode(episode, np.zeros(1, np.int64))  # Before anything is built to its shapes.
        manifests = [episode.manifest for episode in self.episodes]
        self.steps, self.roles = sum(m.usable_steps for m in manifests), Roles(manifests)
        self.success_flags = {episode: roles.success_flag(episode) for episode in self.episodes}

    def arrays(self, keys: Collection[Key]) -> dict[Key, Values]:
        """An array without rows for each key, which has its dtype and shape."""
        needed = [key for key in self.roles.observations + self.roles.actions if key in keys]
        if unlike := {without_member(key) for key in needed if is_member(key)}:
            raise ValueError(
                f"The agents' {names(unlike)} differ in shape, so they make no array. "
                "Record each kind of agent as a group of its own."
            )
        found = arrays_of(self.given, keys)
        for number, episode in enumerate(self.given):
            own = stored_keys(episode.manifest)
            if missing := [key for key in needed if key not in own]:
                raise ValueError(
                    f"Episode {number} lacks {names(missing)}, which others have. "
                    "Choose alike ones with filter() or a slice."
                )
        return found

    def reward_sizes(self) -> dict[Key, int]:
        """How many numbers each entry gives to the first episode's reward."""
        first, *others = (_reward_sizes(episode.manifest) for episode in self.given)
        for number, own in enumerate(others, 1):
            if sum(own.values()) != sum(first.values()):
                raise ValueError(
                    f"Episodes 0 and {number} have rewards for different numbers of agents. "
                    "Choose alike ones with filter() or a slice."
                )
        return first

    def pieces(self, episode: StoredEpisode, arrays: dict[Key, Values]) -> Iterator[Piece]:
        manifest, flag = episode.manifest, self.success_flags[episode]
        rewards, length = roles.rewards(manifest), manifest.usable_steps
        wanted = {*arrays, *rewards, flag, ("next", "truncated")}
        verdict = episode.clip._labels.get("success")
        is_overruled = verdict is not None and (flag is None or verdict != manifest.clip.success)
        is_success = bool(verdict) and not episode.clip._goes_on  # Only its last part has the flag.
        for read, entries in in_pieces(episode, wanted.__contains__):
            if not (count := len(steps := read[read < length])):
                return
            values = {key: _values(entries, key, like, count) for key, like in arrays.items()}
            is_last = steps == length - 1
            if not manifest.has_last_observation and steps[-1] == manifest.steps - 1:
                self._repeat_last_observation(values)
            parts = [_numbers(entries, key, count) for key in rewards]
            reward = np.hstack(parts) if parts else np.zeros((count, 1))
            terminated = is_last & bool(manifest.clip.terminated)
            is_cut = is_set(_numbers(entries, ("next", "truncated"), count))
            success = None if flag is None else is_set(_numbers(entries, flag, count))
            if is_overruled:
                success = is_last & is_success
                if flag in values and flag and flag[1:] not in self.roles.observations:
                    values[flag] = np.zeros_like(values[flag])
                    values[flag][success] = 1
            yield Piece(
                steps,
                values,
                reward[:, 0] if reward.shape[1] == 1 else reward,
                terminated,
                is_last & (~terminated | is_cut),
                success,
            )

    def with_progress(self, what: str) -> Iterator[tuple[int, StoredEpisode]]:
        """Each episode with its number, and a bar on a terminal."""
        with Bar(desc=what, total=self.steps, unit="step", leave=False, disable=None) as bar:
            for number, episode in enumerate(self.episodes):
                yield number, episode
                bar.update(episode.manifest.usable_steps)

    def _repeat_last_observation(self, values: dict[Key, Values]) -> None:
        """The stored filler may lie outside the space, or be a NaN that spreads through a loss."""
        for key in self.roles.observations:
            if key in values and ("next", *key) in values:
                values[("next", *key)][-1] = values[key][-1]


def arrays_of(episodes: Sequence[StoredEpisode], keys: Collection[Key]) -> dict[Key, Values]:
    """What is no tensor in some episode is text in all."""
    texts = {key for episode in episodes for key in episode.manifest.objects}
    kinds = all_kinds(episodes, lambda key: key in keys and key not in texts)
    return {
        key: _to_numpy(torch.empty(0, *kinds[key].shape, dtype=kinds[key].dtype))
        if key in kinds
        else np.empty(0, object)
        for key in keys
    }


def reset_of(episode: StoredEpisode) -> tuple[int | None, Any]:
    """The seed and the options that lead to its first observation. A later part has neither."""
    manifest = episode.manifest
    is_later_part = (manifest.clip.episode_length or 0) > manifest.steps
    return (None, None) if is_later_part else (manifest.clip.seed, manifest.reset_options)


def as_text(value: Any) -> str:
    return "" if value is None else str(value) if isinstance(value, str) else json.dumps(value)


def _reward_sizes(manifest: Manifest) -> dict[Key, int]:
    return {key: math.prod(manifest.layout.entries[key].shape) for key in roles.rewards(manifest)}


def _values(entries: Entries, key: Key, like: Values, count: int) -> Values:
    if like.dtype == object:
        own = entries.tensors[key].tolist() if key in entries.tensors else entries.objects.get(key)
        return np.array([*map(as_text, (own or [None] * count)[:count])], object)
    if key not in entries.tensors:
        return np.zeros((count, *like.shape[1:]), like.dtype)
    return _to_numpy(entries.tensors[key][:count]).astype(like.dtype, copy=False)


def _numbers(entries: Entries, key: Key, count: int) -> Values:
    if key not in entries.tensors:
        return np.zeros((count, 1))
    return entries.tensors[key][:count].reshape(count, -1).double().numpy()


def _to_numpy(values: torch.Tensor) -> Values:
    """NumPy lacks bfloat16 and the floats of 8 bits."""
    is_short = values.is_floating_point() and values.dtype.itemsize < 4
    return (values.float() if is_short and values.dtype != torch.half else values).numpy()
