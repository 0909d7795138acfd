"""Renders only some of the envs of a batch."""

from importlib import import_module
from typing import Any

from torchrl.envs import EnvBase

from torchrl_video.compat.envs import members_of, simulator_of
from torchrl_video.compat.modules import is_a
from torchrl_video.compat.workers import call_some_env_workers, has_workers
from torchrl_video.scenes.context import before_render

_VECTOR = "torchrl_video.adapters.wrappers.vectors"  # It imports Gymnasium.


def renders_singly(env: EnvBase, method: str, kwargs: dict[str, Any]) -> bool:
    """Whether the method only asks each env of the batch for its own image."""
    if len(env.batch_size) != 1 or hasattr(type(env), method) or method in vars(env):
        return False
    if has_workers(env):
        return not env.is_closed
    is_vector = is_a(simulator := simulator_of(env), "gymnasium.vector.VectorEnv")
    is_plain = is_vector and method == "render" and not kwargs
    return is_plain and import_module(_VECTOR).renders_singly(simulator)


def render_some(
    env: EnvBase, method: str, kwargs: dict[str, Any], indices: list[int], reached: dict[Any, Any]
) -> Any:
    if not has_workers(env):
        return import_module(_VECTOR).render_some(simulator_of(env), indices, reached)
    if (members := members_of(env)) is None:
        return call_some_env_workers(env, method, kwargs, indices)
    images = []
    for index in indices:
        before_render(members[index])
        images.append(getattr(members[index], method)(**kwargs))
    return images
