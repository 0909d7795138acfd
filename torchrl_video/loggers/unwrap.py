"""Looks through TorchRL's prefix and service wrappers at the logger inside."""

import inspect
import os
import secrets
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchrl.record.loggers import MLFlowLogger, TensorboardLogger, WandbLogger
from torchrl.record.loggers._service import _LoggerClient
from torchrl.record.loggers.common import PrefixLogger
from torchrl.record.loggers.process import ProcessLogger
from torchrl.record.loggers.trackio import TrackioLogger

RESCUE_FOLDER = "undelivered_videos"

_TRACKERS = {
    kind.__name__: kind for kind in (MLFlowLogger, TensorboardLogger, TrackioLogger, WandbLogger)
}
_tokens: dict[int, tuple[str, object]] = {}


@dataclass(frozen=True)
class Unwrapped:
    """A logger without its prefix.

    Attributes:
        handle: What to call. For a logger in another process, this is a picklable client.
        kind: The class of the logger that does the work.
        remote: Whether that logger lives in another process, so that only ``log_*`` reaches it.
        arguments: What a logger in another process on this machine was built with.
    """

    original: Any
    handle: Any
    kind: type
    prefix: str
    remote: bool
    arguments: dict[str, Any] | None

    def logs_like(self, stock: type) -> bool:
        """Whether this is a ``stock`` logger whose ``log_video`` nobody has replaced."""
        return (
            issubclass(self.kind, stock)
            and getattr(self.kind, "log_video", None) is getattr(stock, "log_video", None)
            and "log_video" not in getattr(self.handle, "__dict__", {})
        )

    def is_bare(self, module: str, name: str) -> bool:
        """Whether this is a tracker's own object. If so, its module is already imported."""
        kind = getattr(sys.modules.get(module), name, None)
        return (
            kind is not None and issubclass(self.kind, kind) and not hasattr(self.kind, "log_video")
        )

    def setting(self, name: str) -> Any:
        if self.remote:
            return (self.arguments or {}).get(name)
        return getattr(self.handle, name, None)

    def token(self) -> str:
        """Tells this object from every other, for a logger that names no place of its own."""
        key = id(self.original)
        if key not in _tokens:
            try:
                anchor: object = weakref.finalize(self.original, _tokens.pop, key, None)
            except TypeError:
                anchor = self.original  # While it lives, no other object can have its id.
            _tokens[key] = (secrets.token_hex(8), anchor)
        return _tokens[key][0]

    def rescue_folder(self) -> Path:
        log_dir = getattr(self.handle, "log_dir", None)
        is_local = isinstance(log_dir, str | os.PathLike) and os.path.isdir(log_dir)
        return Path(log_dir if log_dir and is_local else ".", RESCUE_FOLDER).absolute()


def unwrap(logger: Any) -> Unwrapped:
    prefix = ""
    if type(logger) is PrefixLogger:
        prefix, logger = f"{logger.prefix}/", logger._logger
    service_kind = getattr(logger, "__dict__", {}).get("_service_cls")
    if service_kind is None and isinstance(logger, _LoggerClient):
        # A bare client does not know its logger's class, but can ask for its repr.
        service_kind = _TRACKERS.get(repr(logger).partition("(")[0], type(logger))
    arguments = None
    if isinstance(logger, ProcessLogger):
        signature = inspect.signature(logger._service_cls.__init__)
        bound = signature.bind(None, *logger._logger_args, **logger._logger_kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
    is_service = service_kind is not None or hasattr(type(logger), "service_backend")
    return Unwrapped(
        original=logger,
        handle=logger.client() if is_service and hasattr(logger, "client") else logger,
        kind=service_kind or type(logger),
        prefix=prefix,
        remote=service_kind is not None,
        arguments=arguments,
    )
