"""Weights & Biases, where an extra row can cost the trainer one of its own."""

import io
from collections import Counter
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torchrl.record.loggers import WandbLogger

from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.extras import require
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.media.encoding import FORMATS
from torchrl_video.runs.clip import Clip

# For each run: the number of its open row, and how many videos of each name that row holds.
_open_rows: WeakKeyDictionary[Any, tuple[int, Counter[str]]] = WeakKeyDictionary()


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    handle = logger.handle
    if logger.is_bare("wandb", "Run"):
        send, identity = partial(_join_open_row, handle), handle.id
    elif not logger.logs_like(WandbLogger):
        return None
    elif logger.remote:
        require("wandb")
        send, identity = partial(_log_own_row, handle), logger.setting("id")
    else:
        send, identity = partial(_log, handle), handle.experiment.id
    return Destination(
        format or "mp4",
        send=send,
        also_takes=FORMATS,
        identity=f"wandb {identity}" if identity else "",
    )


def _log(logger: WandbLogger, clip: Clip) -> None:
    # A trainer that logs TorchRL's way commits each row, so W&B's global step means nothing to it.
    if logger._step_registry:
        _log_own_row(logger, clip)
    else:
        _join_open_row(logger.experiment, clip)


def _log_own_row(logger: Any, clip: Clip) -> None:
    logger.log_scalar(clip.tag, _video(clip), step=clip.step)


def _join_open_row(run: Any, clip: Clip) -> None:
    """Add to the trainer's row, with a step metric of the video's own.

    Committing would advance the global step, and W&B would drop the trainer's next log at the
    old one. A row has one value for a key, so a second video goes under ``<name>/2``.
    """
    row, counts = _open_rows.get(run, (None, Counter()))
    if row != run._local_step:
        counts = Counter()
        _open_rows[run] = (run._local_step, counts)
    key = f"{clip.tag}/{counts[clip.tag] + 1}" if counts[clip.tag] else clip.tag
    run.define_metric(key, step_metric=f"{key}/step")
    run.log({key: _video(clip), f"{key}/step": clip.step}, commit=False)
    counts[clip.tag] += 1


def _video(clip: Clip) -> Any:
    assert clip.path is not None
    # Given a path, W&B may only link to the file, which is about to be deleted.
    content = io.BytesIO(clip.path.read_bytes())
    return require("wandb").Video(
        content, caption=clip.caption, format=clip.path.suffix[1:].lower()
    )
