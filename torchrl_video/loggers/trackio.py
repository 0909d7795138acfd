"""Trackio, which copies a file into its store and turns its own errors into warnings."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torchrl_video._extras import require
from torchrl_video.compat.loggers import TRACKIO_LOGGER, call_in_service
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.playable import send_playable
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.media.encoding import FORMATS, suffix_of
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    handle = logger.handle
    if logger.is_bare("trackio.run.Run"):
        send, place = partial(_log, handle), _place(handle)
    elif logger.logs_like(TRACKIO_LOGGER):
        require("trackio")
        if logger.remote:  # It cannot tell its run, so it counts as new in each job.
            send, place = partial(call_in_service, handle, _log_to_current_run), ""
        else:
            send, place = partial(_log, handle.experiment), _place(handle.experiment)
    else:
        return None
    send = partial(send_playable, send)
    return Destination(format or "mp4", send=send, also_takes=FORMATS, identity=place)


def _place(run: Any) -> str:
    """Several runs may have one name. Before they could, they had no id."""
    return f"trackio {(run.project, getattr(run, 'id', run.name))}"


def _log(run: Any, clip: Clip) -> None:
    with _video(clip) as video:
        next_step = run._next_step
        run.log({clip.tag: video}, step=clip.step)
    run._next_step = next_step  # The trainer's automatic steps go on from its own last row.
    if video._get_relative_file_path() is None:
        raise RuntimeError("Trackio did not store the video; its own warning says why")


def _log_to_current_run(clip: Clip) -> None:
    _log(require("trackio").context_vars.current_run.get(), clip)


@contextmanager
def _video(clip: Clip) -> Iterator[Any]:
    """Trackio goes by a file's suffix, which a draft lacks."""
    assert clip.path is not None
    with draft_folder(None) as folder:
        file = shutil.copyfile(clip.path, folder / f"video{suffix_of(clip.path)}")
        yield require("trackio").Video(str(file), caption=clip._tracker_caption)
