"""The clips of some runs, as the data of the page."""

import base64
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import Contents, file_of
from torchrl_video.runs.fields import describe

_MAX_PROBLEMS = 50


class Listed(NamedTuple):
    run: Path
    path: Path
    time: int
    missing: bool


class Catalogue:
    """Entries are only ever added, so a page can ask for those after the ones that it has.

    An entry replaces any earlier one with its URL.

    Args:
        prefix: Gives the URL path at which the page finds a run's folder.
    """

    def __init__(self, runs: Sequence[Path], prefix: Callable[[Path], str]) -> None:
        self.entries: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.files: dict[str, Listed] = {}  # By the path of their URL.
        self._runs, self._prefix = runs, prefix
        self._stamp: object = None
        self._unread: list[str] = []
        self.refresh()

    def refresh(self) -> None:
        stamp = [_stamp(run) for run in self._runs]
        if stamp == self._stamp:
            return
        self._stamp = stamp
        everything = [Contents.of(run) for run in self._runs]
        before, self.files = self.files, {}
        for number, contents in enumerate(everything):
            prefix = self._prefix(contents.run)
            for time, clip in contents.viewable():
                file = file_of(clip).relative_to(contents.run).as_posix()
                missing = clip.path in contents.missing
                listed = self.files[prefix + file] = Listed(
                    contents.run, file_of(clip), time, missing
                )
                if before.pop(prefix + file, None) != listed:
                    place = {"run": number, "file": file, "url": _url(prefix + file)}
                    state = {"time": time // 1000, "missing": missing}
                    self.entries.append(place | state | self._about(clip))
        self.entries += [{"url": _url(path), "gone": True} for path in before]
        problems = [problem for contents in everything for problem in contents.problems]
        self.problems = list(dict.fromkeys(problems + self._unread))

    def data(self, after: int = 0) -> dict[str, Any]:
        names, problems = _short_names(self._runs), self.problems[:_MAX_PROBLEMS]
        for run, name in zip(self._runs, names, strict=True):
            # A page gets passed around, and need not tell where it was made.
            problems = [problem.replace(f"{run}/", f"{name}/") for problem in problems]
        return {
            "runs": names,
            "clips": self.entries[after:],
            "problems": problems,
            "problem_count": len(self.problems),
        }

    def _about(self, clip: Clip) -> dict[str, Any]:
        about = describe(clip) | {"outcome": clip._outcome, "worker": clip.source.worker}
        del about["source"], about["complete"], about["terminated"]
        try:
            if rewards := clip._reward_bytes():
                about["rewards"] = base64.b64encode(zlib.compress(rewards, 1)).decode()
        except (OSError, ValueError) as error:
            self._unread.append(f"Some reward curves cannot be shown: {error}")
        return about


def _url(path: str) -> str:
    return quote(os.fsencode(path))


def _stamp(run: Path) -> list[tuple[str, int]]:
    """Changes when a file comes, goes or grows."""
    stamp = []
    for top, _, names in chain(os.walk(run / "index"), os.walk(run / "videos")):
        for path in (os.path.join(top, name) for name in names):
            with suppress(OSError):
                stamp.append((path, os.stat(path).st_size))
    return stamp


def _short_names(runs: Sequence[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them apart."""
    for depth in range(1, max(len(run.parts) for run in runs)):
        names = ["/".join(run.parts[-depth:]) for run in runs]
        if len(set(names)) == len(names):
            return names
    return [str(run) for run in runs]
