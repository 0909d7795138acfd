"""A file for HDF5, which crashes the process if a write fails."""

import io
import os
from pathlib import Path
from typing import Any


class ForgivingFile(io.FileIO):
    """It takes no more after the first failure, and keeps that for `check`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and self._failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)
        self.seek(len(rest), os.SEEK_CUR)
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure
