"""What is private to TorchRL's envs and transforms."""

import dis
import sys
import traceback
from types import FrameType
from typing import Any

from torchrl_video.compat.modules import is_a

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


def was_step_broken_off(inverse: FrameType) -> bool:
    """Whether an exception has ended the env's step that an inverse pass was made for.

    A pass that no step has followed may also have been one by hand, or have cancelled its step.
    """
    callers = [frame for frame, _ in traceback.walk_stack(inverse)]
    names = [frame.f_code.co_name for frame in callers]
    # Between `inv` and its caller is the wrapper of a decorator.
    place = names.index("inv") + 2 if "inv" in names else len(names)
    if names[place : place + 1] != ["_step"]:
        return False
    step = callers[place]
    is_running = any(frame is step for frame, _ in traceback.walk_stack(sys._getframe()))
    return not (is_running or "RETURN" in dis.opname[step.f_code.co_code[step.f_lasti]])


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


def is_trial() -> bool:
    """Whether TorchRL is rolling the env out for itself."""
    return _torchrl_caller(("check_env_specs", "init_stats")) is not None


def is_throwaway() -> bool:
    """Whether an ``EnvCreator`` has made the env only to step it once."""
    return _torchrl_caller(("init_",)) is not None


def truncating_rollout() -> int | None:
    """The most steps of the running rollout, if it is to mark its last as truncated.

    It does that in what it returns, where no transform sees it.
    """
    given = {} if (rollout := _torchrl_caller(("rollout",))) is None else rollout.f_locals
    return given.get("max_steps") if given.get("set_truncated") else None


def reset_options() -> Any:
    """Those of the running ``reset(options=)``, of which no transform is told."""
    reset = _torchrl_caller(("reset",))
    return None if reset is None else reset.f_locals.get("kwargs", {}).get("options")


def _torchrl_caller(names: tuple[str, ...]) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_bootstrap":  # Then a forked parent's.
        if frame.f_code.co_name in names and frame.f_globals.get("__name__", "").startswith(
            "torchrl."
        ):
            return frame
        frame = frame.f_back
    return None


def members_of(env: Any) -> list[Any] | None:
    """The envs of a SerialEnv."""
    return env.__dict__.get("_envs") if is_a(env, "torchrl.envs.SerialEnv") else None
