"""Reaches the workers of batched envs and collectors, and tells them who they are."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pkgutil import resolve_name
from types import FrameType
from typing import Any, TypeVar

from torchrl_video._warnings import warn
from torchrl_video.compat.features import ENV_WORKERS
from torchrl_video.compat.modules import is_a

T = TypeVar("T")

_SERIAL_ENV = "torchrl.envs.SerialEnv"
_PARALLEL_ENV = "torchrl.envs.ParallelEnv"
_COLLECTOR = "torchrl.collectors.BaseCollector"
_PROBES = ("get_env_metadata", "_get_metadata", "init_", "__del__")
_WORKER_LOOPS = (
    "_run_worker_pipe_shared_mem",
    "_run_worker_pipe_direct",
    "_main_async_collector",
    "_main_async_collector_impl",
)
_CALL = "_torchrl_video_call"


def has_workers(env: Any) -> bool:
    return is_a(env, _SERIAL_ENV) or is_a(env, _PARALLEL_ENV)


def in_workers(owner: Any, function: Callable[[Any], T]) -> list[T]:
    """Call ``function`` on each worker's env or collector. It must be picklable.

    An error is raised here once every worker has had its turn, and kills none of them.
    """
    if is_a(owner, _SERIAL_ENV):
        outcomes = [_attempt(function, env) for env in owner._envs]
    elif is_a(owner, _PARALLEL_ENV):
        ENV_WORKERS.require()
        method = resolve_name(ENV_WORKERS.probe)
        method("__setattr__", owner)(_CALL, _on_caller)
        outcomes = method(_CALL, owner)(function)
    else:
        count = owner.num_workers if hasattr(owner, "procs") else len(owner.remote_collectors)
        owner.map_fn("__setattr__", [(_CALL, _on_caller)] * count)
        outcomes = owner.map_fn(_CALL, [(function,)] * count)
    for index, (_, error) in enumerate(outcomes):
        if error is not None:
            raise RuntimeError(f"In worker {index}: {error}")
    return [result for result, _ in outcomes]


def _on_caller(function: Callable[[Any], Any]) -> tuple[Any, str | None]:
    """In a worker, which calls attributes by name and does not pass them its env."""
    caller = sys._getframe(1).f_locals
    target = caller.get("env", caller.get("self"))
    if not (is_a(target, "torchrl.envs.EnvBase") or is_a(target, _COLLECTOR)):
        return None, "this version of TorchRL runs its workers in a way that is not supported"
    return _attempt(function, target)


def _attempt(function: Callable[[Any], Any], target: Any) -> tuple[Any, str | None]:
    try:
        return function(target), None
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"


def call_some_env_workers(
    env: Any, method: str, kwargs: dict[str, Any], indices: list[int]
) -> list[Any]:
    """Call a method of only some of the envs in a ``ParallelEnv``."""
    for index in indices:
        env.parent_channels[index].send((method, ((), kwargs)))
    return [env.parent_channels[index].recv()[1] for index in indices]


def calling_worker(is_the_env: Callable[[Any], bool]) -> int | None:
    """An env's place in the SerialEnv that is stepping it, or else the number of the collector.

    An env has no link to either, but one of them is among the callers.
    """
    for frame in _torchrl_callers():
        caller = frame.f_locals.get("self")
        if is_a(caller, _SERIAL_ENV):
            for index, member in enumerate(caller.__dict__.get("_envs", ())):
                if is_the_env(member):
                    return index
        elif is_a(caller, _COLLECTOR):
            return getattr(caller, "_worker_idx", None)
    return None


def is_in_batched_env(is_the_env: Callable[[Any], bool]) -> bool:
    """Whether an env is that of one worker of a SerialEnv or a ParallelEnv."""
    callers = (frame.f_locals.get("self") for frame in _torchrl_callers())
    return "env_fun" in getattr(multiprocessing.current_process(), "_kwargs", {}) or any(
        is_a(caller, _SERIAL_ENV) and any(map(is_the_env, caller.__dict__.get("_envs", ())))
        for caller in callers
    )


def is_probing() -> bool:
    """Whether TorchRL has built the env that it is closing only to read its specs."""
    return any(frame.f_code.co_name in _PROBES for frame in _torchrl_callers())


def is_state_for_parent() -> bool:
    """Whether a worker is building a state dict to send, which it rebuilds from the entries."""
    return any(
        "state_dict" in (frame.f_locals.get("cmd"), frame.f_locals.get("msg"))
        for frame in _torchrl_callers()
        if frame.f_code.co_name in _WORKER_LOOPS
    )


def _torchrl_callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_bootstrap":  # Then a forked parent's.
        if frame.f_globals.get("__name__", "").startswith("torchrl."):
            yield frame
        frame = frame.f_back


def process_worker() -> int | None:
    """This process's number, if a ParallelEnv or a collector has started it as a worker."""
    arguments: dict[str, int] = getattr(multiprocessing.current_process(), "_kwargs", {})
    if "worker_idx" not in arguments and "env_fun" in arguments:
        warn(
            f"TorchRL {metadata.version('torchrl')} does not tell the workers of a ParallelEnv "
            "their numbers, so source.worker is None. It does in 0.12 to 0.15. Append the recorder "
            "to the ParallelEnv itself to tell its envs apart."
        )
    return arguments.get("worker_idx")
