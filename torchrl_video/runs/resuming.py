"""Where the counts of a tag stand in a run folder, so that a recorder can count on from there."""

import glob
import re
from collections.abc import Callable
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import suppress
from pathlib import Path

from torchrl_video import system
from torchrl_video.paths import AnyPath
from torchrl_video.runs.folder import destined
from torchrl_video.runs.ledger_format import FOLDER, SUFFIX, file_prefix
from torchrl_video.runs.ledger_reader import last_rows
from torchrl_video.runs.names import safe_path

_NEWEST_FILES = 8  # The workers of one job have all come about as far.
_STORE_SECONDS = 10.0
_STEP = re.compile(r"_(\d{1,18})(-[0-9a-f]+)?\.\w+")


def next_clip_number(run: Path | None, tag: str) -> int:
    """It goes by the names of files too, which are all that TorchRL's own logger leaves."""
    return _count(run, lambda *at: max(_after_last_clip(*at), _last_count(*at) + 1), tag)


def env_steps_so_far(run: Path | None, tag: str) -> int:
    return max(0, _count(run, _last_count, tag))


def _count(run: Path | None, read: Callable[[AnyPath, str], int], tag: str) -> int:
    """A store that does not answer must not hold up the run."""
    with suppress(OSError, FutureTimeout):
        if run is not None and (place := destined(run)) != run:
            return system.Pool("counting", 1).submit(read, place, tag).result(_STORE_SECONDS)
        if run is not None:
            return read(run, tag)
    return 0


def _after_last_clip(run: AnyPath, tag: str) -> int:
    stem = safe_path(tag)
    files = run.glob(glob.escape(f"videos/{stem.as_posix()}") + "_*")
    matches = (_STEP.fullmatch(file.name, len(stem.name)) for file in files)
    return max((int(match[1]) + 1 for match in matches if match), default=0)


def _last_count(run: AnyPath, tag: str) -> int:
    files: list[AnyPath] = [*run.glob(f"{FOLDER}/{file_prefix(tag)}*{SUFFIX}")]
    files.sort(key=lambda file: file.stat().st_mtime_ns)
    blocks = (rows for file in files[-_NEWEST_FILES:] for rows in last_rows(file))
    return max(
        (int(rows["step"][rows["is_given"] == 0].max(initial=-1)) for rows in blocks), default=-1
    )
