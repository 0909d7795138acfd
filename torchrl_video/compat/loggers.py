"""What is private to TorchRL's loggers."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from torchrl_video.compat.modules import is_a, loaded

LOGGERS = "torchrl.record.loggers"
CSV_LOGGER = f"{LOGGERS}.csv.CSVLogger"
MLFLOW_LOGGER = f"{LOGGERS}.mlflow.MLFlowLogger"
TENSORBOARD_LOGGER = f"{LOGGERS}.tensorboard.TensorboardLogger"
TRACKIO_LOGGER = f"{LOGGERS}.trackio.TrackioLogger"
WANDB_LOGGER = f"{LOGGERS}.wandb.WandbLogger"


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


def call_in_service(client: Any, function: Callable[[Any], None], argument: Any) -> None:
    """Call a module's function in a logger's own process, where the tracker's run is.

    A client forwards any ``log_*`` call, so the logger gets the function under such a name.
    """
    client._submit("__setattr__", ("log_torchrl_video", function), {}, wait=True)
    client.log_torchrl_video(argument)
