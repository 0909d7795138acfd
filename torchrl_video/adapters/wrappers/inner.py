"""What the wrappers inside ours do to the episodes of a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from torchrl_video.adapters.loop.arrays import is_per_env

_GAME_OVER = "was_real_done"  # Of EpisodicLifeEnv.
_MONITORED = "episode_lengths"  # Of Monitor and RecordEpisodeStatistics.


def resets_itself(env: Any) -> bool:
    """Whether a single env spends the step after an episode's end on its reset."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.Autoreset):
            return True
        env = env.env
    return False


def splits_games(env: Any) -> bool:
    """Whether it ends an episode with each life, while a monitor reports whole games."""
    if isinstance(base := env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return all(all(base.call("has_wrapper_attr", name)) for name in (_GAME_OVER, _MONITORED))
    return isinstance(env, gymnasium.Wrapper) and all(
        map(env.has_wrapper_attr, (_GAME_OVER, _MONITORED))
    )


def is_game_over(env: Any) -> bool:
    """Until then, the reset of an env that splits games only takes a step."""
    return bool(env.get_wrapper_attr(_GAME_OVER))


def has_report(info: Any) -> Any:
    """Whether a monitor has reported an episode in this step, for one env or for each."""
    if is_per_env(info):
        return np.array([has_report(own) for own in info])
    if (last := info.get("final_info")) is not None:
        return has_report(last)
    return info.get("_episode", "episode" in info)
