"""What the gallery, the figures and ``ls`` show of a run's episodes."""

from collections.abc import Iterable, Iterator, Sequence

from torchrl_video.paths import AnyPath
from torchrl_video.runs.changes import SeedHistory
from torchrl_video.runs.clip import Clip, episode_tags
from torchrl_video.runs.outcomes import Outcomes, Table
from torchrl_video.runs.progress import Progress, SplitProgress


class Results:
    """Ledgers that cannot be read are named in ``problems``, and the rest is shown.

    Attributes:
        clips: Those that it was given, as `Outcomes.judge` returns them.
        progress: By the tag of the episodes.
    """

    def __init__(self, run: AnyPath, clips: Sequence[Clip]) -> None:
        self.progress: dict[str, Progress] = {}
        try:
            outcomes = Outcomes(run, clips, skips_newer=True)
            self.clips = outcomes.judge(clips, self._added_up(outcomes.tables()))
            self.problems = list(outcomes.problems)
        except OSError as error:
            self.clips, self.progress = list(clips), {}
            self.problems = [f"The episodes of {run} cannot be read: {error}"]

    def has_evaluations(self, tag: str) -> bool:
        """For the tag of a clip."""
        progress = next(filter(None, map(self.progress.get, episode_tags(tag))), None)
        return progress is None or progress.is_of_evaluations

    def _add(self, table: Table) -> None:
        self.progress.setdefault(table.tag, Progress()).add(table)

    def _added_up(self, tables: Iterable[Table]) -> Iterator[Table]:
        for table in tables:
            self._add(table)
            yield table
        for progress in self.progress.values():
            progress.finish()


class DetailedResults(Results):
    """With what only the gallery shows: each text's own progress, and the history of seeds."""

    def __init__(self, run: AnyPath, clips: Sequence[Clip]) -> None:
        self.history = SeedHistory(clips)
        super().__init__(run, clips)

    def _add(self, table: Table) -> None:
        self.progress.setdefault(table.tag, SplitProgress()).add(table)
        self.history.add(table)


def standing(clip: Clip) -> str | None:
    """A word for what has been judged of a clip's episode, if it shows one."""
    if clip._is_discarded:
        return "discarded"
    if clip.counted is None:
        return None
    if clip.pending or clip.counted:
        return "pending" if clip.pending else "counted"
    return "replaced" if clip._is_replaced else "leftover"
