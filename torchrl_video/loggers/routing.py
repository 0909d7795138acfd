"""Chooses how clips reach a logger."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torchrl.record.loggers.csv import CSVLogger as TorchRLCSVLogger

from torchrl_video.loggers.csv import TENSOR_FORMATS, CSVLogger, store_tensor
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.unwrap import Unwrapped, unwrap
from torchrl_video.media.encoding import FORMATS, RAW, parse_fps
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import make_run_folder


def find_destination(logger: Any, kwargs: Mapping[str, Any]) -> Destination:
    """Route to a logger, a run folder's path or ``None``.

    Args:
        kwargs: What the user wants passed to ``log_video``. Its ``format`` chooses the file.
    """
    format = kwargs.get("format")
    if logger is None:
        return Destination(RAW, send=_drop, any_thread=True)
    if isinstance(logger, str | os.PathLike):
        if "://" in os.fspath(logger):
            raise ValueError(f"logger must be a local or mounted folder, not the URL {logger!r}.")
        return Destination(format or "mp4", run=make_run_folder(logger))
    inner = unwrap(logger)
    destination = _to_run_folder(inner, format) or _to_tensor_logger(inner, kwargs)
    fps = inner.setting("video_fps")
    return replace(
        destination,
        prefix=inner.prefix,
        fps=parse_fps(fps, "The logger's video_fps") if hasattr(fps, "__float__") else None,
        rescue=inner.rescue_folder(),
    )


def _to_run_folder(logger: Unwrapped, format: str | None) -> Destination | None:
    ours = logger.logs_like(CSVLogger)
    if not (ours or logger.logs_like(TorchRLCSVLogger)):
        return None
    own_format = logger.setting("video_format")
    if own_format is None or not (ours or own_format in FORMATS):
        return None
    if logger.remote:
        run = make_run_folder(Path(logger.handle.log_dir, logger.handle.exp_name))
    else:
        experiment = logger.handle.experiment
        run = make_run_folder(experiment.run if ours else experiment.log_dir)
    format = format or own_format
    if format in TENSOR_FORMATS:
        return Destination(RAW, run, send=partial(_store, run, format), any_thread=True)
    return Destination(format, run)


def _to_tensor_logger(logger: Unwrapped, kwargs: Mapping[str, Any]) -> Destination:
    if not callable(getattr(logger.handle, "log_video", None)):
        raise TypeError(
            "logger must be an object with a log_video method, the path of a folder, or None; "
            f"got {type(logger.handle).__name__}."
        )
    return Destination(RAW, send=partial(_log_tensor, logger.handle, dict(kwargs)))


def _drop(clip: Clip) -> None:
    pass


def _store(run: Path, format: str, clip: Clip) -> Clip:
    return store_tensor(run, format, clip.read().unsqueeze(0), clip)


def _log_tensor(logger: Any, kwargs: dict[str, Any], clip: Clip) -> None:
    logger.log_video(name=clip.tag, video=clip.read().unsqueeze(0), step=clip.step, **kwargs)
