"""The clips that end between two dumps, and get their step from the second."""

import os
import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from torchrl_video.runs.clip import Clip

Correct = Callable[[Clip, int], dict[str, Any]]
"""Gives a clip another step, and returns its fields that may have changed."""

_IN_MEMORY = 128


class Period:
    """
    Attributes:
        moved: Where a correction has put a file.
    """

    def __init__(self) -> None:
        self.step: int | None = None
        self.moved: dict[Path, Path] = {}
        self._listed: dict[Path, tuple[Correct, _Backlog]] = {}
        self._is_over = False
        self._lock = threading.Lock()

    @property
    def has_listed(self) -> bool:
        return bool(self._listed)

    def add(self, run: Path, clip: Clip, correct: Correct) -> bool:
        """For one that a run folder lists. Return whether the dump is yet to come."""
        with self._lock:
            if not self._is_over:
                self._listed.setdefault(run, (correct, _Backlog()))[1].append(clip)
            return not self._is_over

    def end(self, step: int | None) -> None:
        with self._lock:
            self.step, self._is_over = step, True

    def correct_all(self, step: int) -> None:
        """After a failure, it goes on where it has stopped."""
        for correct, backlog in self._listed.values():
            for clip in backlog.take():
                assert clip.path is not None
                self.moved[clip.path] = correct(clip, step)["path"]


class _Backlog:
    """No dump may ever come, so all but the newest clips wait in a temporary file."""

    def __init__(self) -> None:
        self._newest: deque[Clip] = deque()
        self._oldest: deque[Clip] = deque()
        self._file: IO[bytes] | None = None
        self._start = self._end = 0

    def __bool__(self) -> bool:
        return bool(self._oldest or self._newest or self._start < self._end)

    def append(self, clip: Clip) -> None:
        self._newest.append(clip)
        if len(self._newest) % _IN_MEMORY == 0:
            with suppress(OSError):  # They stay in memory while that disk is full.
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close).atexit = False
                self._file.seek(self._end)
                if self._file.write(content := pickle.dumps(self._newest)) == len(content):
                    self._end += len(content)
                    self._newest.clear()

    def take(self) -> Iterator[Clip]:
        """Oldest first. Each is removed when the next is asked for, so one that fails stays."""
        while self:
            if not self._oldest and self._file is not None and self._start < self._end:
                self._file.seek(self._start)
                self._oldest = pickle.load(self._file)
                self._start = self._file.seek(0, os.SEEK_CUR)
            queue = self._oldest or self._newest
            yield queue[0]
            queue.popleft()
