"""Reads from an env's wrappers whether its observation is a stack of frames."""

from typing import Any

from torchrl_video.compat.modules import is_a
from torchrl_video.frames.layout import Stack


def stack_of(env: Any) -> Stack | None:
    """The wrappers inside workers are out of reach."""
    space = getattr(env, "single_observation_space", None) or env.observation_space
    if len(shape := space.shape or ()) != 3:
        return None
    while env is not None:
        if is_a(env, "gymnasium.wrappers.FrameStackObservation"):
            return Stack(env.stack_size, -3) if env.observation_space.shape == shape else None
        if is_a(env, "stable_baselines3.common.vec_env.VecFrameStack"):
            is_transposed = env.observation_space.shape != shape
            is_first = env.stacked_obs.channels_first or is_transposed
            return Stack(env.stacked_obs.n_stack, -3 if is_first else -1)
        own = vars(env)
        env = own["envs"][0] if own.get("envs") else own.get("venv", own.get("env"))
    return None
