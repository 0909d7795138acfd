"""Reaches the single envs inside a vector env, to render only some of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from torchrl_video.compat.workers import call_some_workers
from torchrl_video.scenes.context import rendered


def renders_singly(env: Any) -> bool:
    """Whether a Gymnasium vector env's frames are those of its sub-envs, untouched."""
    while isinstance(env, VectorWrapper) and type(env).render is VectorWrapper.render:
        env = env.env
    return type(env).render in (SyncVectorEnv.render, AsyncVectorEnv.render)


def render(env: Any, indices: list[int]) -> Any:
    is_local = isinstance(base := env.unwrapped, SyncVectorEnv)
    if (is_local or len(indices) < env.num_envs) and renders_singly(env):
        if is_local:
            return [rendered(base.envs[index]) for index in indices]
        return call_some_workers(base, "render", indices)
    frames = rendered(env)
    if frames is None or indices == list(range(len(frames))):
        return frames
    if len(frames) != env.num_envs:
        raise ValueError(
            f"The env rendered {len(frames)} frames or rows of pixels for its {env.num_envs} envs. "
            "If it draws one picture, use a Recorder with env_indices=[0]."
        )
    return [frames[index] for index in indices]


@contextmanager
def catching_last_frames(envs: list[Any], indices: list[int]) -> Iterator[list[Any]]:
    """For one step of envs that are reset in it: gives the frame of each before its reset."""
    frames: list[Any] = [None] * len(envs)
    originals = {index: envs[index] for index in indices}
    try:
        for index, env in originals.items():
            envs[index] = _RendersBeforeReset(env, frames, index)
        yield frames
    finally:
        for index, env in originals.items():
            envs[index] = env


class _RendersBeforeReset:
    def __init__(self, env: Any, frames: list[Any], index: int) -> None:
        self._env, self._frames, self._index = env, frames, index

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **arguments: Any) -> Any:
        self._frames[self._index] = deepcopy(rendered(self._env))
        return self._env.reset(**arguments)
