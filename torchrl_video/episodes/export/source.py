"""The episodes of an export as one table, and the part that each of their keys plays."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchrl_video._progress import Bar
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import FLAGS, SUCCESS_NAMES, Key, is_member, quoted, without_member
from torchrl_video.episodes.batches import in_pieces, read_episode
from torchrl_video.episodes.kinds import all_kinds
from torchrl_video.episodes.stored import StoredEpisode

Values = NDArray[Any]

# These stand beside the observation, but a policy that was given them would cheat or be misled.
_BOOKKEEPING = {*FLAGS, *SUCCESS_NAMES, "reward", "episode_reward", "step_count", "is_init"}
_NOT_OBSERVED = ("info", "collector", "recurrent_state")


class Piece(NamedTuple):
    """Some steps of an episode. An episode that was not finished counts as truncated.

    Attributes:
        values: With a row for each step. What the episode lacks is zero, or an empty text.
    """

    steps: Values
    values: dict[Key, Values]
    reward: Values
    terminated: Values
    truncated: Values
    success: Values


class Source:
    """Refuses episodes that are damaged, or that disagree in a shape."""

    def __init__(self, episodes: Sequence[StoredEpisode]) -> None:
        if not episodes:
            raise ValueError("The dataset is empty, so there is nothing to export.")
        for episode in episodes:
            episode.check_sizes()
        for episode in {id(each.manifest.layout): each for each in episodes}.values():
            read_episode(episode, np.zeros(1, np.int64))  # Before anything is built to its shapes.
        self.episodes, manifests = episodes, [episode.manifest for episode in episodes]
        self.steps = sum(manifest.steps for manifest in manifests)
        every = (key for m in manifests for key in (*m.layout.entries, *m.objects))
        self.keys = dict.fromkeys(sorted(set(every)))
        self.objects = {key for manifest in manifests for key in manifest.objects}
        self.has_success = any(manifest.clip.success is not None for manifest in manifests) or any(
            map(_may_be_success, self.keys)
        )

    @cached_property
    def observations(self) -> list[Key]:
        """Those that come before and after each step, and that the env declares if it does so."""
        declared = self._declared("observations")
        found = [
            key
            for key in self.keys
            if ("next", *key) in self.keys
            and key not in self.actions
            and (not declared or without_member(key) in declared)
        ]
        if () in declared:  # A Gymnasium Dict, all of which is meant for the policy.
            return found
        return [
            key
            for key in found
            if key[-1] not in _BOOKKEEPING
            and not any(part in _NOT_OBSERVED or part.startswith(_NOT_OBSERVED[-1]) for part in key)
        ]

    @cached_property
    def actions(self) -> list[Key]:
        declared, before = self._declared("actions"), [k for k in self.keys if k[0] != "next"]
        found = (
            [key for key in before if without_member(key) in declared]
            or [key for key in before if key[0] == "action"]
            or [key for key in before if key[-1] == "action" and ("next", *key) not in self.keys]
        )
        if not found:
            raise ValueError(f"The episodes have no action. They have {names(self.keys)}.")
        return found

    def _declared(self, role: str) -> set[Key]:
        envs = (episode.manifest.env for episode in self.episodes)
        return {tuple(space["key"]) for env in envs for space in env.get(role, ())}

    def under(self, prefix: Key) -> list[Key]:
        if not (found := [key for key in self.keys if key[: len(prefix)] == prefix]):
            raise KeyError(f"The episodes have no {quoted(prefix)}. They have {names(self.keys)}.")
        return found

    def arrays(self, keys: Collection[Key]) -> dict[Key, Values]:
        """An array without rows for each key, which has its dtype and shape."""
        if unlike := {without_member(key) for key in keys if is_member(key)}:
            raise ValueError(
                f"The agents' {names(unlike)} differ in shape, so they make no array. "
                "Record each kind of agent as a group of its own."
            )
        kinds = all_kinds(self.episodes, keys.__contains__)
        self._check_each_has([key for key in self.observations + self.actions if key in keys])
        return {
            key: _to_numpy(torch.empty(0, *kinds[key].shape, dtype=kinds[key].dtype))
            if key in kinds
            else np.empty(0, object)
            for key in keys
        }

    def pieces(self, episode: StoredEpisode, arrays: dict[Key, Values]) -> Iterator[Piece]:
        manifest = episode.manifest
        rewards = manifest.layout.counted_rewards(manifest.reward_key)
        success_key = _success_key(episode)
        for steps, entries in in_pieces(episode, arrays.__contains__):
            count, is_last = len(steps), steps == manifest.steps - 1
            sums = (entries.tensors[key].reshape(count, -1).double().sum(1) for key in rewards)
            terminated = is_last & bool(manifest.clip.terminated)
            truncated = is_last & (~terminated | _any(entries, ("next", "truncated"), count))
            success = _any(entries, success_key, count)
            success |= is_last & (success_key is None and bool(manifest.clip.success))
            values = {key: _values(entries, key, like, count) for key, like in arrays.items()}
            reward = sum(sums, torch.zeros(count)).double().numpy()
            yield Piece(steps, values, reward, terminated, truncated, success)

    def with_progress(self, what: str) -> Iterator[tuple[int, StoredEpisode]]:
        """Each episode with its number, and a bar on a terminal."""
        with Bar(desc=what, total=self.steps, unit="step", leave=False, disable=None) as bar:
            for number, episode in enumerate(self.episodes):
                yield number, episode
                bar.update(episode.manifest.steps)

    def _check_each_has(self, keys: list[Key]) -> None:
        for number, episode in enumerate(self.episodes):
            own = episode.manifest.layout.entries.keys() | episode.manifest.objects.keys()
            if missing := [key for key in keys if key not in own]:
                raise ValueError(
                    f"Episode {number} lacks {names(missing)}, which others have. "
                    "Choose alike ones with filter() or a slice."
                )


def names(keys: Iterable[Key]) -> str:
    return ", ".join(map(quoted, keys))


def _may_be_success(key: Key) -> bool:
    return key[0] == "next" and key[-1] in SUCCESS_NAMES


def _success_key(episode: StoredEpisode) -> Key | None:
    """The entry that tells at which steps it succeeded, if one agrees with its Clip."""
    for key in sorted(filter(_may_be_success, episode.manifest.layout.entries), key=len):
        pieces = in_pieces(episode, key.__eq__)
        if episode.clip.success in (None, any(_any(e, key, len(s)).any() for s, e in pieces)):
            return key
    return None


def _values(entries: Entries, key: Key, like: Values, count: int) -> Values:
    if like.dtype == object:
        items = entries.objects.get(key, [None] * count)
        return np.array(["" if item is None else str(item) for item in items], object)
    if key not in entries.tensors:
        return np.zeros((count, *like.shape[1:]), like.dtype)
    return _to_numpy(entries.tensors[key]).astype(like.dtype, copy=False)


def _any(entries: Entries, key: Key | None, count: int) -> Values:
    if key not in entries.tensors:
        return np.zeros(count, bool)
    return entries.tensors[key].reshape(count, -1).bool().any(1).numpy()


def _to_numpy(values: torch.Tensor) -> Values:
    """NumPy lacks bfloat16 and the floats of 8 bits."""
    is_short = values.is_floating_point() and values.dtype.itemsize < 4
    return (values.float() if is_short and values.dtype != torch.half else values).numpy()
