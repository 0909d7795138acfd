"""Reads the index of a run, and later only what has been added to it."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from torchrl_video._checks import check_path
from torchrl_video._warnings import warn
from torchrl_video.paths import AnyPath, fetch_all
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.fields import DAMAGE, NewerFormat
from torchrl_video.runs.index import Correction, Timed, parse_line
from torchrl_video.runs.labels import Labels
from torchrl_video.runs.sweep import find_runs
from torchrl_video.stores.reading import readable

_PLAIN_VIDEOS = ("*.mp4", "videos/*.mp4")


class _IndexFile:
    def __init__(self, path: AnyPath) -> None:
        self.path = path
        self.too_new: NewerFormat | None = None
        self._damage: list[str] = []
        self._passing: list[str] = []  # What the next reading may find mended.
        self._offset = self._newlines = 0
        self._last_line = b""

    @property
    def problems(self) -> list[str]:
        return self._damage + self._passing

    @property
    def is_begun(self) -> bool:
        return self._offset > 0

    def is_continued(self) -> bool:
        """Whether the file still holds what has been read."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset - len(self._last_line))
                return file.read(len(self._last_line)) == self._last_line
        except OSError:
            return not self.is_begun

    def new_lines(self) -> Iterator[Timed | Correction]:
        self._passing = []
        if leads_astray(self.path.parent.parent, self.path):
            self._passing = [astray(self.path)]
            return
        try:
            with self.path.open("rb") as lines:
                lines.seek(self._offset)
                for line in lines:
                    parsed = self._parse(line)
                    if self._passing:
                        return
                    self._offset += len(line)
                    self._newlines += line.endswith(b"\n")
                    self._last_line = line if line.strip() else self._last_line + line
                    if parsed is not None:
                        yield parsed
        except OSError as error:
            self._passing = [f"{self.path} cannot be read ({error.strerror}), and was left out."]

    def _parse(self, line: bytes) -> Timed | Correction | None:
        try:
            return parse_line(json.loads(line), self.path) if line.strip() else None
        except NewerFormat as error:
            self.too_new = error
        except DAMAGE as error:
            # A line without its end may be one that is being written.
            (self._damage if line.endswith(b"\n") else self._passing).append(
                f"Line {self._newlines + 1} of {self.path} is damaged and was left out "
                f"({error!r:.120})."
            )
        return None


class IndexLines:
    """The lines of all writers, each given once."""

    def __init__(self, run: AnyPath) -> None:
        self._run = run
        self._files: dict[AnyPath, _IndexFile] = {}

    @property
    def problems(self) -> list[str]:
        return [problem for file in self._files.values() for problem in file.problems]

    @property
    def too_new(self) -> list[NewerFormat]:
        return [file.too_new for file in self._files.values() if file.too_new]

    def is_continued(self) -> bool:
        """False once the run has been deleted or replaced, which calls for a new reader."""
        return all(file.is_continued() for file in self._files.values())

    def new(self) -> Iterator[Timed | Correction]:
        # One that has been read stays, so that `is_continued` notices if it is gone.
        read = (path for path, file in self._files.items() if file.is_begun)
        paths = sorted({*self._run.glob("index/*.jsonl"), *read})
        self._files = {path: self._files.get(path) or _IndexFile(path) for path in paths}
        fetch_all(path for path, file in self._files.items() if not file.is_begun)
        for file in self._files.values():
            yield from file.new_lines()


class Index:
    """What the lines say of each file, with their corrections applied."""

    def __init__(self, run: AnyPath) -> None:
        self.lines = IndexLines(run)
        self._at: defaultdict[AnyPath, list[Timed]] = defaultdict(list)
        self._as_written: defaultdict[str, list[Timed]] = defaultdict(list)
        self._corrections: dict[str, Correction] = {}

    def get(self, path: AnyPath) -> Timed | None:
        """A name comes twice if its file was deleted and another took its place."""
        return max(reversed(self._at.get(path, ())), key=lambda timed: timed.time, default=None)

    def refresh(self) -> list[AnyPath]:
        """Return the files of which it now says something else."""
        changed = []
        for line in self.lines.new():
            if isinstance(line, Correction):
                clips = self._as_written[line.identity]
                changed += [self._remove(self._corrected(timed)) for timed in clips]
                self._corrections[line.identity] = line
            else:
                clips = [line]
                if line.clip._original is not None:
                    self._as_written[line.clip._original].append(line)
            changed += [self._add(self._corrected(timed)) for timed in clips]
        return list(dict.fromkeys(changed))

    def _add(self, timed: Timed) -> AnyPath:
        self._at[timed.path].append(timed)
        return timed.path

    def _remove(self, timed: Timed) -> AnyPath:
        self._at[timed.path].remove(timed)
        return timed.path

    def _corrected(self, timed: Timed) -> Timed:
        if (found := self._corrections.get(timed.clip._original or "")) is None:
            return timed
        path = found.new if timed.path == found.old else timed.path
        return Timed(timed.time, replace(timed.clip, **found.changes)._at(path))


def list_clips(run: str | os.PathLike[str]) -> list[Clip]:
    """Return the clips of a run folder, in the order in which they were finished.

    One whose file has been deleted is left out, and so is a damaged entry, with a warning.
    """
    clips, problems = read_index(folder := existing_run(run))
    labels = Labels(folder)
    for problem in problems + labels.problems:
        warn(problem)
    if not clips:
        warn_if_no_run(folder)
        if any(folder.glob("episodes/*/episode.json")):
            warn(f"{folder} has stored episodes and no clips. Open it with EpisodeDataset.")
    return [labels.applied(clip) for clip in clips if file_of(clip).exists()]


def read_index(run: AnyPath) -> tuple[list[Clip], list[str]]:
    """The clips in order, and any damage."""
    index = Index(run)
    found = sorted(filter(None, map(index.get, index.refresh())), key=lambda timed: timed.time)
    if too_new := index.lines.too_new:
        raise too_new[0]
    strays = {timed.path for timed in found if leads_astray(run, timed.path)}
    clips = [timed.clip for timed in found if timed.path not in strays]
    return clips, [*index.lines.problems, *map(astray, sorted(strays, key=str))]


def warn_if_no_run(folder: AnyPath) -> None:
    """Call it when nothing was found. An empty folder may yet become a run, and passes."""
    if runs := [run for run in find_runs([folder]) if run != folder]:
        warn(f"{folder} is not itself a run, so nothing was found. Pass one such as {runs[0]}.")
    elif not any(folder.glob("index/*")) and any(any(folder.glob(p)) for p in _PLAIN_VIDEOS):
        warn(
            f"No recorder of this package has indexed the videos in {folder}, so nothing was "
            "found. Look at them with torchrl-video ls or torchrl-video gallery."
        )


def existing_run(run: str | os.PathLike[str]) -> AnyPath:
    check_path("run", run, "Pass the one folder that the recorder was given.")
    folder = readable(run)
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{folder} is not a folder. Pass the path that the recorder was given, "
            "or <log_dir>/<exp_name> of a CSVLogger."
        )
    return folder
