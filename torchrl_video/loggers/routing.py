"""Chooses how clips reach a logger."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from torchrl_video._checks import check_path, parse_fps
from torchrl_video._warnings import warn
from torchrl_video.compat.loggers import CSV_LOGGER
from torchrl_video.loggers import mlflow, sb3, tensorboard, trackio, wandb
from torchrl_video.loggers.arguments import check_for_files, check_for_logger
from torchrl_video.loggers.destination import Destination, drop
from torchrl_video.loggers.tensor_files import store_tensor
from torchrl_video.loggers.unwrap import Unwrapped, unwrap
from torchrl_video.media.encoding import FORMATS, RAW, TENSOR_FORMATS, VIDEO_SUFFIXES
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import destined, make_run_folder, publish

_TRACKER_NAMES = ("wandb", "tensorboard", "mlflow", "trackio", "csv")


def find_destination(logger: Any, kwargs: Mapping[str, Any], describe: bool = False) -> Destination:
    """Route to a logger, a run folder's path or ``None``.

    Args:
        kwargs: What the user wants passed to ``log_video``. Its ``format`` chooses the file.
        describe: Also give ``log_video`` each clip's fps, if it takes that.
    """
    format = kwargs.get("format")
    logger = sb3.outputs_of(logger)[-1]  # Its tracker, if it has one.
    if logger is None:
        check_for_files(kwargs)
        return Destination(RAW, send=drop, any_thread=True)
    if isinstance(logger, str) and logger.lower() in _TRACKER_NAMES:
        raise ValueError(
            f"logger={logger!r} would be the path of a folder. Pass the logger itself, as from "
            f"torchrl.record.loggers.get_logger({logger.lower()!r}, ...). For a folder of that "
            f"name, pass './{logger}'."
        )
    if isinstance(logger, str | os.PathLike):
        check_for_files(kwargs)
        if str(logger).endswith(VIDEO_SUFFIXES):
            warn(f"{logger} will be a folder of clips. For a single file, use a VideoWriter.")
        return replace(_to_folder(make_run_folder(logger), format or "mp4"), also_takes=FORMATS)
    inner = unwrap(logger)
    found = (route(inner, format) for route in _ROUTES)
    if (destination := next(filter(None, found), None)) is None:
        destination = _to_tensor_logger(inner, kwargs, describe)
    else:
        check_for_files(kwargs)
    fps = inner.setting("video_fps")
    return replace(
        destination,
        prefix=inner.prefix,
        identity=destination.identity or inner.token(),
        fps=parse_fps(fps, "The logger's video_fps") if hasattr(fps, "__float__") else None,
        rescue=destination.rescue or inner.rescue_folder(),
    )


def find_destinations(loggers: Any, kwargs: Mapping[str, Any]) -> Destination:
    """Like `find_destination`, and also for a list. Its first run folder gets the original."""
    if not isinstance(loggers, list | tuple):
        loggers = [loggers]
    elif not loggers or any(logger is None for logger in loggers):
        raise ValueError(f"A list of loggers needs at least one, and no None; got {loggers!r}.")
    loggers = [output for logger in loggers for output in sb3.outputs_of(logger)]
    if len(loggers) == 1:
        return find_destination(loggers[0], kwargs)
    check_for_files(kwargs)
    found = [find_destination(logger, {}, describe=True) for logger in loggers]
    folder = next((each for each in found if each.send is None), None)
    found.sort(key=lambda each: each.folder is None)  # Folders do not wait for slow trackers.
    rescue = next(filter(None, (each.home for each in found)), None)
    first = folder or Destination("mp4", send=drop, any_thread=True, rescue=rescue)
    return replace(
        first,
        format=kwargs.get("format") or first.format,
        step_fn=next(filter(None, (each.step_fn for each in found)), None),
        copies=tuple(each for each in found if not _is_same_folder(each, folder)),
    )


def as_folder(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """For an argument that can only be a folder, whatever its name."""
    check_path("video_folder", path, "Pass a folder there, and any tracker as logger=.")
    return Path(path) if str(path).lower() in _TRACKER_NAMES else path


def _is_same_folder(one: Destination, other: Destination | None) -> bool:
    return one is other or (one.send is None and one == other)


def _to_run_folder(logger: Unwrapped, format: str | None) -> Destination | None:
    ours = logger.logs_like("torchrl_video.loggers.csv.CSVLogger")
    if not (ours or logger.logs_like(CSV_LOGGER)):
        return None
    own_format = logger.setting("video_format")
    if own_format is None:
        return None
    if logger.remote:
        run = make_run_folder(Path(logger.handle.log_dir, logger.handle.exp_name))
    else:
        experiment = logger.handle.experiment
        run = make_run_folder(experiment.run if ours else experiment.log_dir)
    destination = _to_folder(run, format := format or own_format)
    if format in TENSOR_FORMATS:
        return replace(destination, format=RAW, send=partial(_store, run, format), any_thread=True)
    return destination


def _to_folder(run: Path, format: str) -> Destination:
    """A store is served as a tracker is, since a clip's step cannot be corrected there."""
    if (place := destined(run)) == run:
        return Destination(format, run, identity=str(run.resolve()))
    post = partial(_post, run)
    return Destination(format, outbox=run, send=post, any_thread=True, identity=str(place))


def _post(outbox: Path, clip: Clip) -> Clip:
    assert clip.path is not None
    return publish(outbox, clip.path, clip)


_ROUTES = (_to_run_folder, tensorboard.route, wandb.route, mlflow.route, trackio.route)


def _to_tensor_logger(logger: Unwrapped, kwargs: Mapping[str, Any], describe: bool) -> Destination:
    if not callable(getattr(logger.handle, "log_video", None)):
        if hasattr(logger.handle, "reset") and hasattr(logger.handle, "step"):
            raise TypeError(
                "The first argument is a folder or a logger, and not the env. In TorchRL, use "
                "env.append_transform(VideoRecorder(folder, tag)); in Gymnasium, "
                "RecordVideo(env, folder)."
            )
        raise TypeError(
            "logger must be an object with a log_video method, a SummaryWriter, a W&B or Trackio "
            "run, Stable-Baselines3's Logger, the path of a folder, or None; "
            f"got {type(logger.handle).__name__}."
        )
    check_for_logger(kwargs, logger.handle.log_video)
    place = [getattr(logger.handle, name, None) for name in ("log_dir", "exp_name")]
    has_place = all(isinstance(part, str | os.PathLike) for part in place)
    # A function has been called by then, and its text is the clip's. An empty one stands for none.
    given = {k: v for k, v in kwargs.items() if k != "caption" or (v and not callable(v))}
    destination = Destination(
        RAW,
        send=partial(_log_tensor, logger.handle, given, describe),
        identity=os.path.abspath(os.path.join(*map(str, place))) if has_place else "",
    )
    adapt = getattr(logger.kind, "_adapt_destination", None)
    return destination if adapt is None else cast(Destination, adapt(logger.handle, destination))


def _store(run: Path, format: str, clip: Clip) -> Clip:
    return store_tensor(run, format, clip.read().unsqueeze(0), clip)


def _log_tensor(logger: Any, kwargs: dict[str, Any], describe: bool, clip: Clip) -> None:
    parameters = inspect.signature(logger.log_video).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    # Where `**kwargs` go is not known, so they get no caption that the user has not asked for.
    caption = clip._tracker_caption if "caption" in parameters else clip.caption
    known = {"fps": describe and clip.fps, "caption": caption}
    kwargs = {k: v for k, v in known.items() if v and (takes_any or k in parameters)} | kwargs
    logger.log_video(name=clip.tag, video=clip.read().unsqueeze(0), step=clip.step, **kwargs)
