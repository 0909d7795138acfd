"""What Stable-Baselines3's ``VecEnv`` says, in the form that Gymnasium has it."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from torchrl_video.adapters.loop.info import with_seeds


def has_subenvs(venv: VecEnv) -> bool:
    return isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv)


def metadata_of(venv: VecEnv) -> Any:
    base = venv.unwrapped
    return base.get_attr("metadata", 0)[0] if has_subenvs(venv) else getattr(base, "metadata", {})


def overrides(venv: VecEnv, method: str) -> bool:
    """Whether it, or anything that it wraps, has a method other than the library's."""
    usual = [getattr(kind, method) for kind in (VecEnv, VecEnvWrapper, DummyVecEnv, SubprocVecEnv)]
    is_own = getattr(type(venv), method) not in usual
    return is_own or (isinstance(venv, VecEnvWrapper) and overrides(venv.venv, method))


def reset(venv: VecEnv) -> tuple[Any, Any]:
    """Return its observation, and the infos with their seeds."""
    seeds = list(getattr(venv.unwrapped, "_seeds", [None] * venv.num_envs))  # It uses them up.
    observation = venv.reset()
    return observation, with_seeds(_reset_infos(venv), seeds, venv.num_envs)


def next_options(venv: VecEnv) -> list[Any]:
    """Those that the next reset gives to each env, and uses up."""
    return [own or None for own in getattr(venv.unwrapped, "_options", [None] * venv.num_envs)]


def outcome(venv: VecEnv, dones: Any, infos: Any) -> tuple[Any, Any, Any]:
    """The ``terminated``, ``truncated`` and ``info`` of a step."""
    dones = np.asarray(dones, bool)
    truncated = dones & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
    if dones.any():
        infos = [
            {**first, "final_info": info} if is_done else info
            for info, first, is_done in zip(infos, _reset_infos(venv), dones, strict=True)
        ]
    return dones & ~truncated, truncated, infos


def last_observations(infos: Any) -> list[Any]:
    return [info.get("terminal_observation") for info in infos]


def _reset_infos(venv: VecEnv) -> Any:
    """A ``VecEnv`` of another library need not have them."""
    return getattr(venv.unwrapped, "reset_infos", None) or [{}] * venv.num_envs
