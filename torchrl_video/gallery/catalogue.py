"""The clips of the runs beneath some folders, as the data of the page."""

import base64
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import Contents, file_of
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.fields import describe
from torchrl_video.runs.sweep import Label, common_folder, find_runs, label_runs
from torchrl_video.stores import copies
from torchrl_video.stores.urls import StoreError, shown

_MAX_PROBLEMS = 50
_SEARCH_SHARE = 0.05  # Of the time, at most, goes into looking for new runs.
_SAMPLES, _SAMPLE_TRIES = 2, 8


class Listed(NamedTuple):
    run: Path
    clip: Clip


@dataclass
class _Run:
    number: int
    contents: Contents
    prefix: str
    urls: dict[str, tuple[int, str]] = field(default_factory=dict)  # With ids, by identity.


class Catalogue:
    """Entries are only ever added, so a page can ask for those after the ones that it has.

    An entry replaces any earlier one with its id.

    Args:
        page_folder: Where the page is saved. Without one it is served, and fetches its curves.
    """

    def __init__(self, folders: Sequence[Path], page_folder: Path | None = None) -> None:
        self.entries: list[dict[str, Any]] = []
        self.files: dict[str, Listed] = {}  # By the path of their URL.
        self._folders, self._page_folder = folders, page_folder
        self._runs: dict[Path, _Run] = {}
        self._labels: dict[Path, Label] = {}
        self._next_search = 0.0
        self._unread: dict[str, None] = {}
        self._out_of_reach: list[str] = []
        self._next_listing = 0.0
        self.refresh()

    @property
    def problems(self) -> list[str]:
        found = (problem for run in self._runs.values() for problem in run.contents.problems)
        return [*dict.fromkeys(found), *self._unread, *self._out_of_reach]

    def look_at_stores(self) -> None:
        if (started := time.monotonic()) >= self._next_listing:
            self._out_of_reach = []
            for folder in self._folders:
                try:
                    copies.refresh(folder)
                except StoreError as error:
                    self._out_of_reach.append(str(error))
            self._next_listing = started + (time.monotonic() - started) / _SEARCH_SHARE

    def refresh(self) -> None:
        for run in self._runs.values():
            self._enter(run, run.contents.refresh())
        if (started := time.monotonic()) >= self._next_search:
            if (paths := find_runs(self._folders)) != list(self._labels):
                self._labels = dict(zip(paths, label_runs(paths), strict=True))
            self._next_search = started + (time.monotonic() - started) / _SEARCH_SHARE
        for path in self._labels:
            if path not in self._runs:
                number = len(self._runs)
                page = self._page_folder
                prefix = f"runs/{number}" if page is None else os.path.relpath(path, page)
                run = self._runs[path] = _Run(number, Contents(path), Path(prefix).as_posix())
                self._enter(run, run.contents.identities)

    def data(self, after: int = 0) -> dict[str, Any]:
        root, problems = common_folder(self._folders), self.problems
        # A page gets passed around, and need not tell where it was made.
        relative = [problem.replace(f"{root.parent}{os.sep}", "") for problem in problems]
        return {
            "title": ", ".join(folder.name for folder in self._folders),
            "runs": [self._about_run(path, root) for path in self._labels],
            "clips": self.entries[after:],
            "problems": relative[:_MAX_PROBLEMS],
            "problem_count": len(problems),
        }

    def _enter(self, run: _Run, identities: set[str]) -> None:
        ids = {}
        for identity in identities & run.urls.keys():
            ids[identity], path = run.urls.pop(identity)
            del self.files[path]
        for identity in sorted(identities):
            number = ids.get(identity, len(self.entries))
            if (copy := run.contents.best_copy(identity)) is not None:
                file = copy.path.relative_to(run.contents.run).as_posix()
                run.urls[identity] = number, (path := f"{run.prefix}/{file}")
                self.files[path] = Listed(run.contents.run, copy.clip)
                entry = {"id": number, "run": run.number, "file": file, "time": copy.time}
                # The time keeps a browser from showing an earlier file of the same name.
                entry["url"] = f"{_url(path)}?{copy.time}"
                entry["missing"] = copy.path in run.contents.missing or None
                entry |= self._about_clip(copy.clip, _url(path))
                self.entries.append({k: v for k, v in entry.items() if v not in (None, {})})
            elif identity in ids:
                self.entries.append({"id": number, "gone": True})

    def _about_clip(self, clip: Clip, url: str) -> dict[str, Any]:
        about = describe(clip) | clip.source._asdict() | {"outcome": clip._outcome}
        for name in ("source", "host", "terminated", "ended"):
            about.pop(name, None)
        if curves := _curves(clip):
            try:
                source = f"{url}?curves" if self._page_folder is None else _inline(clip)
            except (OSError, ValueError) as error:
                self._unread[f"Some reward curves cannot be shown: {error}"] = None
            else:
                layout = [[name, curve.width, curve.length] for name, curve in curves]
                about["curves"] = {"url": source, "layout": layout}
        return about

    def _about_run(self, path: Path, root: Path) -> dict[str, Any]:
        run = self._runs[path]
        about = {"number": run.number, "key": path.relative_to(root).as_posix()}
        if self._page_folder is None:
            return about | self._labels[path]._asdict() | {"folder": shown(path)}
        samples = [_url(f"{run.prefix}/{file}") for file in _playable_samples(run.contents)]
        return about | self._labels[path]._asdict() | {"place": run.prefix, "samples": samples}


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

    paths = [file_of(clip) for clip in contents.present()]
    samples: list[str] = []
    for path in paths[:: 1 + len(paths) // _SAMPLE_TRIES]:
        with suppress(OSError, ValueError):
            if len(samples) < _SAMPLES and plays_in_browsers(path):
                samples.append(path.relative_to(contents.run).as_posix())
    return samples


def _url(path: str) -> str:
    return quote(os.fsencode(path))
