"""What has ended and is on its way, as a series of stages."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.period import Period
from torchrl_video.encoder.client import Remote
from torchrl_video.encoder.process import Reply
from torchrl_video.runs.clip import Clip


class Outcome(Protocol):
    """Where the stages say how it went. ``accepted`` counts the clips that loggers have taken."""

    accepted: int

    def count_delivered(self, size: int) -> None: ...

    def warn(self, warning: Warning) -> None: ...

    def report(self, error: Exception) -> None: ...


class Pending(ABC):
    """Something that has ended and is on its way.

    Attributes:
        files: What it has in the encoder process.
        clip: What ``keep`` judges it by.
        needs_caller: Its next stage runs code that is only safe on the user's thread.
        results: What a dump returns for it.
        refused_at: If a logger has refused it, how many clips loggers had accepted by then.
        strikes: How much speaks for giving it up.
    """

    def __init__(self, files: Sequence[Remote[Any]] = (), clip: Clip | None = None) -> None:
        self.files = files
        self.clip = clip
        self.step = 0
        self.suffix: str | None = None
        self.needs_caller = False
        self.results: list[Any] = []
        self.refused_at: int | None = None
        self.strikes = 0

    @abstractmethod
    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        """Deliver it, yielding each reply that must be there to go on. A retry calls this anew."""

    def dropped(self) -> Iterator[Reply]:
        """The stages that take the place of `stages` if it is not wanted."""
        return remove(self.files)

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        """Take the step of the next dump, or only keep its turn if a dump has named it."""

    def end_period(self, period: Period) -> None:
        """A dump has come, which may give it its step."""

    def set_aside(self) -> None:
        """It waits for a dump, so its encoders can be freed. A failure shows on delivery."""


class Discarded(Pending):
    def __init__(self, removal: Callable[[], Iterator[Reply]]) -> None:
        super().__init__()
        self._removal = removal

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        return self._removal()


class Corrections(Pending):
    def __init__(self, period: Period, step: int) -> None:
        super().__init__()
        self._period, self.step = period, step

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        self._period.correct_all(self.step)
        yield from ()


def remove(files: Sequence[Remote[Any]]) -> Iterator[Reply]:
    """The stages that delete files from the encoder process."""
    for file, reply in [(file, file.discard()) for file in files]:
        yield reply
        if reply.exception() is not None:
            shutil.rmtree(file.job.folder, ignore_errors=True)
