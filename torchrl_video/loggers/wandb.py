"""Weights & Biases, where an extra row can cost the trainer one of its own."""

import io
import secrets
from collections import Counter
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torchrl_video import compat
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.extras import require
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.media.encoding import FORMATS
from torchrl_video.runs.clip import Clip

_JOB = secrets.token_hex(8)
# For each run: the number of its open row, and how many videos of each name that row holds.
_open_rows: WeakKeyDictionary[Any, tuple[int, Counter[str]]] = WeakKeyDictionary()


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    handle = logger.handle
    if logger.is_bare("wandb.Run"):
        send, run_id = partial(_join_open_row, handle, None), handle.id
    elif not logger.logs_like(compat.WANDB_LOGGER):
        return None
    elif logger.remote:
        require("wandb")
        send = partial(_log_own_row, handle)
        # The repr holds the run's address, which tells runs apart only within this job.
        run_id = logger.setting("id") or f"{_JOB} {handle!r}"
    else:
        send, run_id = partial(_join_open_row, handle.experiment, handle), handle.experiment.id
    return Destination(format or "mp4", send=send, also_takes=FORMATS, identity=f"wandb {run_id}")


def _log_own_row(logger: Any, clip: Clip) -> None:
    logger.log_scalar(clip.tag, _video(clip), step=clip.step)


def _join_open_row(run: Any, logger: Any, clip: Clip) -> None:
    """Add to the trainer's row, with a step metric of the video's own.

    Committing would advance the global step, and W&B would drop the trainer's next log at the
    old one. A row has one value for a key, so a second video goes under ``<name>/2``.
    """
    # A trainer that logs TorchRL's way has step metrics, and no use for the global step.
    if _in_open_row(run)[clip.tag] and logger is not None and compat.has_step_metrics(logger):
        run.log({}, commit=True)
    counts = _in_open_row(run)
    key = f"{clip.tag}/{counts[clip.tag] + 1}" if counts[clip.tag] else clip.tag
    run.define_metric(key, step_metric=f"{key}/video_step")
    run.log({key: _video(clip), f"{key}/video_step": clip.step}, commit=False)
    counts[clip.tag] += 1


def _in_open_row(run: Any) -> Counter[str]:
    if run not in _open_rows or _open_rows[run][0] != run._local_step:
        _open_rows[run] = (run._local_step, Counter())
    return _open_rows[run][1]


def _video(clip: Clip) -> Any:
    assert clip.path is not None
    # Given a path, W&B may only link to the file, which is about to be deleted.
    content = io.BytesIO(clip.path.read_bytes())
    return require("wandb").Video(
        content, caption=clip.caption, format=clip.path.suffix[1:].lower()
    )
