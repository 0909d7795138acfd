"""Weights & Biases, where an extra row can cost the trainer one of its own."""

import io
import json
import os
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video._extras import require
from torchrl_video.compat.loggers import WANDB_LOGGER, call_in_service
from torchrl_video.loggers.destination import Destination, drop
from torchrl_video.loggers.playable import send_playable
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.media.encoding import FORMATS, suffix_of
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.names import shortened

_JOB = secrets.token_hex(8)


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    handle = logger.handle
    is_bare = logger.is_bare("wandb.Run")
    if not (is_bare or logger.logs_like(WANDB_LOGGER)):
        return None
    if logger.remote:
        require("wandb")
        send = partial(call_in_service, handle, _join_current_run)
        # The repr holds the run's address, which tells runs apart only within this job.
        run_id = logger.setting("id") or f"{_JOB} {handle!r}"
        is_disabled = (logger.setting("kwargs") or {}).get("mode") == "disabled"
    else:
        run = handle if is_bare else handle.experiment
        send, run_id = partial(_join_open_row, run, None if is_bare else handle), run.id
        is_disabled = run.disabled
    if is_disabled:
        # Without an identity, so that `publish_clips` still owes the real run its clips.
        return Destination(format or "mp4", send=drop, any_thread=True, also_takes=FORMATS)
    send = partial(send_playable, send)
    return Destination(format or "mp4", send=send, also_takes=FORMATS, identity=f"wandb {run_id}")


def _join_current_run(clip: Clip) -> None:
    wandb = require("wandb")
    run = wandb.run or wandb.setup().most_recent_active_run  # With reinit="create_new".
    if not run.disabled:
        _join_open_row(run, None, clip)


def _join_open_row(run: Any, logger: Any, clip: Clip) -> None:
    """Add to the trainer's row, with a step metric of the video's own.

    Committing would advance the global step, and W&B would drop the trainer's next log at the
    old one. A row has one value for a key, so a second video goes under ``<name>/2``.
    """
    if run._is_finished:  # Asked for its step, it would wait 30 s.
        raise RuntimeError("The W&B run is finished")
    name = _allowed_name(clip.tag)
    if run._init_pid != os.getpid():
        _find_files(run, logger)
    with _open_row(run) as counts:
        key = f"{name}/{counts[name] + 1}" if counts[name] else name
        run.define_metric(key, step_metric=f"{key}/video_step")
        run.log({key: _video(clip), f"{key}/video_step": clip.step}, commit=False)
        counts[name] += 1


def _allowed_name(tag: str) -> str:
    """A star makes a pattern, W&B's own keys begin with an underscore, and a key names a file."""
    name = "/".join(map(shortened, tag.replace("*", "_").split("/")))
    return f"video{name}" if name.startswith("_") else name


def _find_files(run: Any, logger: Any) -> None:
    """In a worker, W&B forgets the ``dir`` of a run, and puts videos where it will not look."""
    if not any((believed := Path(run.dir).parent).glob("*.wandb")):
        folder = Path(getattr(logger, "save_dir", None) or ".", *believed.parts[-2:])
        if not any(folder.glob("*.wandb")):
            raise FileNotFoundError(
                f"This worker does not find the W&B run's folder at {believed}. "
                "Set WANDB_DIR, in place of passing dir to wandb.init"
            )
        run._settings.x_files_dir = str(folder.absolute() / "files")


@contextmanager
def _open_row(run: Any) -> Iterator[Counter[str]]:
    """How many videos of each name it holds. All processes of a run share it, and so this file."""
    with Path(run.dir).with_name("open-row-videos.json").open("a+b") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            system.lock_file(file, wait=True)
        file.seek(0)
        counts = Counter[str](json.loads(file.read() or "{}").get(_row_number(run), {}))
        yield counts
        # Asked anew: if the trainer has committed meanwhile, the video may be in the next row.
        noted = json.dumps({_row_number(run): counts})
        file.truncate(0)
        file.write(noted.encode())


def _row_number(run: Any) -> str:
    return str(run._local_step if run.settings.mode == "shared" else run.step)


def _video(clip: Clip) -> Any:
    assert clip.path is not None
    # Given a path, W&B may only link to the file, which is about to be deleted.
    content = io.BytesIO(clip.path.read_bytes())
    return require("wandb").Video(
        content, caption=clip._tracker_caption, format=suffix_of(clip.path)[1:]
    )
