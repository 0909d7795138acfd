"""What the page is told of a run's episodes: totals for the plot, and a word for each clip."""

import math
from typing import Any

from torchrl_video.runs.clip import Clip, episode_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.progress import Progress
from torchrl_video.runs.results import Results, standing


class Totals:
    """As of the last `read`, which takes long in a large run.

    Attributes:
        series: One for each tag.
        reading: The number that the last `read` was given.
    """

    def __init__(self, contents: Contents) -> None:
        self.series: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.reading = 0
        self._contents = contents
        self._judged: dict[str, dict[str, Any]] = {}  # By the identity of a clip.
        self._stamps: object = None

    def forget(self, identities: set[str]) -> None:
        """These clips have changed."""
        for identity in identities:
            self._judged.pop(identity, None)
            self._stamps = None

    def is_stale(self) -> bool:
        return self._stamps != self._contents.ledger_stamps()

    def read(self, reading: int) -> set[str]:
        """Return the identities of the clips of which it now says something else."""
        self.reading, self._stamps = reading, self._contents.ledger_stamps()
        results = Results(run := self._contents.run, self._contents.clips)
        self.problems = results.problems
        self.series = [_series(tag, results.progress[tag]) for tag in sorted(results.progress)]
        before = self._judged
        self._judged = {c._identity(run): _about(c) for c in results.clips if c.counted is not None}
        return {key for key in before | self._judged if before.get(key) != self._judged.get(key)}

    def about_clip(self, identity: str, clip: Clip) -> dict[str, Any]:
        """The clip of an episode is "new" until the next `read`."""
        about = self._judged.get(identity) or ({"standing": "new"} if episode_of(clip) else {})
        return about | {"standing": standing(clip)} if clip._is_discarded else about


def _about(clip: Clip) -> dict[str, Any]:
    step = None if clip.pending else clip.step
    return {"step": step, "standing": standing(clip), "goes_on": clip._goes_on or None}


def _series(tag: str, progress: Progress) -> dict[str, Any]:
    return {
        "tag": tag,
        "evaluations": progress.is_of_evaluations,
        "pending": progress.pending,
        "only_clips": progress.only_clips,
        "first": progress.first.tolist(),
        "last": progress.last.tolist(),
        "sums": {
            name: [list(map(_short, row)) for row in sums.tolist()]
            for name, sums in progress.sums.items()
        },
    }


def _short(number: float) -> float | None:
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
