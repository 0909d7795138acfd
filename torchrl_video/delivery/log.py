"""What a recorder has to tell its user: totals, warnings and failures."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchrl_video._warnings import warn
from torchrl_video.encoder.reply import EncoderError
from torchrl_video.system.busy import is_interrupt

_OUTLOOK = "The run goes on; the next dump(), flush() or close() tries again and raises."


@dataclass
class Totals:
    frames: int = 0
    clips: int = 0
    bytes: int = 0
    seconds: float = 0.0
    skipped: int = 0


class Log:
    """Any thread may write to it. The user hears of it in the next step or dump.

    Args:
        warns_of_errors: A failure is warned of before a dump raises it.

    Attributes:
        accepted: The clips that loggers have taken.
        error: The first failure since a dump last raised one.
        news: What `tell` has yet to say.
    """

    def __init__(self, warns_of_errors: bool) -> None:
        self.totals = Totals()
        self.accepted = 0
        self.error: Exception | None = None
        self.news: deque[tuple[Warning, Exception | None]] = deque()
        self.warns_of_errors = warns_of_errors

    def warn(self, warning: Warning) -> None:
        self.news.append((warning, None))

    def report(self, error: Exception) -> None:
        if self.error is None:
            self.error = error
            if self.warns_of_errors:
                self.news.append((RuntimeWarning(failure(error, _OUTLOOK)), error))

    def reporting(self, users_code: Callable[[], Any]) -> Any:
        """Gives ``None`` if that fails."""
        try:
            return users_code()
        except Exception as error:
            if is_interrupt(error):
                raise
            self.report(error)

    def tell(self) -> None:
        while True:
            try:
                warning, error = self.news.popleft()
            except IndexError:
                return
            if error is None or error is self.error:  # Else a dump has raised it.
                warn(warning)


def failure(error: Exception, outlook: str) -> str:
    kind = "" if isinstance(error, EncoderError) else f"{type(error).__name__}: "
    return f"Recording failed: {kind}{str(error).rstrip('.')}. {outlook}"
