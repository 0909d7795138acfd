"""Puts finished files into a run folder."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.index import add_correction, add_to_index
from torchrl_video.runs.names import claim, safe_path

DRAFT = ".partial-"
TEMPORARY_DRAFT = "torchrl-video-"
JOB_FILE = "job.json"


def make_run_folder(path: str | os.PathLike[str]) -> Path:
    """Create a run folder, and return its absolute path, which a later ``chdir`` cannot move."""
    run = Path(path).expanduser().absolute()
    try:
        run.mkdir(parents=True, exist_ok=True)
        if not os.access(run, os.W_OK | os.X_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise type(error)(
            f"Cannot write into {run}: {error.strerror}. Choose another folder."
        ) from error
    return run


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
        path.unlink()  # The caller still has the frames, and will try again.
        raise


class Listed(NamedTuple):
    """What it takes to correct the step of a clip in a run folder."""

    run: Path
    path: Path
    tag: str
    step: int
    identity: str


def correct_step(clip: Listed, step: int) -> Path:
    """Rename a clip's file, note that in the index, and return its path."""
    if clip.step == step or not clip.path.exists():  # The user may have deleted it.
        return clip.path
    path = claim(clip.path, _wanted_path(clip.run, clip.tag, step, clip.path.suffix))
    try:
        add_correction(clip.run, clip.identity, step, clip.path, path)
    except OSError:
        path.unlink() if clip.path.exists() else path.rename(clip.path)
        raise
    clip.path.unlink(missing_ok=True)
    return path


def _wanted_path(run: Path, tag: str, step: int, suffix: str) -> Path:
    return run / "videos" / safe_path(tag, f"_{step}{suffix}")
