"""What is private to TorchRL's envs and transforms."""

import sys
from typing import Any

from torchrl_video.compat.modules import is_a, loaded

EVALUATOR = "torchrl.collectors.Evaluator"


def container_of(transform: Any) -> Any:
    """The env that holds a transform, or ``None``, where ``Transform.container`` may raise."""
    holder = transform
    while is_a(holder, "torchrl.envs.Transform"):
        reference = holder.__dict__.get("_container")
        holder = None if reference is None else reference()
    return holder


def is_plain_function(transform: Any) -> bool:
    """Whether a transform wraps a function, which may write any entry and declares none."""
    return type(transform).__name__ == "_CallableTransform"


def may_cancel_steps(transform: Any) -> bool:
    """Whether a transform's inverse pass is its own, and so may mask a step away."""
    is_own = type(transform)._inv_call is not loaded("torchrl.envs.Transform")._inv_call
    return is_own and not is_plain_function(transform)


def is_inverse_of_step() -> bool:
    """Whether the inverse pass that is running is an env's, and not ``transform.inv`` by hand."""
    frame: Any = sys._getframe(3)
    while frame is not None and frame.f_code.co_name != "inv":
        frame = frame.f_back
    # Between `inv` and its caller is the wrapper of a decorator.
    caller = frame and frame.f_back and frame.f_back.f_back
    return bool(caller) and caller.f_code.co_name == "_step"


def resets_natively(env: Any) -> bool:
    """Whether TorchRL leaves this env to reset itself, as it does Isaac Lab's."""
    return bool(env.__dict__.get("_torchrl_native_autoreset"))


def simulator_of(env: Any) -> Any:
    """The other library's env that a TorchRL wrapper holds, or ``None``."""
    return env.__dict__.get("_env")


def wrapper_frame_skip(env: Any) -> int:
    """How often TorchRL's wrapper steps the simulator for one step of the env."""
    return int(env.__dict__.get("wrapper_frame_skip", 1))


def evaluated_by(evaluator: Any) -> Any:
    """The collector or env that an evaluator runs, once it has one."""
    backend = evaluator._backend
    if not hasattr(backend, "_collector"):
        return backend
    return backend._env if backend._per_env or backend._collector is None else backend._collector
