"""MLflow, where a video is an artifact with its step in its name."""

import itertools
import re
import secrets
import shutil
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from torchrl_video._extras import require
from torchrl_video.compat.loggers import MLFLOW_LOGGER
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.media.encoding import FORMATS, suffix_of
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.names import safe_path

_MARKER = "torchrl_video/marker"


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    if not logger.logs_like(MLFLOW_LOGGER):
        return None
    handle = logger.handle
    run_id = _find_run(handle) if logger.remote else handle.experiment.info.run_id
    return to_run(handle.log_dir, run_id, format)


def to_run(tracking_uri: str, run_id: str, format: str | None = None) -> Destination:
    return Destination(
        format or "mp4",
        send=partial(_upload, tracking_uri, run_id),
        any_thread=True,  # The active run belongs to one thread; a client and an id do not.
        also_takes=FORMATS,
        identity=f"mlflow {run_id}",
    )


def _find_run(logger: Any) -> str:
    """A logger in another process cannot tell its run, so mark the run and look for the mark."""
    mark = secrets.randbelow(1 << 24)
    logger.log_scalar(_MARKER, mark)
    client = require("mlflow").MlflowClient(logger.log_dir)
    experiment = client.get_experiment_by_name(logger.exp_name)
    running = "attributes.status = 'RUNNING'"
    for run in client.search_runs([experiment.experiment_id], running) if experiment else ():
        if any(
            point.value == mark for point in client.get_metric_history(run.info.run_id, _MARKER)
        ):
            return str(run.info.run_id)
    raise RuntimeError(
        f"The MLflow logger's run is not at {logger.log_dir}, as seen from this process. "
        "Give it a tracking_uri that every process can reach."
    )


def _upload(tracking_uri: str, run_id: str, clip: Clip) -> None:
    assert clip.path is not None
    client = require("mlflow").MlflowClient(tracking_uri)
    name = safe_path(clip.tag, f"_step_{clip.step:010d}").as_posix()
    wanted = PurePosixPath("videos", re.sub("[%#]", "_", name))  # It reads a name as a URL.
    folder = str(wanted.parent)
    taken = {PurePosixPath(info.path).stem for info in client.list_artifacts(run_id, folder)}
    # Processes that share a run could choose a name at the same moment, so each has its own.
    source = clip.source
    origin = "".join(
        f"_{label}{number}"
        for label, number in (("rank", source.rank), ("worker", source.worker))
        if number is not None
    )
    stems = (f"{wanted.name}{origin}{f'-{n}' if n else ''}" for n in itertools.count())
    stem = next(stem for stem in stems if stem not in taken)
    with draft_folder(None) as draft:
        (staging := draft / "artifacts").mkdir()
        shutil.copyfile(clip.path, staging / f"{stem}{suffix_of(clip.path)}")
        if (caption := clip._tracker_caption) is not None:
            (staging / f"{stem}.txt").write_text(caption, encoding="utf-8")
        client.log_artifacts(run_id, str(staging), folder)
