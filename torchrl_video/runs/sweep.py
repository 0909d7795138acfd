"""Finds the runs beneath some folders."""

import os
import re
from collections.abc import Sequence

from torchrl_video.media.encoding import VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath, RemotePath
from torchrl_video.runs.layouts import VIDEO_FOLDER, has_known_name
from torchrl_video.runs.ledger_format import FOLDER, SUFFIX

GALLERY_FILES = "gallery_files"

_TRACKERS = ("wandb", "mlruns", "mlartifacts")  # They keep copies of the clips of runs.
_NO_RUNS = ("episodes", "site-packages", "node_modules", GALLERY_FILES)
_OWN_FILES = ("index/*.jsonl", f"{FOLDER}/*{SUFFIX}", "states/*.npz", "episodes/*/episode.json")


def find_runs(folders: Sequence[AnyPath]) -> list[AnyPath]:
    """A folder without any run stands for itself, since it may yet become one."""
    found = (
        _runs_in(folder, set(), _TRACKERS) or _runs_in(folder, set(), ()) or [folder]
        for folder in map(_run_around, folders)
    )
    return list(dict.fromkeys(run for runs in found for run in runs))


def _run_around(folder: AnyPath) -> AnyPath:
    """A run's own videos belong with its index and its labels."""
    is_inside = folder.name == "videos" and not is_ours(folder) and is_ours(folder.parent)
    return folder.parent if is_inside else folder


def is_ours(folder: AnyPath) -> bool:
    """Whether it is a run of this package, or of TorchRL's logger."""
    return any(any(folder.glob(own)) for own in _OWN_FILES) or (
        {"videos", "scalars"} <= set(_entries(folder)[0])
    )


def is_plain(folder: AnyPath) -> bool:
    """Whether it keeps its videos in no place that a tool would, so that any beneath it count."""
    inside, files = _entries(folder)
    is_laid_out = any(map(VIDEO_FOLDER.fullmatch, inside)) or _has_known_names(folder, files)
    return not is_laid_out or bool(VIDEO_FOLDER.fullmatch(folder.name))


def _has_known_names(folder: AnyPath, files: list[str]) -> bool:
    return any(has_known_name(folder, folder / n) for n in files if n.endswith(VIDEO_SUFFIXES))


def may_hold_clips(name: str) -> bool:
    return name[0] != "." and name not in _NO_RUNS


def _runs_in(folder: AnyPath, seen: set[str], skipped: Sequence[str]) -> list[AnyPath]:
    real = str(folder) if isinstance(folder, RemotePath) else os.path.realpath(folder)
    if real in seen:
        return []
    seen.add(real)
    if is_ours(folder):
        return [folder]
    inside, files = _entries(folder)
    names = [name for name in inside if may_hold_clips(name) and name not in skipped]
    # A run keeps its own name, and not that of a link such as latest-run.
    names.sort(key=lambda name: ((folder / name).is_symlink(), in_natural_order(name)))
    beneath = {name: _runs_in(folder / name, seen, skipped) for name in names}
    # A folder called videos may hold this run's clips, or be a run, or hold runs.
    own = [n for n in names if VIDEO_FOLDER.fullmatch(n) and not any(map(is_ours, beneath[n]))]
    found = [run for n in sorted({*names} - {*own}, key=in_natural_order) for run in beneath[n]]
    if _has_known_names(folder, files) or (found and folder.name.startswith("videos_step_")):
        is_whole = VIDEO_FOLDER.fullmatch(folder.name) and not any(map(is_ours, found))
        return [folder] if is_whole else [folder, *found]
    return [folder] * any(not found or _has_files(folder / name) for name in own) + found


def _entries(folder: AnyPath) -> tuple[list[str], list[str]]:
    """The names of its subfolders, and of its files."""
    if isinstance(folder, RemotePath):
        files = [inner.name for inner in folder.iterdir() if inner.is_file()]
        return [inner.name for inner in folder.glob("*/")], files
    return next(os.walk(folder), (folder, [], []))[1:]


def _has_files(folder: AnyPath) -> bool:
    return isinstance(folder, RemotePath) or any(folder.glob("**/*.*"))


def in_natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
