"""The clips of the runs beneath some folders, as the data of the page."""

import base64
import itertools
import os
import posixpath
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from torchrl_video.episode_files.names import FOLDER as EPISODES
from torchrl_video.gallery.totals import Totals
from torchrl_video.paths import AnyPath, RemotePath, name_in, refresh
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.drafts import JOB_FILE
from torchrl_video.runs.fields import describe
from torchrl_video.runs.labels import subject_of
from torchrl_video.runs.names import digest
from torchrl_video.runs.settings import Label, label_runs, shared_depth
from torchrl_video.runs.sweep import GALLERY_FILES, find_runs
from torchrl_video.states.waiting import ContentsWithWaiting

_MAX_PROBLEMS = 50
_SEARCH_SHARE = 0.05  # Of the time, at most, goes into looking for new runs, or reading ledgers.
_QUICK_SECONDS = 0.1  # A reading that takes less is made for every request that needs one.
_SAMPLES, _SAMPLE_TRIES = 2, 8


class Listed(NamedTuple):
    run: AnyPath
    clip: Clip


@dataclass
class _Run:
    number: int
    contents: ContentsWithWaiting
    prefix: str
    totals: Totals
    urls: dict[str, tuple[int, str]] = field(default_factory=dict)  # With ids, by identity.


class Catalogue:
    """Entries are only ever added, so a page can ask for those after the ones that it has.

    An entry replaces any earlier one with its id.

    Args:
        page_folder: Where the page is saved. Without one it is served, and fetches its curves.
    """

    def __init__(self, folders: Sequence[AnyPath], page_folder: AnyPath | None = None) -> None:
        self.entries: list[dict[str, Any]] = []
        self.files: dict[str, Listed] = {}  # By the path of their URL.
        self.folders, self._page_folder = folders, page_folder
        self._runs: dict[AnyPath, _Run] = {}
        self._labels: dict[AnyPath, Label] = {}
        self._next_search = 0.0
        self.unread: dict[str, None] = {}
        self._out_of_reach: list[str] = []
        self._unnamed: list[str] = []
        self._numbers = itertools.count()
        self._next_listing = self._next_reading = 0.0
        self._readings = 0
        self.refresh()

    @property
    def problems(self) -> list[str]:
        runs = self._runs.values()
        found = (problem for run in runs for problem in run.contents.problems + run.totals.problems)
        return [*dict.fromkeys(found), *self._unnamed, *self.unread, *self._out_of_reach]

    @property
    def has_episodes(self) -> bool:
        return any(run.totals.series for run in self._runs.values())

    def look_at_stores(self) -> None:
        if (started := time.monotonic()) >= self._next_listing:
            self._out_of_reach = []
            for folder in self.folders:
                try:
                    refresh(folder)
                except OSError as error:
                    self._out_of_reach.append(str(error))
            self._next_listing = started + (time.monotonic() - started) / _SEARCH_SHARE

    def refresh(self) -> None:
        changed = {path: run.contents.refresh() for path, run in self._runs.items()}
        if (started := time.monotonic()) >= self._next_search:
            if (paths := find_runs(self.folders)) != list(self._labels):
                self._unnamed = []
                labels = label_runs(paths, self._unnamed.append)
                self._labels = dict(zip(paths, labels, strict=True))
            self._next_search = started + (time.monotonic() - started) / _SEARCH_SHARE
        for path in self._runs.keys() - self._labels.keys():  # It is gone, or now holds runs.
            for number, url in self._runs.pop(path).urls.values():
                self.files.pop(url, None)
                self.entries.append({"id": number, "gone": True})
        for path in self._labels:
            if path not in self._runs:
                number, contents = next(self._numbers), ContentsWithWaiting(path)
                self._runs[path] = _Run(
                    number, contents, self._prefix(path, number), Totals(contents)
                )
                changed[path] = contents.identities
        for path, run in self._runs.items():
            run.totals.forget(changed[path])
        self._read_ledgers(changed)
        for path, run in self._runs.items():
            self._enter(run, changed[path])

    def _read_ledgers(self, changed: dict[AnyPath, set[str]]) -> None:
        """Add the clips that have been judged otherwise to ``changed``."""
        if (started := time.monotonic()) < self._next_reading:
            return
        for path, run in self._runs.items():
            if run.totals.is_stale():
                self._readings += 1
                changed[path] |= run.totals.read(self._readings)
        if (took := time.monotonic() - started) > _QUICK_SECONDS:
            self._next_reading = started + took / _SEARCH_SHARE

    def data(self, after: int = 0, reading: int = 0) -> dict[str, Any]:
        """A page that has had the totals of one ``reading`` gets only those of later ones."""
        depth, problems = shared_depth(self.folders), self.problems
        # A page gets passed around, and need not tell where it was made.
        above = os.path.join(*self.folders[0].parts[: max(1, depth - 1)], "")
        relative = [problem.replace(above, "") if depth > 2 else problem for problem in problems]
        return {
            "title": ", ".join(folder.name for folder in self.folders),
            "runs": [self._about_run(path, depth) for path in self._labels],
            "clips": self.entries[after:],
            "reading": self._readings,
            "totals": [
                {"run": run.number, "series": run.totals.series, "scalars": run.totals.scalars}
                for run in self._runs.values()
                if run.totals.reading > reading
            ],
            "problems": relative[:_MAX_PROBLEMS],
            "problem_count": len(problems),
        }

    def _prefix(self, run: AnyPath, number: int) -> str:
        """The way from the page to a run. A page on a disk has its own copy of one in a store."""
        if (page := self._page_folder) is None:
            return f"runs/{number}"
        if isinstance(page, RemotePath):
            return posixpath.relpath(f"/{run}", f"/{page}")
        if isinstance(run, RemotePath):
            return f"{GALLERY_FILES}/{digest(str(run))[:12]}"
        return Path(os.path.relpath(run, page)).as_posix()

    @property
    def copy_folders(self) -> list[str]:
        """Where a saved page has its copies of each run's stored episodes."""
        return [f"{_copies_of(run)}/{EPISODES}" for run in self._runs.values()]

    def _home_of(self, run: _Run, clip: Clip) -> str:
        """A saved page plays copies of stored episodes."""
        if self._page_folder is None or clip._pictures is None:
            return run.prefix
        return _copies_of(run)

    def _enter(self, run: _Run, identities: set[str]) -> None:
        ids = {}
        for identity in identities & run.urls.keys():
            ids[identity], path = run.urls.pop(identity)
            self.files.pop(path, None)
        for identity in sorted(identities):
            number = ids.get(identity, len(self.entries))
            if (copy := run.contents.best_copy(identity)) is not None:
                file = name_in(run.contents.run, copy.path)
                path = f"{self._home_of(run, copy.clip)}/{file}"
                run.urls[identity] = number, path
                if copy.path not in run.contents.waiting:
                    self.files[path] = Listed(run.contents.run, copy.clip)
                entry = {"id": number, "run": run.number, "file": file, "time": copy.time}
                # The time keeps a browser from showing an earlier file of the same name.
                entry["url"] = f"{_url(path)}?{copy.time}"
                entry["copy"] = None if path == f"{run.prefix}/{file}" else path
                entry["waiting"] = copy.path in run.contents.waiting or None
                clip = run.contents.labels.applied(copy.clip)
                entry |= self._about_clip(clip, _url(path))
                entry |= run.totals.about_clip(identity, clip)
                entry |= {"subject": subject_of(clip), "labels": clip._labels}
                self.entries.append({k: v for k, v in entry.items() if v not in (None, {})})
            elif identity in ids:
                self.entries.append({"id": number, "gone": True})

    def _about_clip(self, clip: Clip, url: str) -> dict[str, Any]:
        about = describe(clip) | clip.source._asdict() | {"outcome": clip._outcome}
        about["clip_id"] = clip.id or None
        for name in ("id", "source", "host", "ended"):
            about.pop(name, None)
        about["step"] = clip.step if clip._has_step else None
        if (curves := _curves(clip)) and not url.endswith((".npz", JOB_FILE)):
            try:
                source = f"{url}?curves" if self._page_folder is None else _inline(clip)
            except (OSError, ValueError) as error:
                self.unread[f"Some reward curves cannot be shown: {error}"] = None
            else:
                layout = [[name, curve.width, curve.length] for name, curve in curves]
                about["curves"] = {"url": source, "layout": layout}
        return about

    def _about_run(self, path: AnyPath, depth: int) -> dict[str, Any]:
        run = self._runs[path]
        about = {"number": run.number, "key": "/".join(path.parts[depth:]) or "."}
        if self._page_folder is None:
            return about | self._labels[path]._asdict() | {"folder": str(path)}
        samples = [_url(f"{run.prefix}/{file}") for file in _playable_samples(run.contents)]
        return about | self._labels[path]._asdict() | {"place": run.prefix, "samples": samples}


def _copies_of(run: _Run) -> str:
    return f"{GALLERY_FILES}/{digest(run.prefix)[:12]}"


def packed_curves(clip: Clip) -> bytes:
    return zlib.compress(b"".join(curve.read() for _, curve in _curves(clip)), 1)


def _curves(clip: Clip) -> list[tuple[str | None, Curve]]:
    """The rewards have no name."""
    return [*([(None, clip._rewards)] if clip._rewards else []), *clip._curves.items()]


def _inline(clip: Clip) -> str:
    return f"data:;base64,{base64.b64encode(packed_curves(clip)).decode()}"


def _playable_samples(contents: Contents) -> list[str]:
    """A page on disk cannot ask whether a file exists. If none of these loads, the run is gone."""
    from torchrl_video.media.playback import plays_in_browsers

    paths = [file_of(clip) for clip in contents.present() if not clip._pictures]
    samples: list[str] = []
    for path in paths[:: 1 + len(paths) // _SAMPLE_TRIES]:
        with suppress(OSError, ValueError):
            if len(samples) < _SAMPLES and plays_in_browsers(path):
                samples.append(name_in(contents.run, path))
    return samples


def _url(path: str) -> str:
    return quote(os.fsencode(path))
