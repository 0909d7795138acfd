"""Finishes the drafts that remain when an encoder process was killed with its owner."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from torchrl_video import system
from torchrl_video._checks import parse_fps
from torchrl_video.encoder.job import VERSION, Job, as_made
from torchrl_video.encoder.writer import ClipWriter
from torchrl_video.media.encoding import FORMATS, MAX_SIDE, RAW, Encoding
from torchrl_video.media.part import is_damaged
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.fields import DAMAGE, check_version, clip_from, sizes
from torchrl_video.runs.folder import DRAFT, JOB_FILE, TEMPORARY_DRAFT, make_run_folder
from torchrl_video.runs.index import read_index


class InUseError(Exception):
    pass


def find_drafts(run: Path | None) -> list[Path]:
    """Those in a run folder, or else those that this user's trackers were to get."""
    parent, prefix = (Path(tempfile.gettempdir()), TEMPORARY_DRAFT) if run is None else (run, DRAFT)
    jobs = parent.glob(f"{prefix}*/{JOB_FILE}")
    ours = (job for job in jobs if run is not None or system.belongs_to_user(job.parent))
    return [job.parent for job in sorted(ours, key=lambda job: job.stat().st_mtime_ns)]


def recover(folder: Path, force: bool = False) -> Clip | None:
    """Publish a draft and remove it. Returns ``None`` if it held nothing to publish.

    Args:
        force: Go on where the file system cannot tell whether the draft is in use, and where
            frames would be lost to damage.
    """
    with (folder / JOB_FILE).open("r+b") as file:
        try:
            system.lock_file(file)
        except BlockingIOError:
            raise InUseError(folder) from None
        except OSError as error:
            if not force:
                raise OSError(
                    "This file system has no locks, so the clip may still be recording. "
                    "Pass --force once the run has ended."
                ) from error
        job = _read_job(folder, file.read())
        writer = ClipWriter(job, _raise)
        if _is_published(job):
            writer.discard()
            return None
        for part in folder.glob("part-*.mp4"):
            if is_damaged(part) and not force:
                raise ValueError(
                    f"{part} is damaged before its end. Pass --force to keep what precedes the "
                    "damage and delete the rest."
                )
        made = writer.rescue()
    return as_made(job.clip, made) if made["num_frames"] else None


def _read_job(folder: Path, content: bytes) -> Job:
    """The folder may have been moved, so its own place outranks the paths that it states."""
    try:
        fields = json.loads(content)
        check_version(folder / JOB_FILE, fields["version"], VERSION)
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
        job = Job(folder, home or None, encoding, (height, width), clip_from(fields["clip"]))
    except DAMAGE as error:
        raise ValueError(
            f"{folder / JOB_FILE} is damaged ({error!r:.120}). Any part-*.mp4 plays as it is."
        ) from error
    if job.home is None:
        return job
    home = folder.parent if folder.name.startswith(DRAFT) else make_run_folder(job.home)
    return replace(job, home=home)


def _is_published(job: Job) -> bool:
    """Whether the kill came between indexing the file and removing its draft."""
    file = next(job.folder.glob("video.*"), None)
    if file is None or job.home is None or file.stat().st_nlink == 1:
        return False
    paths = (clip.path for _, clip in read_index(job.home, []))
    return any(path is not None and path.exists() and path.samefile(file) for path in paths)


def _raise(error: Exception) -> None:
    raise error
