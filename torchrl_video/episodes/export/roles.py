"""The part that each stored entry plays: observation, action, reward, success, or none of them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.keys import FLAGS, SUCCESS_NAMES, Key, quoted, without_member
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episodes.batches import in_pieces
from torchrl_video.episodes.stored import StoredEpisode

# These stand beside the observation, but a policy that was given them would cheat or be misled.
_BOOKKEEPING = {*FLAGS, *SUCCESS_NAMES, "reward", "episode_reward", "step_count", "is_init"}
_NOT_OBSERVED = ("info", "collector", "recurrent_state")


class Roles:
    """Observations and actions are in the order of their spaces, or else in that of their names.

    Attributes:
        extras: All else, except the root's flags and reward, which each format has a place for.
    """

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        every = {key for manifest in manifests for key in stored_keys(manifest)}
        self.keys = dict.fromkeys(sorted(every, key=_by_name))
        self.objects = {key for manifest in manifests for key in manifest.objects}
        self.actions = self._actions(_declared(manifests, "actions"))
        flags = {manifest.success_key for manifest in manifests}
        self.observations = self._observations(_declared(manifests, "observations"), flags)
        paired = [*self.observations, *((flag,) for flag in FLAGS)]
        placed = {*self.actions, *paired, *(("next", *key) for key in paired)}
        if all(("next", "reward") in rewards(manifest) for manifest in manifests):
            placed.add(("next", "reward"))
        self.extras = [key for key in self.keys if key not in placed]

    def under(self, prefix: Key) -> list[Key]:
        in_order = dict.fromkeys([*self.observations, *self.actions, *self.keys])
        if not (found := [key for key in in_order if key[: len(prefix)] == prefix]):
            raise KeyError(f"The episodes have no {quoted(prefix)}. They have {names(self.keys)}.")
        return found

    def _actions(self, declared: dict[Key, int]) -> list[Key]:
        before = [key for key in self.keys if key[0] != "next"]
        found = (
            _among(declared, before)
            or [key for key in before if key[0] == "action"]
            or [key for key in before if key[-1] == "action" and ("next", *key) not in self.keys]
        )
        if not found:
            raise ValueError(f"The episodes have no action. They have {names(self.keys)}.")
        return found

    def _observations(self, declared: dict[Key, int], flags: Collection[Key | None]) -> list[Key]:
        """Those that come before and after each step, and that the env declares if it does so."""
        found = [
            key for key in self.keys if ("next", *key) in self.keys and key not in self.actions
        ]
        found = _among(declared, found) if declared else found
        return [
            key
            for key in found
            # All of a Gymnasium Dict is meant for the policy.
            if () in declared
            or key[:1] in declared.keys() - {key}
            or not _is_bookkeeping(key, flags)
        ]


def names(keys: Iterable[Key]) -> str:
    return ", ".join(map(quoted, keys))


def stored_keys(manifest: Manifest) -> set[Key]:
    return manifest.layout.entries.keys() | manifest.objects.keys()


def rewards(manifest: Manifest) -> list[Key]:
    return manifest.layout.counted_rewards(manifest.reward_key)


def success_flag(episode: StoredEpisode) -> Key | None:
    """The entry with the env's own flags of success, if they were stored."""
    manifest = episode.manifest
    entries = manifest.layout.entries
    if manifest.success_key is not None:
        return key if (key := ("next", *manifest.success_key)) in entries else None
    # Earlier releases did not name it. It has a usual name, and agrees with the outcome.
    for key in sorted((k for k in entries if k[0] == "next" and k[-1] in SUCCESS_NAMES), key=len):
        flags = np.concatenate(
            [
                is_set(piece.tensors[key].double().numpy())
                for _, piece in in_pieces(episode, key.__eq__)
            ]
        )
        if manifest.clip.success in (None, flags.any(), flags[-1]):
            return key
    return None


def is_set(flags: NDArray[Any]) -> Any:
    """For each row, whether it has a number other than 0 and NaN."""
    return np.nan_to_num(flags).reshape(len(flags), -1).any(1)


def _is_bookkeeping(key: Key, flags: Collection[Key | None]) -> bool:
    inside = (part in _NOT_OBSERVED or part.startswith(_NOT_OBSERVED[-1]) for part in key)
    return key[-1] in _BOOKKEEPING or key in flags or any(inside)


def _by_name(key: Key) -> list[tuple[int, str]]:
    """The members of a tuple are named by their places, and 10 comes after 9."""
    return [(int(part) if part.isdecimal() else -1, part) for part in key]


def _declared(manifests: Sequence[Manifest], role: str) -> dict[Key, int]:
    keys = (tuple(space["key"]) for manifest in manifests for space in manifest.env.get(role, ()))
    return {key: place for place, key in enumerate(dict.fromkeys(keys))}


def _among(declared: dict[Key, int], keys: list[Key]) -> list[Key]:
    found = (key for key in keys if without_member(key) in declared)
    return sorted(found, key=lambda key: declared[without_member(key)])
