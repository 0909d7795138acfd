"""What Gymnasium's vector envs, and those that follow them, say and show."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from torchrl_video.adapters.loop.events import AutoReset
from torchrl_video.adapters.wrappers.subenvs import Subenvs, picture_in
from torchrl_video.scenes.context import rendered

_MODE = "autoreset_mode"


def autoreset_of(env: Any) -> AutoReset:
    """The metadata come last, as they are often wrong.

    ManiSkill's say the same whatever ``auto_reset`` is. Up to Gymnasium 1.3, all vector envs of
    one class of env share theirs.
    """
    if isinstance(resets := getattr(env, "auto_reset", None), bool):
        return AutoReset.SAME_STEP if resets else AutoReset.DISABLED
    stated = env.metadata.get(_MODE)
    if not isinstance(env, VectorWrapper):
        stated = getattr(env, _MODE, None) or stated
    elif stated is None or stated == env.env.metadata.get(_MODE):  # Else it changes the mode.
        return autoreset_of(env.env)
    return AutoReset.NEXT_STEP if stated is None else AutoReset.parse(stated)


def has_subenvs(env: Any) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def seeds_of(env: Any, seed: Any) -> Any:
    """One for each env, if each gets its own. Other batches draw for all from one generator."""
    if seed is None or np.ndim(seed):
        return seed if seed is None or len(seed) == env.num_envs else None
    is_own = has_subenvs(env) or env.num_envs == 1
    return [seed + n for n in range(env.num_envs)] if is_own else None


def options_of(env: Any, options: dict[str, Any] | None) -> dict[str, Any] | None:
    """Those that each single env gets. For other batches they are about the whole."""
    own = {name: value for name, value in (options or {}).items() if name != "reset_mask"}
    return own if own and has_subenvs(env) else None


def reset_mask(env: Any, options: dict[str, Any] | None) -> Any:
    """Read it before the env does, which removes it from the caller's dict."""
    if options and options.get("env_idx") is not None and not has_subenvs(env):  # ManiSkill's way.
        chosen = set(map(int, options["env_idx"]))
        return [index in chosen for index in range(env.num_envs)]
    return None if options is None else options.get("reset_mask")


def final_observation(info: Any) -> Any:
    if isinstance(info, list):  # After DictInfoToList.
        found = [final_observation(own) for own in info]
        return found if any(own is not None for own in found) else None
    return info.get("final_obs", info.get("final_observation"))


def renders_singly(env: Any) -> bool:
    """Whether its frames are those of its single envs, untouched."""
    while isinstance(env, VectorWrapper) and type(env).render is VectorWrapper.render:
        env = env.env
    return type(env).render in (SyncVectorEnv.render, AsyncVectorEnv.render)


def subenvs_of(env: Any) -> Subenvs | None:
    return Subenvs.of(env.unwrapped) if renders_singly(env) else None


def render_some(env: Any, indices: list[int], reached: dict[Any, Subenvs | None]) -> Any:
    """``reached`` is the caller's to keep, since it takes a call of each worker to reach them."""
    if len(indices) < env.num_envs and env not in reached:
        reached[env] = subenvs_of(env)
    subenvs = reached.get(env)
    return render_batch(env, indices) if subenvs is None else subenvs.render(indices)


def render_batch(env: Any, indices: list[int]) -> Any:
    frames = rendered(env)
    frames = [*map(picture_in, frames)] if isinstance(frames, list | tuple) else picture_in(frames)
    if indices == list(range(len(frames))):
        return frames
    if len(frames) != env.num_envs:
        raise ValueError(
            f"The env rendered {len(frames)} frames or rows of pixels for its {env.num_envs} envs. "
            "If it draws one picture, use a Recorder with env_indices=[0]."
        )
    return [frames[index] for index in indices]
