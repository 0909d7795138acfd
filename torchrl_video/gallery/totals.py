"""What the page is told of a run's episodes: totals for the plot, and a word for each clip."""

import math
from typing import Any

from torchrl_video.runs.changes import Before
from torchrl_video.runs.clip import Clip, episode_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.progress import Points, Progress, SplitProgress
from torchrl_video.runs.results import DetailedResults, standing
from torchrl_video.runs.scalars import Stamps, read_scalar, scalar_files
from torchrl_video.runs.summary import wilson


class Totals:
    """As of the last `read`, which takes long in a large run.

    Attributes:
        series: One for each tag.
        reading: The number that the last `read` was given.
    """

    def __init__(self, contents: Contents) -> None:
        self.series: list[dict[str, Any]] = []
        self.reading = 0
        self._contents = contents
        self._judged: dict[str, dict[str, Any]] = {}  # By the identity of a clip.
        self._stamps: object = None
        self._problems: list[str] = []
        self._scalar_files: dict[str, Stamps] = {}
        self._scalars: dict[str, tuple[Points, list[str]]] = {}

    @property
    def scalars(self) -> list[dict[str, Any]]:
        """Like ``series``, each with one measure."""
        found = (points for _, (points, _) in sorted(self._scalars.items()) if points.sums)
        return [{"evaluations": not points.shift} | _points(points) for points in found]

    @property
    def problems(self) -> list[str]:
        return self._problems + [line for _, lines in self._scalars.values() for line in lines]

    def forget(self, identities: set[str]) -> None:
        """These clips have changed."""
        for identity in identities:
            self._judged.pop(identity, None)
            self._stamps = None

    def is_stale(self) -> bool:
        return self._has_new_episodes() or self._scalar_files != scalar_files(self._contents.run)

    def _has_new_episodes(self) -> bool:
        return self._stamps != self._contents.ledger_stamps()

    def read(self, reading: int) -> set[str]:
        """Return the identities of the clips of which it now says something else."""
        self.reading = reading
        self._read_scalars()
        return self._read_episodes() if self._has_new_episodes() else set()

    def _read_scalars(self) -> None:
        known, self._scalar_files = self._scalar_files, scalar_files(run := self._contents.run)
        self._scalars = {
            name: self._scalars[name] if known.get(name) == files else read_scalar(run, name, files)
            for name, files in self._scalar_files.items()
        }

    def _read_episodes(self) -> set[str]:
        self._stamps = self._contents.ledger_stamps()
        results = DetailedResults(run := self._contents.run, self._contents.clips)
        self._problems = results.problems
        self.series = [{"tag": tag} | _series(own) for tag, own in sorted(results.progress.items())]
        before = self._judged
        self._judged = {
            clip._identity(run): _about(clip, results.history.before(clip))
            for clip in results.clips
            if clip.counted is not None
        }
        return {key for key in before | self._judged if before.get(key) != self._judged.get(key)}

    def about_clip(self, identity: str, clip: Clip) -> dict[str, Any]:
        """The clip of an episode is "new" until the next `read`."""
        about = self._judged.get(identity) or ({"standing": "new"} if episode_of(clip) else {})
        return about | {"standing": standing(clip)} if clip._is_discarded else about


def _about(clip: Clip, before: Before | None) -> dict[str, Any]:
    return {
        "step": None if clip.pending else clip.step,
        "standing": standing(clip),
        "goes_on": clip._goes_on or None,
        "before": before and before._asdict(),
    }


def _series(progress: Progress) -> dict[str, Any]:
    series = _points(progress) | {
        "evaluations": progress.is_of_evaluations,
        "pending": progress.pending,
        "only_clips": progress.only_clips,
    }
    if progress.is_of_evaluations and "success" in progress.sums:
        series["intervals"] = [
            [round(end, 6) for end in wilson(successes, count)] if count else None
            for count, successes in progress.sums["success"].T.tolist()
        ]
    if isinstance(progress, SplitProgress):
        series["parts"] = {
            f"info.{name}": [
                {"text": text} | _series(part)
                for text, part in parts.items()
                if part.sums or part.pending
            ]
            if parts
            else None
            for name, parts in progress.parts.items()
        }
    return series


def _points(points: Points) -> dict[str, Any]:
    return {
        "first": points.first.tolist(),
        "last": points.last.tolist(),
        "sums": {
            name: [list(map(_short, row)) for row in sums.tolist()]
            for name, sums in points.sums.items()
        },
    }


def _short(number: float) -> float | None:
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
