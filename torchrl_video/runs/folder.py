"""Puts finished files into a run folder, or into the outbox that stands for one in a store."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchrl_video._records import changed
from torchrl_video.media.encoding import UNFINISHED, suffix_of
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.drafts import DRAFT, draft_folder
from torchrl_video.runs.index import add_correction, add_to_index, add_to_store_index
from torchrl_video.runs.names import claim, claim_unique, safe_path
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import is_outbox, writable
from torchrl_video.stores.reading import remote
from torchrl_video.stores.urls import url_of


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
        raise ValueError(f"{what} needs a folder on a disk, which {path} is not.")
    return make_run_folder(path)


def destined(path: Path) -> AnyPath:
    """Where a path that is written ends up, which for an outbox is in its store."""
    return path if (url := url_of(path)) is None else remote(url)


def put_file(file: Path, target: AnyPath) -> None:
    """Move a file from a draft in ``make_run_folder(target.parent)``, over any other."""
    file.replace((folder := writable(target.parent)) / target.name)
    uploads.flush(folder)


def add_file(run: Path, file: Path, wanted: Path) -> Path | str:
    """Give a file from a draft a name like ``wanted``, and return its path or URL."""
    path = _claim(file, wanted)
    uploads.announce(run)
    return url_of(path) or path


def publish(run: Path, file: Path, clip: Clip, wanted: Path | None = None) -> Clip:
    """Give a finished file its name in a run, and index it. Others' files are copied."""
    wanted = wanted or _wanted_path(run, clip.tag, clip.step, suffix_of(file))
    if file.parent.parent != run or not file.parent.name.startswith(DRAFT):
        with draft_folder(run) as folder:
            copy = shutil.copyfile(file, folder / f"copy{UNFINISHED}")
            return publish(run, Path(copy), clip, wanted)
    path = _claim(file, wanted)
    try:
        return index_clip(run, clip, path)
    except OSError:
        path.unlink(missing_ok=True)  # The caller still has the frames, and will try again.
        raise


def index_clip(run: Path, clip: Clip, path: Path) -> Clip:
    """Return it as `list_clips` will."""
    listed = (add_to_store_index if is_outbox(run) else add_to_index)(run, clip._at(path))
    uploads.announce(run)
    return changed(listed, _run=destined(run))._at(destined(path))


def _claim(file: Path, wanted: Path) -> Path:
    return (claim_unique if is_outbox(wanted) else claim)(file, wanted)


def correct_step(
    run: Path, clip: Clip, step: int, caption_at: Callable[[int], str | None] | None
) -> dict[str, Any]:
    """Rename a clip's file, note that in the index, and return its fields that may have changed.

    Args:
        caption_at: Gives its caption at another step, if that may differ.
    """
    old = Path(file_of(clip))
    if clip.step == step or not old.exists():  # The user may have deleted it.
        return {"path": old, "step": step}
    changes: dict[str, Any] = {"step": step}
    if caption_at is not None:
        changes["caption"] = caption_at(step)
    if old.parent == run:  # A wrapper has named it, and not by its step.
        add_correction(run, clip._identity(run), old, old, changes)
        return changes | {"path": old}
    path = claim(old, _wanted_path(run, clip.tag, step, old.suffix))
    try:
        add_correction(run, clip._identity(run), old, path, changes)
    except OSError:
        path.unlink() if old.exists() else path.rename(old)
        raise
    old.unlink(missing_ok=True)
    return changes | {"path": path}


def _wanted_path(run: Path, tag: str, step: int, suffix: str) -> Path:
    return run / "videos" / safe_path(tag, f"_{step}{suffix}")
