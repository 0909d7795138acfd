"""Runs a function on the envs inside the workers of batched envs and collectors."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from torchrl.collectors import BaseCollector
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv
from torchrl.envs.batched_envs import _dispatch_caller_parallel

T = TypeVar("T")

_ATTRIBUTE = "_torchrl_video_call"


def has_workers(env: Any) -> bool:
    return isinstance(env, SerialEnv | ParallelEnv)


def in_workers(owner: Any, function: Callable[[Any], T]) -> list[T]:
    """Call ``function`` on each worker's env or collector. It must be picklable.

    An error is raised here once every worker has had its turn, and kills none of them.
    """
    if isinstance(owner, SerialEnv):
        outcomes = [_attempt(function, env) for env in owner._envs]
    elif isinstance(owner, ParallelEnv):
        _dispatch_caller_parallel("__setattr__", owner)(_ATTRIBUTE, _on_caller)
        outcomes = _dispatch_caller_parallel(_ATTRIBUTE, owner)(function)
    else:
        count = owner.num_workers if hasattr(owner, "procs") else len(owner.remote_collectors)
        owner.map_fn("__setattr__", [(_ATTRIBUTE, _on_caller)] * count)
        outcomes = owner.map_fn(_ATTRIBUTE, [(function,)] * count)
    for index, (_, error) in enumerate(outcomes):
        if error is not None:
            raise RuntimeError(f"In worker {index}: {error}")
    return [result for result, _ in outcomes]


def _on_caller(function: Callable[[Any], Any]) -> tuple[Any, str | None]:
    """In a worker, which calls attributes by name and does not pass them its env."""
    caller = sys._getframe(1).f_locals
    target = caller.get("env", caller.get("self"))
    if not isinstance(target, EnvBase | BaseCollector):
        return None, "this version of TorchRL runs its workers in a way that is not supported"
    return _attempt(function, target)


def _attempt(function: Callable[[Any], Any], target: Any) -> tuple[Any, str | None]:
    try:
        return function(target), None
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"
