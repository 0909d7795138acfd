"""The index of a run folder: one append-only file of JSON lines per writing process.

No two processes share a file, so there is nothing to lock, also on network file systems.
"""

import json
import os
import secrets
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from torchrl_video import system
from torchrl_video.media.encoding import TensorShape
from torchrl_video.runs.clip import Clip, StoredRewards
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.fields import DAMAGE, check_version, clip_from, describe, sizes

VERSION = 1


class _Writer:
    """This process's name in every index, and the order of its entries."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self.name = secrets.token_hex(8)
        self.lock = threading.Lock()
        self.clock = RisingClock()


_writer = _Writer()
system.after_fork(_writer.start_over)


def add_to_index(run: Path, clip: Clip) -> Clip:
    """Record a clip whose file is in ``run``; return it as `list_clips` will."""
    assert clip.path is not None
    entry = {"version": VERSION, "file": clip.path.relative_to(run).as_posix(), **describe(clip)}
    if clip._original is not None:
        entry["original"] = clip._original
    if clip._bare is not None:
        entry["tensor"] = clip._bare._asdict()
    index_file = run / "index" / f"{_writer.name}.jsonl"
    index_file.parent.mkdir(exist_ok=True)
    with _writer.lock:
        if isinstance(clip._rewards, bytes):
            rewards_file = index_file.with_suffix(".rewards")
            with rewards_file.open("ab") as file:
                stored = StoredRewards(rewards_file, file.tell(), len(clip._rewards) // 4)
                file.write(clip._rewards)
            entry["rewards"] = [stored.offset, stored.length]
            clip = replace(clip, _rewards=stored)
        entry["time_us"] = _writer.clock.microseconds()
        append_line(index_file, json.dumps(entry))
    return clip


def append_line(path: Path, line: str) -> None:
    """Append a line, on a line of its own even if the last write was cut short."""
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                line = "\n" + line
        file.write(f"{line}\n".encode())


def list_clips(run: str | os.PathLike[str]) -> list[Clip]:
    """Return the clips of a run folder, in the order in which they were finished.

    A damaged entry is left out with a warning.
    """
    problems: list[str] = []
    timed = read_index(existing_run(run), problems)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return [clip for _, clip in timed]


def existing_run(run: str | os.PathLike[str]) -> Path:
    folder = Path(run).expanduser().absolute()
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{folder} is not a folder. Pass the path that the recorder was given, "
            "or <log_dir>/<exp_name> of a CSVLogger."
        )
    return folder


def read_index(run: Path, problems: list[str]) -> list[tuple[int, Clip]]:
    """Each clip with its time in microseconds, in order. Damage is added to ``problems``."""
    timed = [pair for file in sorted(run.glob("index/*.jsonl")) for pair in _read(file, problems)]
    # A name comes twice if its file was deleted and another took its place.
    latest = {clip.path: (time, clip) for time, clip in sorted(timed, key=lambda pair: pair[0])}
    return sorted(latest.values(), key=lambda pair: pair[0])


def _read(index_file: Path, problems: list[str]) -> Iterator[tuple[int, Clip]]:
    with index_file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield _parse(json.loads(line), index_file)
            except DAMAGE as error:
                problems.append(
                    f"Line {number} of {index_file} is damaged and was left out ({error!r:.120})."
                )


def _parse(entry: dict[str, Any], index_file: Path) -> tuple[int, Clip]:
    check_version(index_file, entry["version"], VERSION)
    clip = clip_from(entry)
    file = PurePosixPath(entry["file"])
    if file.is_absolute() or ".." in file.parts or not file.name or b"\0" in os.fsencode(file):
        raise ValueError(f"{file} is no file in the run folder")
    rewards = bare = None
    if "rewards" in entry:
        offset, length = sizes(entry["rewards"])
        rewards = StoredRewards(index_file.with_suffix(".rewards"), offset, length)
    if "tensor" in entry:
        bare = TensorShape(str(entry["tensor"]["dtype"]), sizes(entry["tensor"]["shape"]))
    (time_us,) = sizes([entry["time_us"]])
    path, original = index_file.parent.parent / file, entry.get("original")
    original = None if original is None else str(original)
    return time_us, replace(clip, path=path, _rewards=rewards, _bare=bare, _original=original)
