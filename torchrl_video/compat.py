"""All that is private to TorchRL, tensordict, torch and Gymnasium, or differs between releases.

Importing this module imports none of them. An object can only be of a class whose module is
loaded, so classes are looked up by name among the loaded modules. Nothing in them is patched.
"""

import inspect
import multiprocessing
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from pkgutil import resolve_name
from types import FrameType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

LOGGERS = "torchrl.record.loggers"
CSV_LOGGER = f"{LOGGERS}.csv.CSVLogger"
MLFLOW_LOGGER = f"{LOGGERS}.mlflow.MLFlowLogger"
TENSORBOARD_LOGGER = f"{LOGGERS}.tensorboard.TensorboardLogger"
TRACKIO_LOGGER = f"{LOGGERS}.trackio.TrackioLogger"
WANDB_LOGGER = f"{LOGGERS}.wandb.WandbLogger"

EVALUATOR = "torchrl.collectors.Evaluator"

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


def loaded(path: str) -> Any:
    """What ``"module.name"`` stands for, or ``None`` if its module has not been imported."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def is_a(value: object, path: str) -> bool:
    kind = loaded(path)
    return kind is not None and isinstance(value, kind)


# The start method of multiprocessing, which importing TorchRL sets to spawn

_undone: list[str] = []


@contextmanager
def same_start_method() -> Iterator[None]:
    """Around what may import TorchRL into a program that has no use for it."""
    is_unset = multiprocessing.get_start_method(allow_none=True) is None
    is_ours = is_unset and (bool(_undone) or "torchrl" not in sys.modules)
    redo_start_method()  # Locks that are made for spawned workers serve forked ones too.
    try:
        yield
    finally:
        if is_ours and (chosen := multiprocessing.get_start_method(allow_none=True)):
            _undone.append(chosen)
            multiprocessing.set_start_method(None, force=True)


def redo_start_method() -> None:
    """For a program that turns out to use TorchRL, whose own import would now do nothing."""
    if _undone and multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method(_undone.pop(), force=True)


# What a release may lack


class Feature(NamedTuple):
    """Something that works if ``probe`` exists, as it does since a release of its package."""

    name: str
    probe: str
    since: str

    @property
    def is_present(self) -> bool:
        try:
            with same_start_method():
                resolve_name(self.probe)
        except (ImportError, AttributeError):
            return False
        return True

    @property
    def reason(self) -> str:
        package = re.split("[.:]", self.probe)[0]
        return (
            f"{self.name} needs {self.probe.replace(':', '.')}, which {package} "
            f"{metadata.version(package)} does not have. It is in {package} {self.since}."
        )

    def require(self) -> None:
        if not self.is_present:
            raise RuntimeError(self.reason)


_TRANSFORM = "torchrl.envs:Transform"
HOOKS = tuple(
    Feature("Recording an env", f"{_TRANSFORM}.{hook}", "0.11 to 0.15")
    for hook in ("_step", "_reset", "_inv_call", "_reset_env_preprocess", "set_container")
)
COLLECTOR_WORKERS = Feature(
    "Dumping the workers of a multi-process collector",
    "torchrl.collectors:MultiCollector.map_fn",
    "0.13 to 0.15",
)
ENV_WORKERS = Feature(
    "Reaching the workers of a ParallelEnv",
    "torchrl.envs.batched_envs:_dispatch_caller_parallel",
    "0.11 to 0.15",
)
NATIVE_RESETS = Feature(
    "Following an env that TorchRL leaves to reset itself",
    f"{_TRANSFORM}._reset_on_native_autoreset",
    "0.13 to 0.15",
)
PLAIN_LOAD = Feature(
    "Opening saved rows without weights_only=False",
    "tensordict._reductions:_LockedSchema",
    "0.15",
)
FEATURES = (
    *HOOKS,
    COLLECTOR_WORKERS,
    ENV_WORKERS,
    NATIVE_RESETS,
    PLAIN_LOAD,
    Feature(
        "The warning of a recorder in a worker that no dump reaches",
        f"{_TRANSFORM}._check_batched_worker_compat",
        "0.13 to 0.15",
    ),
    Feature("Dumping an evaluator", "torchrl.collectors:Evaluator", "0.12 to 0.15"),
    Feature("CSVLogger.log_metrics", f"{LOGGERS}:Logger.log_metrics", "0.12 to 0.15"),
    Feature("CSVLogger.state_dict", f"{LOGGERS}:Logger.state_dict", "0.14 to 0.15"),
    Feature("CSVLogger.with_prefix", f"{LOGGERS}:Logger.with_prefix", "0.15"),
    Feature("A logger in its own process", f"{LOGGERS}.process:ProcessLogger", "0.14 to 0.15"),
)


def lack_of(name: str) -> str | None:
    """Why the feature of this name is missing, if it is one and is missing."""
    return next((f.reason for f in FEATURES if f.name == name and not f.is_present), None)


# Tensors and tensordicts


def tensor_without_data(kind: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """An instance of a tensor subclass that handles every operation itself."""
    return kind._make_wrapper_subclass(kind, shape, dtype=dtype)


def map_tensors(kind: type, function: Callable[[Any], Any], nested: Any) -> Any:
    return loaded("torch.utils._pytree.tree_map_only")(kind, function, nested)


def get_entry(td: Any, key: tuple[str, ...]) -> Any:
    """``td.get(key, None)``, without the microseconds that it spends on its arguments."""
    return td._get_str(key[0], None) if len(key) == 1 else td.get(key, None)


def write_count(tensor: Any) -> int | None:
    """How often a tensor has been changed in place, unless torch does not count that."""
    return None if tensor.is_inference() else int(tensor._version)


def module_metadata(state_dict: Any, prefix: str) -> dict[str, Any] | None:
    """What torch stores with a state dict for one module, unless it is a plain dict."""
    return getattr(state_dict, "_metadata", {}).get(prefix[:-1])


# Envs and transforms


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


# Workers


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


def call_some_workers(env: Any, method: str, indices: list[int]) -> list[Any]:
    """Gymnasium's ``AsyncVectorEnv.call``, which would ask every worker, for only some."""
    for index in indices:
        env.parent_pipes[index].send(("_call", (method, (), {})))
    replies = {index: env.parent_pipes[index].recv() for index in indices}
    env._raise_if_errors([replies.get(index, (None, True))[1] for index in range(env.num_envs)])
    return [replies[index][0] for index in indices]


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
        warnings.warn(
            f"TorchRL {metadata.version('torchrl')} does not tell the workers of a ParallelEnv "
            "their numbers, so source.worker is None. It does in 0.12 to 0.15. Append the recorder "
            "to the ParallelEnv itself to tell its envs apart.",
            stacklevel=1,
        )
    return arguments.get("worker_idx")


# Loggers


class Service(NamedTuple):
    """A logger in another process.

    Attributes:
        kind: The class of the logger that does the work.
        arguments: What it was built with, as far as that is known here.
    """

    kind: type
    arguments: dict[str, Any]


def split_prefix(logger: Any) -> tuple[str, Any]:
    """What ``with_prefix`` puts before each name, and the logger inside."""
    if type(logger) is loaded(f"{LOGGERS}.common.PrefixLogger"):
        return f"{logger.prefix}/", logger._logger
    return "", logger


def service_of(logger: Any) -> Service | None:
    kind = getattr(logger, "__dict__", {}).get("_service_cls")
    if kind is None:
        is_client = is_a(logger, f"{LOGGERS}._service._LoggerClient")
        return Service(_kind_behind(logger), {}) if is_client else None
    if not is_a(logger, f"{LOGGERS}.process.ProcessLogger"):
        return Service(kind, {})
    signature = inspect.signature(kind.__init__)
    bound = signature.bind(None, *logger._logger_args, **logger._logger_kwargs)
    bound.apply_defaults()
    return Service(kind, dict(bound.arguments))


def _kind_behind(client: Any) -> type:
    """A bare client does not know its logger's class, but can ask for its repr."""
    shown = repr(client).partition("(")[0]
    for path in (MLFLOW_LOGGER, TENSORBOARD_LOGGER, TRACKIO_LOGGER, WANDB_LOGGER):
        module, _, name = path.rpartition(".")
        if name == shown:
            kind: type = getattr(import_module(module), name)
            return kind
    return type(client)


def has_step_metrics(wandb_logger: Any) -> bool:
    """Whether a WandbLogger has logged with a step metric for each group."""
    return bool(wandb_logger._step_registry)


def check_minari_reads_pixels() -> None:
    """One release of Minari takes every image for a JPEG file, whatever the dataset says."""
    if any(found.version == "0.5.3" for found in metadata.distributions(name="minari")):
        warnings.warn(
            "The installed Minari 0.5.3 reads images only as JPEG, so it cannot read the exact "
            "pixels of this export. Other releases can: pip install 'minari!=0.5.3'",
            stacklevel=4,
        )
