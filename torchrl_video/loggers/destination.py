"""What a logger needs in order to get a clip."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchrl_video.runs.clip import Clip


@dataclass(frozen=True)
class Destination:
    """Picklable whenever its logger is.

    Attributes:
        format: The kind of file to make: a video format, or raw for a logger that takes tensors.
        run: The logger's run folder, if it has one.
        outbox: What stands for that, if the folder is in a store.
        send: Hands over a clip whose file is temporary, and returns it if a file remains. Without
            it, the encoder process delivers by publishing into ``run``.
        any_thread: Whether ``send`` is safe outside the user's thread.
        rescue: The run folder for clips that a killed process could not send.
        prefix: Goes before every tag.
        fps: The logger's own frame rate.
        step_fn: The logger's own step, if it counts.
        flush: Completes what ``send`` began. It is called on the user's thread, never in a step.
        also_takes: Other formats that it takes as they are.
        max_bytes: The size to which its GIFs are thinned.
        identity: The same for every logger that writes to this place, also in a later job.
        copies: The other loggers of a list, which get the one file, converted if they need that.
    """

    format: str
    run: Path | None = None
    outbox: Path | None = None
    send: Callable[[Clip], Clip | None] | None = None
    any_thread: bool = False
    rescue: Path | None = None
    prefix: str = ""
    fps: float | None = None
    step_fn: Callable[[], int] | None = None
    flush: Callable[[], None] | None = None
    also_takes: tuple[str, ...] = ()
    max_bytes: int | None = None
    identity: str = ""
    copies: tuple["Destination", ...] = ()

    @property
    def folder(self) -> Path | None:
        """Where it puts its clips, unless it is a tracker."""
        return self.run or self.outbox

    @property
    def home(self) -> Path | None:
        """Where a killed process leaves its clips. Without a logger there is no such place."""
        return self.folder or self.rescue

    def name(self, tag: str) -> str:
        return self.prefix + tag.lstrip("/") if self.prefix else tag


def drop(clip: Clip) -> None:
    """The ``send`` of a destination that wants nothing."""
