"""Finishes the drafts that remain when an encoder process was killed with its owner."""

import fnmatch
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_video import system
from torchrl_video._checks import parse_fps
from torchrl_video.encoder.episode_writer import StepsWriter
from torchrl_video.encoder.job import VERSION, EpisodeJob, Job
from torchrl_video.encoder.writer import ClipWriter
from torchrl_video.episode_files.journal import Journal
from torchrl_video.episode_files.names import FOLDER
from torchrl_video.media.draft import PARTS
from torchrl_video.media.encoding import FORMATS, MAX_SIDE, RAW, Encoding
from torchrl_video.media.part import is_damaged
from torchrl_video.runs.drafts import (
    DRAFT,
    JOB_FILE,
    RESCUE_FOLDER,
    TEMPORARY_DRAFT,
    last_rescue_folder,
)
from torchrl_video.runs.fields import DAMAGE, check_version, clip_from, sizes
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.owner import SILENT_SECONDS, check_is_gone, may_live_elsewhere, owner_of
from torchrl_video.states.description import Description
from torchrl_video.states.draft import keep_states, seal
from torchrl_video.stores.urls import outboxes


class InUseError(Exception):
    pass


class MaybeInUseError(Exception):
    pass


class Recovered(NamedTuple):
    """``length`` is in ``unit``, such as frames."""

    path: Path | str
    length: int
    unit: str


def find_drafts(run: Path | None) -> list[Path]:
    """Those in a run folder, or else those that this user's trackers were to get. Oldest first."""
    if run is None:  # The first release made them among the temporary files.
        temporary = Path(tempfile.gettempdir())
        tops = [Path(RESCUE_FOLDER).absolute(), temporary / RESCUE_FOLDER, last_rescue_folder()]
        tops += [
            Path(top)
            for top, inside, _ in os.walk(outboxes())
            if fnmatch.filter(inside, f"{DRAFT}*")
        ]
        found = [*temporary.glob(f"{TEMPORARY_DRAFT}*"), *_drafts_in(list(dict.fromkeys(tops)))]
    else:
        found = _drafts_in([run, run / FOLDER, run / RESCUE_FOLDER])
    times = {}
    for draft in found:
        with suppress(OSError):  # It has no description yet, or has just been finished.
            if run is not None or system.belongs_to_user(draft):
                times[draft] = (draft / JOB_FILE).stat().st_mtime_ns
    return sorted(times, key=times.__getitem__)


def _drafts_in(folders: list[Path]) -> list[Path]:
    return [draft for folder in folders for draft in folder.glob(f"{DRAFT}*")]


@contextmanager
def taken_over(folder: Path, force: bool) -> Iterator[dict[str, Any]]:
    """Gives the description of a draft whose owner is gone, and removes the draft afterwards.

    Args:
        force: Go on where locks cannot tell whether the draft is in use.
    """
    with (folder / JOB_FILE).open("r+b") as file:
        try:
            system.lock_file(file)  # It keeps a second `recover` away.
            check_is_gone(owner_of(folder, file.read()))
        except BlockingIOError:
            raise InUseError(folder) from None
        except OSError as error:
            if not force:
                raise OSError(
                    "This file system has no locks, so the clip may still be recording. "
                    "Pass --force once the run has ended."
                ) from error
        file.seek(0)
        content = file.read()
        if not force and may_live_elsewhere(folder, content):
            raise MaybeInUseError(
                f"Another host has written it within {SILENT_SECONDS:.0f} s, and may still do so. "
                "Wait for so long, or pass --force if that run has ended."
            )
        if (owner := owner_of(folder, content)) is not None:
            owner.unlink(missing_ok=True)
        with _naming_damage(folder):
            fields = json.loads(content)
            check_version(folder / JOB_FILE, fields["version"], VERSION)
        yield fields
    shutil.rmtree(folder, ignore_errors=True)  # Windows and NFS have kept it while it was locked.


def finish_episode(folder: Path, fields: dict[str, Any]) -> Recovered | None:
    with _naming_damage(folder):
        states = [fields, *(line["job"] for line in Journal(folder) if "job" in line)]
        job = replace(EpisodeJob.from_json(states[-1]), folder=folder)
        writer = StepsWriter(job, _raise, is_owner=False)
    made = writer.rescue()
    return Recovered(made["path"], made["steps"], "step") if made["steps"] else None


def finish_states(folder: Path, fields: dict[str, Any]) -> Recovered | None:
    """They become a clip that waits to be drawn."""
    with _naming_damage(folder):
        description = Description.from_json(fields["states"], folder / JOB_FILE)
        _, count = seal(folder, description)
    if not count or not folder.name.startswith(DRAFT):  # Without a logger, nobody wants them.
        return None
    return Recovered(keep_states(folder.parent, folder, description), count, "state")


def finish_clip(folder: Path, fields: dict[str, Any], force: bool) -> Recovered | None:
    """With ``force``, it goes on where frames would be lost to damage."""
    job = _read_job(folder, fields)
    if job.home is None and folder.parent.name == FOLDER:
        raise ValueError(
            "It is part of an episode of the first release, which cannot be put together. "
            "Any part-* in it plays as an mp4."
        )
    writer = ClipWriter(job, _raise)
    if writer.discard_if_published() is not None:
        return None
    for part in folder.glob(PARTS):
        if is_damaged(part) and not force:
            raise ValueError(
                f"{part} is damaged before its end. Pass --force to keep what precedes the "
                "damage and delete the rest."
            )
    made = writer.rescue()
    return Recovered(made["path"], made["num_frames"], "frame") if made["num_frames"] else None


@contextmanager
def _naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ValueError(
            f"{folder / JOB_FILE} is damaged ({error!r:.120}). Any part-* plays as an mp4."
        ) from error


def _read_job(folder: Path, fields: dict[str, Any]) -> Job:
    """The folder may have been moved, so its own place outranks the paths that it states."""
    with _naming_damage(folder):
        # Parts are only joined, so their codec's options and the overlay's layout do not matter.
        format, fps = (fields["encoding"][name] for name in ("format", "fps"))
        height, width = sizes(fields["size"])
        if (
            format not in (RAW, *FORMATS)
            or not 0 < min(height, width) <= max(height, width) <= MAX_SIDE
        ):
            raise ValueError(f"there is no {format} of {height}x{width}")
        home = fields["home"] and Path(fields["home"])
        encoding = Encoding(format, parse_fps(fps))
        clip, name = clip_from(fields["clip"]), fields.get("name") and str(fields["name"])
        job = Job(folder, home or None, encoding, (height, width), clip, name or None)
    if job.home is None:
        return job
    home = folder.parent if folder.name.startswith(DRAFT) else make_run_folder(job.home)
    return replace(job, home=home)


def _raise(error: Exception) -> None:
    raise error
