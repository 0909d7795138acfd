"""Chooses how clips reach a logger."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from torchrl_video import compat
from torchrl_video._checks import parse_fps
from torchrl_video.loggers import mlflow, tensorboard, trackio, wandb
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.tensor_files import store_tensor
from torchrl_video.loggers.unwrap import Unwrapped, unwrap
from torchrl_video.media.encoding import FORMATS, RAW, TENSOR_FORMATS, check_argument_names
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import make_run_folder


def find_destination(logger: Any, kwargs: Mapping[str, Any], describe: bool = False) -> Destination:
    """Route to a logger, a run folder's path or ``None``.

    Args:
        kwargs: What the user wants passed to ``log_video``. Its ``format`` chooses the file.
        describe: Also give ``log_video`` each clip's fps and caption, if it takes them.
    """
    format = kwargs.get("format")
    if logger is None:
        check_argument_names(kwargs.keys() - {"format", "caption", "fps"})
        return Destination(RAW, send=_drop, any_thread=True)
    if isinstance(logger, str | os.PathLike):
        if "://" in os.fspath(logger):
            raise ValueError(f"logger must be a local or mounted folder, not the URL {logger!r}.")
        run = make_run_folder(logger)
        return Destination(format or "mp4", run, also_takes=FORMATS, identity=str(run.resolve()))
    inner = unwrap(logger)
    found = (route(inner, format) for route in _ROUTES)
    destination = next(filter(None, found), None) or _to_tensor_logger(inner, kwargs, describe)
    fps = inner.setting("video_fps")
    return replace(
        destination,
        prefix=inner.prefix,
        identity=destination.identity or inner.token(),
        fps=parse_fps(fps, "The logger's video_fps") if hasattr(fps, "__float__") else None,
        rescue=inner.rescue_folder(),
    )


def _to_run_folder(logger: Unwrapped, format: str | None) -> Destination | None:
    ours = logger.logs_like("torchrl_video.loggers.csv.CSVLogger")
    if not (ours or logger.logs_like(compat.CSV_LOGGER)):
        return None
    own_format = logger.setting("video_format")
    if own_format is None:
        return None
    if logger.remote:
        run = make_run_folder(Path(logger.handle.log_dir, logger.handle.exp_name))
    else:
        experiment = logger.handle.experiment
        run = make_run_folder(experiment.run if ours else experiment.log_dir)
    format = format or own_format
    destination = Destination(format, run, identity=str(run.resolve()))
    if format in TENSOR_FORMATS:
        return replace(destination, format=RAW, send=partial(_store, run, format), any_thread=True)
    return destination


_ROUTES = (_to_run_folder, tensorboard.route, wandb.route, mlflow.route, trackio.route)


def _to_tensor_logger(logger: Unwrapped, kwargs: Mapping[str, Any], describe: bool) -> Destination:
    if not callable(getattr(logger.handle, "log_video", None)):
        raise TypeError(
            "logger must be an object with a log_video method, a SummaryWriter, a W&B or Trackio "
            "run, the path of a folder, or None; "
            f"got {type(logger.handle).__name__}."
        )
    place = [getattr(logger.handle, name, None) for name in ("log_dir", "exp_name")]
    has_place = all(isinstance(part, str | os.PathLike) for part in place)
    destination = Destination(
        RAW,
        send=partial(_log_tensor, logger.handle, dict(kwargs), describe),
        identity=os.path.abspath(os.path.join(*map(str, place))) if has_place else "",
    )
    adapt = getattr(logger.kind, "_adapt_destination", None)
    return destination if adapt is None else cast(Destination, adapt(logger.handle, destination))


def _drop(clip: Clip) -> None:
    pass


def _store(run: Path, format: str, clip: Clip) -> Clip:
    return store_tensor(run, format, clip.read().unsqueeze(0), clip)


def _log_tensor(logger: Any, kwargs: dict[str, Any], describe: bool, clip: Clip) -> None:
    if describe:
        parameters = inspect.signature(logger.log_video).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        known = {"fps": clip.fps, "caption": clip.caption}
        kwargs = {k: v for k, v in known.items() if v and (takes_any or k in parameters)} | kwargs
    logger.log_video(name=clip.tag, video=clip.read().unsqueeze(0), step=clip.step, **kwargs)
