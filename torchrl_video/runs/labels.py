"""What people have said of a run's episodes. It is appended beside the data, and changes none."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrl_video._records import changed
from torchrl_video.paths import AnyPath, fetch_all, refresh
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip, episode_of
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.fields import DAMAGE, NewerFormat, check_version, sizes
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.index import append_line
from torchrl_video.runs.job import current_job
from torchrl_video.stores import uploads

VERSION = 1
FOLDER = "labels"

Fields = Mapping[str, Any]

_clock = RisingClock()


def label(clips: Clip | Iterable[Clip], /, **fields: bool | float | str | None) -> None:
    """Add ``fields`` to the ``info`` of clips or stored episodes, from the next reading on.

    ``success`` replaces an episode's own. ``discard=True`` leaves it out of datasets, exports and
    summaries, and ``discard=False`` brings it back. ``None`` takes a label off.

    Args:
        clips: From `list_clips`, `list_episodes` or `EpisodeDataset.episodes`. All clips of one
            episode share its labels.
    """
    fields, subjects = checked(fields), defaultdict(list)
    for clip in [clips] if isinstance(clips, Clip) else clips:
        if not isinstance(clip, Clip) or clip._run is None:
            what = "a Clip of no run" if isinstance(clip, Clip) else f"a {type(clip).__name__}"
            raise TypeError(
                "label takes what list_clips, list_episodes or EpisodeDataset.episodes gives, "
                f"and got {what}. Nothing was labelled."
            )
        subjects[clip._run].append(subject_of(clip))
    if gone := [run for run in subjects if not run.is_dir()]:
        raise FileNotFoundError(f"{gone[0]} is gone. List its clips again from where it is now.")
    for run, ids in subjects.items():
        add_labels(
            folder := make_run_folder(run if isinstance(run, Path) else str(run)), ids, fields
        )
        uploads.flush(folder)
        refresh(run)


def subject_of(clip: Clip, run: AnyPath | None = None) -> str:
    """The id under which its labels stand. A file that no index lists goes by its name and size."""
    if clip._size is not None:  # Other tools write new videos over old ones.
        return f"{clip.id}:{clip._size}"
    run = run or clip._run
    assert run is not None
    return episode_of(clip) or clip.id or clip._identity(run)


def checked(fields: Fields) -> dict[str, Any]:
    if not fields:
        raise TypeError("Name at least one label, as in success=True or task='open the door'.")
    plain = {
        name: own.item() if np.ndim(own) == 0 and hasattr(own, "item") else own
        for name, own in fields.items()
    }
    for name, value in plain.items():
        if name in ("success", "discard") and not isinstance(value, bool | None):
            raise TypeError(f"{name} must be true or false, got {value!r}.")
        is_number = isinstance(value, int | float) and -math.inf < value < math.inf
        if not (is_number or isinstance(value, str | None)):
            raise TypeError(f"{name} must be a text, a finite number or a flag, got {value!r:.80}.")
    return plain


def add_labels(run: Path, ids: Iterable[str], fields: Fields) -> None:
    """One line, so all get them or none. No two processes share a file."""
    path = run / FOLDER / f"{current_job()}-{os.getpid()}.jsonl"
    if leads_astray(run, path):
        raise ValueError(f"{path} leads out of the run by a link. Remove that link.")
    entry = {"version": VERSION, "time_us": _clock.microseconds(), "fields": fields}
    with uploads.lines_file(run, path) as file:
        append_line(file, json.dumps(entry | {"ids": list(dict.fromkeys(ids))}))


class _Line(NamedTuple):
    time: int
    ids: list[str]
    fields: Fields


class Labels:
    """Those of one run, as of the last `refresh`.

    Attributes:
        by_id: The labels that stand, for each `subject_of` that has any.
        problems: What was left out.
    """

    def __init__(self, run: AnyPath, skips_newer: bool = False) -> None:
        self.run, self._skips_newer = run, skips_newer
        self.by_id: dict[str, Fields] = {}
        self.problems: list[str] = []
        self._stamps: dict[AnyPath, tuple[int, int]] = {}
        self.refresh()

    def refresh(self) -> set[str]:
        """Return the ids whose labels have changed."""
        paths: list[AnyPath] = [
            path for path in self.run.glob(f"{FOLDER}/*.jsonl") if path.is_file()
        ]
        stamps = {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}
        if stamps == self._stamps:
            return set()
        fetch_all(paths)
        self.problems, before = [], self.by_id
        lines = [line for path in sorted(paths, key=str) for line in self._read(path)]
        said: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for line in sorted(lines, key=lambda line: line.time):
            for subject in line.ids:
                said[subject].update(line.fields)
        self._stamps, self.by_id = (
            stamps,
            {
                subject: {name: value for name, value in own.items() if value is not None}
                for subject, own in said.items()
            },
        )
        return {key for key in before | self.by_id if before.get(key) != self.by_id.get(key)}

    def applied(self, clip: Clip) -> Clip:
        """A clip as it was recorded gets its labels, and knows where further ones go."""
        fields = self.by_id.get(subject_of(clip, self.run), {}) if self.by_id else {}
        return with_labels(clip, self.run, fields)

    def _read(self, path: AnyPath) -> list[_Line]:
        if leads_astray(self.run, path):
            self.problems.append(astray(path))
            return []
        lines = []
        try:
            content = path.read_bytes()
        except OSError as error:
            self.problems.append(f"{path} cannot be read ({error.strerror}), and was left out.")
            return []
        # A line without its end is being written, or a kill has torn it.
        for number, text in enumerate(content.split(b"\n")[:-1], 1):
            try:
                lines += [_parse(json.loads(text), path)] if text.strip() else []
            except NewerFormat as error:
                if not self._skips_newer:
                    raise
                self.problems.append(str(error))
            except DAMAGE as error:
                self.problems.append(
                    f"Line {number} of {path} is damaged and was left out ({error!r:.120})."
                )
        return lines


def with_labels(clip: Clip, run: AnyPath, fields: Fields) -> Clip:
    if not fields:
        return changed(clip, _run=run)
    info = {**clip.info, **as_info(fields)}
    success = fields.get("success", clip.success)
    counted = clip.counted and not fields.get("discard")
    return changed(clip, _run=run, _labels=fields, info=info, success=success, counted=counted)


def as_info(fields: Fields) -> dict[str, Any]:
    """Success has a field of its own."""
    return {name: value for name, value in fields.items() if name != "success"}


def _parse(entry: dict[str, Any], path: AnyPath) -> _Line:
    check_version(path, entry["version"], VERSION)
    if not isinstance(ids := entry["ids"], list) or set(map(type, ids)) - {str}:
        raise TypeError("these are no ids")
    return _Line(sizes([entry["time_us"]])[0], ids, checked(entry["fields"]))
