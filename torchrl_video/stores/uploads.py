"""The thread that empties this process's outboxes."""

import threading
import time
from pathlib import Path

from torchrl_video import system
from torchrl_video._warnings import warn_from_thread
from torchrl_video.stores.growing import growing_file, send_growing
from torchrl_video.stores.outbox import is_outbox, send_files, waiting_files
from torchrl_video.stores.urls import OUTBOX, StoreError, url_of

_POLL_SECONDS = 1.0
_RETRY_SECONDS = _GROWING_SECONDS = 30.0
_PATIENCE_SECONDS, _PATIENCE_IF_DOWN = 10.0, 2.0  # For a dump, without a file arriving.


def send_now(outbox: Path) -> int:
    """Upload all that waits there, on this thread. Returns the number of files."""
    if not is_outbox(outbox):
        return 0
    try:
        send_growing(outbox)
        return send_files(outbox)
    except StoreError as error:
        raise StoreError(_explain(error, outbox)) from None


class _Uploader:
    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        self._outboxes: dict[Path, None] = {}
        self._down: set[Path] = set()
        self._news = threading.Condition()
        self._asked = self._answered = 0
        self._sent_at = 0.0
        self._has_failed_at_exit = False

    def watch(self, folder: Path) -> Path | None:
        """Return the outbox that it is sent with. A folder that is no outbox is left alone."""
        if not is_outbox(folder):
            return None
        with self._news:
            if not self._outboxes:
                threading.Thread(
                    target=self._run, name="torchrl-video-uploads", daemon=True
                ).start()
                system.at_exit(self.finish_at_exit)
                system.delay_termination(self.finish)
            outbox = next(filter(folder.is_relative_to, self._outboxes), folder)
            self._outboxes[outbox] = None
        return outbox

    def flush(self, folder: Path) -> None:
        """Wait for the uploads, as long as files keep arriving."""
        if (outbox := self.watch(folder)) is not None:
            patience = _PATIENCE_IF_DOWN if outbox in self._down else _PATIENCE_SECONDS
            with self._news:
                asked, self._sent_at = self._ask(), time.monotonic()
                while self._answered < asked and time.monotonic() < self._sent_at + patience:
                    self._news.wait(0.1)

    def catch_up(self, place: Path) -> None:
        """Before a store is read, send what this process has written in or around that place."""
        for outbox in list(self._outboxes):
            if outbox.is_relative_to(place) or place.is_relative_to(outbox):
                self.flush(outbox)

    def finish(self) -> bool:
        """Wait for one more attempt, however long it takes. Return whether all has arrived."""
        with self._news:
            asked = self._ask()
            self._news.wait_for(lambda: self._answered >= asked or not self._outboxes)
        return not self._down

    def finish_at_exit(self) -> None:
        """Several hooks call this, and a store that is down takes long to say so."""
        if not self._has_failed_at_exit:
            self._down.clear()  # So that the last word is a warning.
            self._has_failed_at_exit = not self.finish()

    def _ask(self) -> int:
        self._asked += 1
        self._news.notify_all()
        return self._asked

    def _run(self) -> None:
        grown_at = time.monotonic()
        while True:
            with self._news:
                pause = _RETRY_SECONDS if self._down == self._outboxes.keys() else _POLL_SECONDS
                is_asked = self._news.wait_for(lambda: self._asked > self._answered, pause)
                asked, outboxes = self._asked, list(self._outboxes)
            if is_thorough := is_asked or time.monotonic() > grown_at + _GROWING_SECONDS:
                grown_at = time.monotonic()
            for outbox in filter(is_outbox, outboxes):
                if is_thorough or (outbox not in self._down and waiting_files(outbox)):
                    self._send(outbox, is_thorough)
            with self._news:
                self._answered = asked
                self._news.notify_all()

    def _send(self, outbox: Path, is_thorough: bool) -> None:
        try:
            try:
                send_files(outbox, self._count_sent)
            finally:
                if is_thorough:
                    send_growing(outbox)
            self._down.discard(outbox)
        except Exception as error:
            if outbox not in self._down:
                self._down.add(outbox)
                warn_from_thread(_explain(error, outbox))

    def _count_sent(self) -> None:
        self._sent_at = time.monotonic()


def lines_file(path: Path) -> Path:
    """The file to which lines for ``path`` are added."""
    return path if watch(path.parent) is None else growing_file(path)


def _explain(error: Exception, outbox: Path) -> str:
    return (
        f"{error}. The files wait in {outbox}. If this program ends before they go, run: "
        f"torchrl-video recover {url_of(outbox, OUTBOX)}"
    )


_uploader = _Uploader()
system.after_fork(_uploader.start_over)

watch, flush, finish = _uploader.watch, _uploader.flush, _uploader.finish
catch_up, finish_at_exit = _uploader.catch_up, _uploader.finish_at_exit
