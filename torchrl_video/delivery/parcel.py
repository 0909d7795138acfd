"""Something that has ended and is on its way."""

import enum
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torchrl_video.delivery.log import Log
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.period import Period
from torchrl_video.encoder.client import Remote, wait_for
from torchrl_video.encoder.reply import EncoderError, Reply
from torchrl_video.runs.clip import Clip


class Thread(enum.Enum):
    DELIVERY = "the recorder's own, which may block"
    CALLER = "the one that steps or dumps, or any once the recorder has been dropped"
    USER = "the one that steps or dumps, and no other"


class Task(NamedTuple):
    """``run`` is plain blocking code, which returns the next task if there is one."""

    run: Callable[[], "Task | None"]
    thread: Thread
    needs_step: bool = False


class Parcel(ABC):
    """A task that fails, or that an interrupt cuts short, is run again.

    Attributes:
        files: What it has in the encoder process.
        clip: What ``keep`` judges it by.
        task: What is to be done next. Without one, it has arrived.
        results: What a dump returns for it.
        release: If it has to wait for the step of a dump, the `Numbering.release` that lets it go.
        work: How many of its frames have been drawn, and how many are to be.
        refusals: How often a logger has refused it.
        refused_at: How many clips loggers had accepted when one last did.
    """

    def __init__(self, log: Log, files: Sequence[Remote[Any]] = (), clip: Clip | None = None):
        self.log, self.files, self.clip = log, files, clip
        self.step = self.release = self.refusals = 0
        self.work = 0, 0
        self.suffix: str | None = None
        self.task: Task | None = Task(self.start, Thread.CALLER)
        self.has_failed = False
        self.refused_at: int | None = None
        self.results: list[Any] = []
        self._reply: Reply | None = None

    @abstractmethod
    def start(self) -> Task | None: ...

    def drop(self) -> Task | None:
        """Takes the place of `start` if it is not wanted."""
        replies = [Reply() for _ in self.files]
        for file, reply in zip(self.files, replies, strict=True):
            file.discard(reply)
        return Task(partial(self._see_removed, replies), Thread.DELIVERY)

    def set_aside(self) -> None:
        """It waits for a dump, so its encoders can be freed. A failure shows on delivery."""

    def hurry(self) -> None:
        """The user wants to leave, so slow work that can be done another day is left."""

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        """Take the step of the next dump, or only keep its turn if a dump has named it."""

    def end_period(self, period: Period) -> None:
        """A dump has come, which may give it its step."""

    def ask(
        self, command: Callable[[Reply], None], then: Callable[[dict[str, Any]], Task | None]
    ) -> Task:
        """Send a command to the encoder now, and take its answer on the delivery thread."""
        reply = self._reply = self._reply or Reply()
        if reply.answer is None:
            command(reply)
        return Task(partial(self._take_answer, command, then), Thread.DELIVERY)

    def _take_answer(
        self, command: Callable[[Reply], None], then: Callable[[dict[str, Any]], Task | None]
    ) -> Task | None:
        if (reply := self._reply) is None:  # The last answer was a failure.
            return self.ask(command, then)
        self._reply = None
        return then(wait_for(reply))

    def _see_removed(self, replies: list[Reply]) -> None:
        for file, reply in zip(self.files, replies, strict=True):
            try:
                wait_for(reply)
            except EncoderError:
                shutil.rmtree(file.job.folder, ignore_errors=True)


class Unwanted(Parcel):
    def start(self) -> Task | None:
        return self.drop()


class Corrections(Parcel):
    """Gives a dump's step to the clips that a run folder has listed since the dump before."""

    def __init__(self, log: Log, period: Period, step: int) -> None:
        super().__init__(log)
        self._correct = partial(period.correct_all, step)

    def start(self) -> Task:
        return Task(self._correct, Thread.DELIVERY)  # No interrupt reaches it there.
