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
from typing import Any, NamedTuple

from torchrl_video import system
from torchrl_video.media.encoding import TensorShape
from torchrl_video.runs.clip import Clip, StoredRewards
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.fields import DAMAGE, check_field, check_version, clip_from, describe, sizes

VERSION = 2
_CLIP_VERSION = 1  # Version 2 has only added corrections.


class _Correction(NamedTuple):
    """The clip with this identity has another step, and its file another name."""

    identity: str
    step: int
    old: Path
    new: Path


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
    entry = {"version": _CLIP_VERSION, "file": clip.path.relative_to(run).as_posix()}
    entry |= describe(clip)
    if clip._original is not None:
        entry["original"] = clip._original
    if clip._bare is not None:
        entry["tensor"] = clip._bare._asdict()
    index_file = _own_file(run)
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


def add_correction(run: Path, identity: str, step: int, old: Path, new: Path) -> None:
    file, replaces = (path.relative_to(run).as_posix() for path in (new, old))
    entry = {"file": file, "replaces": replaces, "original": identity, "step": step}
    with _writer.lock:
        append_line(_own_file(run), json.dumps({"version": VERSION, **entry}))


def _own_file(run: Path) -> Path:
    (run / "index").mkdir(exist_ok=True)
    return run / "index" / f"{_writer.name}.jsonl"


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
    lines = [line for file in sorted(run.glob("index/*.jsonl")) for line in _read(file, problems)]
    corrections = {line.identity: line for line in lines if isinstance(line, _Correction)}
    listed = (line for line in lines if not isinstance(line, _Correction))
    timed = [(time, _corrected(clip, corrections)) for time, clip in listed]
    # A name comes twice if its file was deleted and another took its place.
    latest = {clip.path: (time, clip) for time, clip in sorted(timed, key=lambda pair: pair[0])}
    return sorted(latest.values(), key=lambda pair: pair[0])


def _corrected(clip: Clip, corrections: dict[str, _Correction]) -> Clip:
    if (found := corrections.get(clip._original or "")) is None:
        return clip
    return replace(clip, step=found.step, path=found.new if clip.path == found.old else clip.path)


def _read(index_file: Path, problems: list[str]) -> Iterator[tuple[int, Clip] | _Correction]:
    with index_file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield _parse(json.loads(line), index_file)
            except DAMAGE as error:
                problems.append(
                    f"Line {number} of {index_file} is damaged and was left out ({error!r:.120})."
                )


def _parse(entry: dict[str, Any], index_file: Path) -> tuple[int, Clip] | _Correction:
    is_correction = "replaces" in entry
    check_version(index_file, entry["version"], VERSION if is_correction else _CLIP_VERSION)
    run = index_file.parent.parent
    path = _inside(run, entry["file"])
    if is_correction:
        check_field("step", entry["step"])
        old = _inside(run, entry["replaces"])
        return _Correction(str(entry["original"]), entry["step"], old, path)
    clip = clip_from(entry)
    rewards = bare = None
    if "rewards" in entry:
        offset, length = sizes(entry["rewards"])
        rewards = StoredRewards(index_file.with_suffix(".rewards"), offset, length)
    if "tensor" in entry:
        bare = TensorShape(str(entry["tensor"]["dtype"]), sizes(entry["tensor"]["shape"]))
    (time_us,) = sizes([entry["time_us"]])
    original = None if entry.get("original") is None else str(entry["original"])
    return time_us, replace(clip, path=path, _rewards=rewards, _bare=bare, _original=original)


def _inside(run: Path, name: str) -> Path:
    file = PurePosixPath(name)
    if file.is_absolute() or ".." in file.parts or not file.name or b"\0" in os.fsencode(file):
        raise ValueError(f"{file} is no file in the run folder")
    return run / file
