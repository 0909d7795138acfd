"""Empties this process's outboxes. Each store has its own threads, and holds up no other."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video._warnings import warn_from_thread
from torchrl_video.paths import is_inside
from torchrl_video.stores import lines
from torchrl_video.stores.outbox import is_outbox, progress, send_files, tidy, waiting_files
from torchrl_video.stores.requests import StoreError, prepare
from torchrl_video.stores.urls import bucket_of, url_of

_LATER_SECONDS = 30.0  # Until a store that is down is asked again, and until lines are sent.
_QUIET_SECONDS = 10 * _LATER_SECONDS  # By then, a writer that lives has sent its own lines.

# How long the program waits while nothing arrives.
_PATIENCE_SECONDS, _PATIENCE_IF_DOWN, _PATIENCE_AT_EXIT = 10.0, 2.0, 20.0
_SLOW_BYTES_PER_SECOND, _PIECE_BYTES = 1 << 20, 100 << 20  # S3's client reports no smaller pieces.

_OUTBOXES_AT_ONCE = 4
_MOST_HANDED_ON = 500  # A variable of the environment has limited room.


class _Store:
    """What the outboxes of one bucket share, since a sweep may have thousands.

    Attributes:
        heard_at: When it was last seen to take something.
    """

    def __init__(self) -> None:
        self.threads = system.Pool("uploads", _OUTBOXES_AT_ONCE)
        self.heard_at = 0.0
        self._due: dict[Callable[[], None], None] = {}
        self._timer: threading.Timer | None = None

    def call_later(self, function: Callable[[], None]) -> None:
        self._due[function] = None
        if self._timer is None:
            self._timer = system.call_later(_LATER_SECONDS, self._wake)

    def _wake(self) -> None:
        self._timer = None
        while self._due:
            self._due.popitem()[0]()


class _Sender:
    """
    Attributes:
        is_down: The last attempt has failed or got nowhere, and the user knows.
        is_given_up: So has one at the program's end, which the further hooks there do not repeat.
    """

    def __init__(self, outbox: Path) -> None:
        self.outbox = outbox
        self.is_down = self.is_given_up = self._are_lines_due = False
        self._store = _stores.setdefault(bucket_of(url_of(outbox) or ""), _Store())
        self._lock = threading.RLock()
        self._next: Future[None] | None = None
        self._is_sending = False

    def send(self, with_lines: bool) -> Future[None]:
        """An attempt that has not begun yet."""
        self._are_lines_due |= with_lines
        with self._lock:
            is_idle = self._next is None and not self._is_sending
            attempt = self._next = self._next or Future()
        if is_idle:
            self._store.threads.submit(self._send)
        return attempt

    def send_later(self) -> None:
        self._store.call_later(self._wake)

    def wait(self, attempt: Future[None], patience: float, since: float) -> None:
        """For as long as its files keep arriving, or those of others while it waits its turn."""
        seen = progress(self.outbox)
        while not wait([attempt], timeout=0.1).done:
            if (now := progress(self.outbox)) != seen:
                seen, since = now, time.monotonic()
                self._store.heard_at = since
            elif not self._is_sending:
                since = max(since, self._store.heard_at)
            if time.monotonic() > since + patience:
                self._fail(f"Nothing has reached {url_of(self.outbox)} for {patience:.0f} s")
                return

    def _wake(self) -> None:
        if is_outbox(self.outbox):
            self.send(with_lines=True)

    def _send(self) -> None:
        while attempt := self._take_next():
            with_lines, self._are_lines_due = self._are_lines_due, False
            try:
                _send(self.outbox, _QUIET_SECONDS if with_lines else None)
                self.is_down = self.is_given_up = False
                self._store.heard_at = time.monotonic()
            except Exception as error:
                self._fail(error)
                with suppress(RuntimeError):  # Python is ending.
                    self.send_later()
            attempt.set_result(None)

    def _take_next(self) -> Future[None] | None:
        with self._lock:
            attempt, self._next = self._next, None
            self._is_sending = attempt is not None
        return attempt

    def _fail(self, cause: object) -> None:
        if not self.is_down:
            self.is_down = True
            warn_from_thread(_explain(cause, self.outbox))


_senders: dict[Path, _Sender] = {}
_stores: dict[str, _Store] = {}
system.after_fork(_senders.clear)
system.after_fork(_stores.clear)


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
        if is_inside(outbox, place) or is_inside(place, outbox):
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


def _left_behind() -> list[Any] | None:
    """For `finish_for_another`."""
    settings = getattr(sys.modules.get("fsspec.config"), "conf", {})
    return [list(_senders)[-_MOST_HANDED_ON:], settings] if _senders else None


def finish_for_another(outboxes: list[str], settings: dict[str, Any]) -> None:
    """In the interpreter that has taken the program's place."""
    import fsspec.config

    fsspec.config.conf.update(settings)
    for outbox in outboxes:
        watch(Path(outbox))
    finish()


def send_now(outbox: Path) -> int:
    """Upload all that waits there, on this thread. Returns the number of files."""
    if not is_outbox(outbox):
        return 0
    try:
        count = _send(outbox, quiet_seconds=-math.inf)
    except StoreError as error:
        raise StoreError(f"{error}. The files still wait in {outbox}.") from None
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
system.after_termination(system.Stage.UPLOADS, finish_for_another, _left_behind)
