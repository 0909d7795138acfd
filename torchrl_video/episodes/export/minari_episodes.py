"""What Minari keeps beside an episode's steps: its infos, its metadata and the env's spec."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from torchrl_video.arrays.keys import Key, outside_next
from torchrl_video.episodes.export.minari_spaces import hdf5_name
from torchrl_video.episodes.export.source import Values, reset_of
from torchrl_video.episodes.stored import StoredEpisode

_FOR_A_BATCH = ("num_envs", "vectorization_mode", "vector_kwargs", "max_episode_steps")


def info_paths(extras: Iterable[Key]) -> dict[str, Key]:
    """The entries of ``info`` are at the top, and all others beside them if the name is free."""
    keys = dict.fromkeys(map(outside_next, extras))
    infos = {key: key[1:] for key in keys if key[0] == "info" and key[1:]}
    taken = {own[0] for own in infos.values()}
    places = {key: infos.get(key) or ("extra",) * (key[0] in taken) + key for key in keys}
    return {"/".join(["infos", *map(hdf5_name, place)]): key for key, place in places.items()}


def episode_metadata(episode: StoredEpisode) -> dict[str, Any]:
    """As attributes. Minari nests them at their slashes, so that it can give a dict of options."""
    clip, (seed, options) = episode.clip, reset_of(episode)
    plain = {"seed": seed, "success": clip.success, "complete": clip.complete}
    found: dict[str, Any] = {name: value for name, value in plain.items() if value is not None}
    info = {hdf5_name(name): value for name, value in clip.info.items()}
    for name, content in (("options", options), ("info", info or None)):
        try:
            found |= {} if content is None else dict(_attributes(name, content))
        except ValueError:
            found[f"{name}_json"] = json.dumps(content)
    return found


def reward_statistics(rewards: Values) -> dict[str, float]:
    names = ("sum", "mean", "std", "min", "max")
    return {f"rewards_{name}": float(getattr(rewards, name)()) for name in names}


@lru_cache(maxsize=16)
def env_spec(stored: str | None) -> str | None:
    """Earlier releases stored it with the wrappers that record, and with a batch's arguments."""
    if stored is None:
        return None
    spec = json.loads(stored)
    spec["additional_wrappers"] = [
        wrapper
        for wrapper in spec["additional_wrappers"]
        if not wrapper["entry_point"].startswith("torchrl_video.")
        and wrapper["name"] != "RecordVideo"
    ]
    if "vectorization_mode" in spec["kwargs"]:
        spec["max_episode_steps"] = spec["kwargs"].get(
            "max_episode_steps", spec["max_episode_steps"]
        )
        spec["kwargs"] = {k: v for k, v in spec["kwargs"].items() if k not in _FOR_A_BATCH}
    return json.dumps(spec)


def _attributes(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Raises ValueError for what would not come back as it is."""
    if isinstance(value, Mapping) and not any("/" in name for name in value):
        if not value and "/" in path:
            raise ValueError(path)
        for name, member in value.items():
            yield from _attributes(f"{path}/{name}", member)
        return
    array = np.array(value)
    is_changed = array.dtype.kind != "f" and array.tolist() != value
    if array.dtype == object or is_changed or "\\u0000" in json.dumps(value):
        raise ValueError(path)
    yield path, value
