"""Puts finished files into a run folder."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.index import add_correction, add_to_index
from torchrl_video.runs.names import claim, safe_path
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import is_outbox, writable
from torchrl_video.stores.urls import shown

DRAFT = ".partial-"
TEMPORARY_DRAFT = "torchrl-video-"
JOB_FILE = "job.json"
RESCUE_FOLDER = "undelivered_videos"


def make_run_folder(path: str | os.PathLike[str]) -> Path:
    """Create a run folder, and return its absolute path, which a later ``chdir`` cannot move.

    For a URL or a mounted bucket, that is its outbox.
    """
    run = writable(path)
    try:
        run.mkdir(parents=True, exist_ok=True)
        if not os.access(run, os.W_OK | os.X_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise type(error)(
            f"Cannot write into {run}: {error.strerror}. Choose another folder."
        ) from error
    uploads.watch(run)
    return run


def make_local_folder(path: str | os.PathLike[str], what: str) -> Path:
    if is_outbox(writable(path)):
        raise ValueError(f"{what} needs a folder on a disk, which {shown(path)} is not.")
    return make_run_folder(path)


def put_file(file: Path, target: Path) -> None:
    """Move a file from a draft in ``make_run_folder(target.parent)``, over any other."""
    file.replace((folder := writable(target.parent)) / target.name)
    uploads.flush(folder)


def new_draft_path(parent: Path | None) -> Path:
    """A name for a folder of unfinished work in ``parent``, or among the temporary files."""
    token = secrets.token_hex(8)
    if parent is None:
        return Path(tempfile.gettempdir(), f"{TEMPORARY_DRAFT}{token}")
    return parent / f"{DRAFT}{token}"


@contextmanager
def draft_folder(parent: Path | None) -> Iterator[Path]:
    folder = new_draft_path(parent)
    make_draft_folder(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def make_draft_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except FileNotFoundError:  # Another process has just removed an empty `RESCUE_FOLDER`.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def publish(run: Path, file: Path, clip: Clip, wanted: Path | None = None) -> Clip:
    """Give a finished file its name in a run, and index it. Others' files are copied."""
    wanted = wanted or _wanted_path(run, clip.tag, clip.step, file.suffix)
    if file.parent.parent != run or not file.parent.name.startswith(DRAFT):
        with draft_folder(run) as folder:
            return publish(run, Path(shutil.copyfile(file, folder / file.name)), clip, wanted)
    path = claim(file, wanted)
    try:
        return add_to_index(run, replace(clip, path=path))
    except OSError:
        path.unlink(missing_ok=True)  # The caller still has the frames, and will try again.
        raise


class Listed(NamedTuple):
    """What it takes to correct the step of a clip in a run folder.

    Attributes:
        caption_at: Gives its caption at another step, if that may differ.
    """

    run: Path
    path: Path
    tag: str
    step: int
    identity: str
    caption_at: Callable[[int], str | None] | None = None


def correct_step(clip: Listed, step: int) -> dict[str, Any]:
    """Rename a clip's file, note that in the index, and return its fields that may have changed."""
    if clip.step == step or not clip.path.exists():  # The user may have deleted it.
        return {"path": clip.path, "step": step}
    changes: dict[str, Any] = {"step": step}
    if clip.caption_at is not None:
        changes["caption"] = clip.caption_at(step)
    path = claim(clip.path, _wanted_path(clip.run, clip.tag, step, clip.path.suffix))
    try:
        add_correction(clip.run, clip.identity, clip.path, path, changes)
    except OSError:
        path.unlink() if clip.path.exists() else path.rename(clip.path)
        raise
    clip.path.unlink(missing_ok=True)
    return changes | {"path": path}


def _wanted_path(run: Path, tag: str, step: int, suffix: str) -> Path:
    return run / "videos" / safe_path(tag, f"_{step}{suffix}")
