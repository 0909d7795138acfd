"""Adds lines to a ledger, in a run folder or in the outbox that stands for one."""

import os
from contextlib import suppress
from pathlib import Path

from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.index import append_line
from torchrl_video.runs.ledger_format import FOLDER, SUFFIX, Header, file_prefix
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import is_outbox

_STORE_FILE_BYTES = 4 << 20  # A store gets the whole file each time that it has grown.
_MOST_WAITING_BYTES = 16 << 20


class LedgerWriter:
    """A line is in the file when `add` returns, so a kill loses none.

    Lines that the disk refuses wait, and go with the next.
    """

    def __init__(self, run: Path, header: Header) -> None:
        self._run, self._header, self._is_outbox = run, header, is_outbox(run)
        self._folder = str(run / FOLDER)  # In a step, a Path costs as much as the write.
        self._clock, self._waiting, self._files = RisingClock(), "", 0
        self._begin_file()

    def add(self, line: str | None) -> None:
        """Raises an OSError if anything has to wait."""
        if line is not None and len(self._waiting) < _MOST_WAITING_BYTES:
            self._waiting += f"\n{line}" if self._waiting else line
        if not self._waiting:
            return
        lines, self._waiting = self._waiting, ""  # An interrupt must not have them written twice.
        try:
            if self._is_outbox:
                self._write_to_outbox(lines)
            elif os.access(self._folder, os.F_OK) or self._make_folder():
                append_line(self._file, lines, self._first_line)
        except OSError as error:
            if error.errno is not None:  # Else it is the program's own timeout.
                self._waiting = lines
            raise

    def _make_folder(self) -> bool:
        with suppress(FileNotFoundError):  # Whoever has deleted the run wants it gone.
            Path(self._folder).mkdir(exist_ok=True)
        return os.path.exists(self._folder)

    def _write_to_outbox(self, lines: str) -> None:
        with uploads.lines_file(self._run, Path(self._file)) as file:
            append_line(file, lines, self._first_line)
            if file.stat().st_size > _STORE_FILE_BYTES:
                self._begin_file()

    def _first_line(self) -> str:
        return self._header._replace(time_us=self._clock.microseconds()).line()

    def _begin_file(self) -> None:
        name = f"{file_prefix(self._header.tag)}{self._header.name}-{self._files}{SUFFIX}"
        self._file, self._files = os.path.join(self._folder, name), self._files + 1
