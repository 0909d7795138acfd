"""Empties this process's outboxes. Each has its own thread, so a store holds up no other."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path

from torchrl_video import system
from torchrl_video._warnings import warn_from_thread
from torchrl_video.stores import lines
from torchrl_video.stores.outbox import is_outbox, progress, send_files, tidy, waiting_files
from torchrl_video.stores.requests import StoreError, prepare
from torchrl_video.stores.urls import url_of

_LATER_SECONDS = 30.0  # Until a store that is down is asked again, and until lines are sent.
_QUIET_SECONDS = 10 * _LATER_SECONDS  # By then, a writer that lives has sent its own lines.

# How long the program waits while nothing arrives.
_PATIENCE_SECONDS, _PATIENCE_IF_DOWN, _PATIENCE_AT_EXIT = 10.0, 2.0, 20.0
_SLOW_BYTES_PER_SECOND, _PIECE_BYTES = 1 << 20, 100 << 20  # S3's client reports no smaller pieces.


class _Sender:
    """
    Attributes:
        is_down: The last attempt has failed or got nowhere, and the user knows.
        is_given_up: So has one at the program's end, which the further hooks there do not repeat.
    """

    def __init__(self, outbox: Path) -> None:
        self.outbox = outbox
        self.is_down = self.is_given_up = self._are_lines_due = False
        self._thread = system.Pool("uploads", 1)
        self._attempt: Future[None] | None = None
        self._timer: threading.Timer | None = None

    def send(self, with_lines: bool) -> Future[None]:
        """An attempt that has not begun yet."""
        self._are_lines_due |= with_lines
        if (attempt := self._attempt) is None or attempt.running() or attempt.done():
            attempt = self._attempt = self._thread.submit(self._send)
        return attempt

    def send_later(self) -> None:
        if self._timer is None:
            self._timer = system.call_later(_LATER_SECONDS, self._wake)

    def wait(self, attempt: Future[None], patience: float, since: float) -> None:
        """For as long as files keep arriving."""
        seen = progress(self.outbox)
        while not wait([attempt], timeout=0.1).done:
            if (now := progress(self.outbox)) != seen:
                seen, since = now, time.monotonic()
            elif time.monotonic() > since + patience:
                self._fail(f"Nothing has reached {url_of(self.outbox)} for {patience:.0f} s")
                return

    def _wake(self) -> None:
        self._timer = None
        if is_outbox(self.outbox):
            self.send(with_lines=True)

    def _send(self) -> None:
        with_lines, self._are_lines_due = self._are_lines_due, False
        try:
            _send(self.outbox, _QUIET_SECONDS if with_lines else None)
            self.is_down = self.is_given_up = False
        except Exception as error:
            self._fail(error)
            self.send_later()

    def _fail(self, cause: object) -> None:
        if not self.is_down:
            self.is_down = True
            warn_from_thread(_explain(cause, self.outbox))


_senders: dict[Path, _Sender] = {}
system.after_fork(_senders.clear)


def watch(folder: Path) -> _Sender | None:
    """Have an outbox emptied at the program's end, at the latest. Other folders are left alone."""
    if (sender := _senders.get(folder)) is None and is_outbox(folder):
        system.expect_the_end()
        prepare(url_of(folder) or "")
        sender = _senders.setdefault(folder, _Sender(folder))
    return sender


def announce(folder: Path) -> None:
    """It has new files."""
    if (sender := watch(folder)) is not None:
        sender.send_later() if sender.is_down else sender.send(with_lines=False)


def flush(folder: Path) -> None:
    if (sender := watch(folder)) is not None:
        patience = _PATIENCE_IF_DOWN if sender.is_down else _PATIENCE_SECONDS
        sender.wait(sender.send(with_lines=True), patience, time.monotonic())


def catch_up(place: Path) -> None:
    """Before a store is read, send what this process has written in or around that place."""
    for outbox in (sender.outbox for sender in _current_senders()):
        depth = min(len(outbox.parts), len(place.parts))
        if outbox.parts[:depth] == place.parts[:depth]:
            flush(outbox)


def finish() -> bool:
    """A last attempt at all that waits. Returns whether it has arrived."""
    lines.stop_growing()
    senders, attempts = _current_senders(), {}
    for sender in senders:
        if not sender.is_given_up:
            sender.is_down = False  # So that the last word is a warning.
            attempts[sender] = sender.send(with_lines=True)
    began = time.monotonic()
    for sender, attempt in attempts.items():
        size = min(_PIECE_BYTES, sum(map(_size, waiting_files(sender.outbox))))
        sender.wait(attempt, _PATIENCE_AT_EXIT + size / _SLOW_BYTES_PER_SECOND, began)
        sender.is_given_up = sender.is_down
        tidy(sender.outbox)
    return not any(sender.is_down for sender in senders)


def send_now(outbox: Path) -> int:
    """Upload all that waits there, on this thread. Returns the number of files."""
    if not is_outbox(outbox):
        return 0
    try:
        count = _send(outbox, quiet_seconds=-math.inf)
    except StoreError as error:
        raise StoreError(_explain(error, outbox)) from None
    tidy(outbox)
    return count


@contextmanager
def lines_file(run: Path, path: Path) -> Iterator[Path]:
    """The file to which this process adds the lines for a path in a run."""
    if (sender := watch(run)) is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    else:
        with lines.growing_file(path) as file:
            yield file
        sender.send_later()


def _current_senders() -> list[_Sender]:
    """The program may have moved the home of the outboxes."""
    return [sender for sender in list(_senders.values()) if is_outbox(sender.outbox)]


def _send(outbox: Path, quiet_seconds: float | None) -> int:
    """Without ``quiet_seconds``, lines are left for later."""
    if quiet_seconds is None:
        return send_files(outbox)
    lines.hand_over_lines(outbox)
    try:
        return send_files(outbox)
    finally:
        lines.send_lines(outbox, quiet_seconds)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def _explain(cause: object, outbox: Path) -> str:
    return (
        f"{cause}. The files wait in {outbox}. If this program ends before they go, run: "
        f"torchrl-video recover {url_of(outbox)}"
    )


system.at_exit(system.Stage.UPLOADS, finish)
system.at_termination(system.Stage.UPLOADS, finish)
