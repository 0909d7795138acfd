"""The index of a run folder: one append-only file of JSON lines per writing process.

No two processes share a file, so there is nothing to lock, also on network file systems.
"""

import json
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_video import system
from torchrl_video._records import changed
from torchrl_video.media.encoding import TensorShape
from torchrl_video.paths import AnyPath, name_in
from torchrl_video.runs.bounds import clip_file
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.curves import SUFFIX, Curve, Place
from torchrl_video.runs.fields import check_field, check_version, clip_from, describe, sizes
from torchrl_video.runs.names import digest

VERSION = 2
_CLIP_VERSION = 1  # Version 2 has only added corrections.


class Timed(NamedTuple):
    """A clip, and when it was finished, in microseconds."""

    time: int
    clip: Clip

    @property
    def path(self) -> AnyPath:
        return file_of(self.clip)


class Correction(NamedTuple):
    """The clip with this identity has another step or caption, and its file another name."""

    identity: str
    old: AnyPath
    new: AnyPath
    changes: dict[str, Any]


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
    return _append(_own_file(run), _entry(run, clip), clip)


def add_to_store_index(outbox: Path, clip: Clip) -> Clip:
    """A store has a file for each entry, which must be whole when it is seen."""
    clip, entry = clip._with_curves_loaded(), _entry(outbox, clip)
    hidden = _own_file(outbox).with_name(f".{secrets.token_hex(8)}.jsonl")
    _append(hidden, entry, clip)
    for file in filter(Path.exists, (hidden.with_suffix(SUFFIX), hidden)):
        file.replace(file.with_stem(digest(entry["file"])[:24]))
    return replace(clip, id=_id_of(entry))


def _id_of(entry: dict[str, Any]) -> str:
    """A line that has no id goes by its file's name."""
    return str(entry.get("id") or entry.get("original") or entry["file"])


def _entry(run: Path, clip: Clip) -> dict[str, Any]:
    entry = {"version": _CLIP_VERSION, "file": name_in(run, file_of(clip)), **describe(clip)}
    entry["id"] = clip.id or secrets.token_hex(8)  # A later file may have the same name.
    if clip._original is not None:
        entry["original"] = clip._original
    if clip._bare is not None:
        entry["tensor"] = clip._bare._asdict()
    return entry


def _append(index_file: Path, entry: dict[str, Any], clip: Clip) -> Clip:
    with _writer.lock:
        rewards, curves, values_file = None, {}, index_file.with_suffix(SUFFIX)
        if clip._rewards is not None:
            rewards = Curve(place := clip._rewards.append_to(values_file))
            entry["rewards"] = [place.offset, place.length]
        for name, curve in clip._curves.items():
            curves[name] = Curve(place := curve.append_to(values_file), curve.width)
            entry.setdefault("curves", {})[name] = [place.offset, place.length, curve.width]
        entry["time_us"] = _writer.clock.microseconds()
        append_line(index_file, json.dumps(entry))
    return replace(clip, id=_id_of(entry), _rewards=rewards, _curves=curves)


def add_correction(run: Path, identity: str, old: Path, new: Path, changes: dict[str, Any]) -> None:
    file, replaces = (path.relative_to(run).as_posix() for path in (new, old))
    entry = {"file": file, "replaces": replaces, "original": identity, **changes}
    with _writer.lock:
        append_line(_own_file(run), json.dumps({"version": VERSION, **entry}))


def _own_file(run: Path) -> Path:
    (run / "index").mkdir(exist_ok=True)
    return run / "index" / f"{_writer.name}.jsonl"


def append_line(path: Path | str, line: str, header: Callable[[], str] | None = None) -> None:
    """Append a line, whole or not at all, and on a line of its own even after a torn one.

    ``header`` gives the line with which a new file begins.
    """
    with open(path, "a+b", buffering=0) as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                line = "\n" + line
        elif header is not None:
            line = f"{header()}\n{line}"
        content, written = f"{line}\n".encode(), 0
        try:
            while written < len(content):
                written += file.write(content[written:])
        except OSError:
            if written:  # A number that is cut short would still be a number.
                file.truncate(file.tell() - written)
            raise


def parse_line(entry: dict[str, Any], index_file: AnyPath) -> Timed | Correction:
    is_correction = "replaces" in entry
    check_version(index_file, entry["version"], VERSION if is_correction else _CLIP_VERSION)
    run = index_file.parent.parent
    path = clip_file(run, entry["file"])
    if is_correction:
        changes = {name: entry[name] for name in {"step"} | ({"caption"} & entry.keys())}
        for name, value in changes.items():
            check_field(name, value)
        return Correction(str(entry["original"]), clip_file(run, entry["replaces"]), path, changes)
    clip, bare = clip_from(entry), None
    rewards = _curve(index_file, *entry["rewards"]) if "rewards" in entry else None
    curves = {name: _curve(index_file, *place) for name, place in entry.get("curves", {}).items()}
    if "tensor" in entry:
        bare = TensorShape(str(entry["tensor"]["dtype"]), sizes(entry["tensor"]["shape"]))
    (time_us,) = sizes([entry["time_us"]])
    original = None if entry.get("original") is None else str(entry["original"])
    clip = replace(clip, _rewards=rewards, _curves=curves, _bare=bare, _original=original)
    return Timed(time_us, changed(clip, id=_id_of(entry))._at(path))


def _curve(index_file: AnyPath, offset: int, length: int, width: int = 1) -> Curve:
    if not sizes([offset, length, width])[2] or length % width:
        raise ValueError(f"{length} values are no rows of {width}")
    return Curve(Place(index_file.with_suffix(SUFFIX), offset, length), width)
