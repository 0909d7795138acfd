"""Looks through TorchRL's prefix and service wrappers at the logger inside."""

import os
import secrets
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video.compat.loggers import service_of, split_prefix
from torchrl_video.compat.modules import loaded
from torchrl_video.runs.drafts import RESCUE_FOLDER, last_rescue_folder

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
    arguments: dict[str, Any]

    def logs_like(self, path: str) -> bool:
        """Whether this is a logger of the class ``path``, whose ``log_video`` nobody replaced."""
        stock = loaded(path)
        return (
            stock is not None
            and issubclass(self.kind, stock)
            and getattr(self.kind, "log_video", None) is stock.log_video
            and "log_video" not in getattr(self.handle, "__dict__", {})
        )

    def is_bare(self, path: str) -> bool:
        """Whether this is a tracker's own object, of the class ``path``."""
        kind = loaded(path)
        return (
            kind is not None and issubclass(self.kind, kind) and not hasattr(self.kind, "log_video")
        )

    def setting(self, name: str) -> Any:
        if self.remote:
            return self.arguments.get(name)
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
        for place in (getattr(self.handle, "log_dir", None), "."):
            if (
                isinstance(place, str | os.PathLike)
                and os.path.isdir(place)
                and os.access(place, os.W_OK)
            ):
                return Path(place, RESCUE_FOLDER).absolute()
        system.make_private((folder := last_rescue_folder()).parent)
        return folder


def unwrap(logger: Any) -> Unwrapped:
    if not hasattr(logger, "log_video") and callable(getattr(type(logger), "client", None)):
        logger = logger.client()
    prefix, logger = split_prefix(logger)
    service = service_of(logger)
    is_service = service is not None or hasattr(type(logger), "service_backend")
    return Unwrapped(
        original=logger,
        handle=logger.client() if is_service and hasattr(logger, "client") else logger,
        kind=type(logger) if service is None else service.kind,
        prefix=prefix,
        remote=service is not None,
        arguments={} if service is None else service.arguments,
    )
