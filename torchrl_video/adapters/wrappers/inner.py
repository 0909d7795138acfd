"""What the wrappers inside ours do to the episodes of a Gymnasium env."""

import re
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from torchrl_video.adapters.loop.arrays import is_per_env

_MONITORS = {"Monitor", "RecordEpisodeStatistics"}


def resets_itself(env: Any) -> bool:
    """Whether a single env spends the step after an episode's end on its reset."""
    return "Autoreset" in _names(env)


def splits_games(env: Any) -> bool:
    """Whether it ends an episode with each life, while a monitor further in reports whole games."""
    names = _names(env)
    return "EpisodicLifeEnv" in names and not _MONITORS.isdisjoint(
        names[names.index("EpisodicLifeEnv") :]
    )


def has_report(info: Any) -> Any:
    """Whether a monitor has reported an episode in this step, for one env or for each."""
    if is_per_env(info):
        return np.array([has_report(own) for own in info])
    if (last := info.get("final_info")) is not None:
        return has_report(last)
    return info.get("_episode", "episode" in info)


def _names(env: Any) -> list[str]:
    """From the outside in. Those of a vector env are its first sub-env's."""
    is_vector = isinstance(base := env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
    return re.findall(r"<(\w+)", base.call("__str__")[0] if is_vector else str(env))
