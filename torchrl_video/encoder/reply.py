"""The answer to a command."""

import itertools
import threading
from typing import Any

_numbers = itertools.count()


class EncoderError(RuntimeError):
    pass


class Reply:
    """It exists before its command is sent. The encoder ignores a number that it has had.

    So a caller that was interrupted, and cannot know whether it has sent the command, sends again.
    """

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.answer: dict[str, Any] | None = None
        self._awaited = threading.Lock()
        self._awaited.acquire()

    def give(self, answer: dict[str, Any]) -> None:
        if self.answer is None:
            self.answer = answer
            self._awaited.release()

    def wait(self, seconds: float) -> dict[str, Any] | None:
        if self.answer is None:
            self._awaited.acquire(timeout=seconds)
        if self.answer is not None and "error" in self.answer:
            raise EncoderError(self.answer["error"])
        return self.answer
