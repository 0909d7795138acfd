"""The recording process's end of one encoder process."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

import numpy as np

from torchrl_video import system
from torchrl_video.encoder.job import EpisodeJob, Job
from torchrl_video.encoder.message import Message, Parts, joined
from torchrl_video.encoder.reply import Reply
from torchrl_video.encoder.ring import (
    COMMIT,
    RecordHeader,
    Ring,
    create_memory,
    make_record_header,
)
from torchrl_video.system.busy import is_interrupt, this_thread

HANG_SECONDS = 60.0
"""How long the encoder may do nothing, with work waiting, before it is replaced."""

_NBYTES = attrgetter("nbytes")
_MAX_FRAMES_PER_RECORD = 4096
_NAP_SECONDS = 0.01  # A full ring keeps the encoder busy for longer, and waking costs CPU time.

_never_freed: list[Ring] = []


class EncoderProcess:
    """Starts the process and talks to it. Any thread may send.

    Args:
        on_error: Called, from a thread, with a clip's key and what went wrong in it. The key is
            ``None`` when the process itself has died.
        is_first: It replaces none that has died, so dead drafts are those of an earlier run.

    Attributes:
        has_died: It ended unasked. This is set before ``alive`` is cleared, whereas ``on_error``
            waits for the exit status, and may come when a replacement is already at work.
    """

    def __init__(
        self, on_error: Callable[["EncoderProcess", int | None, str], None], is_first: bool
    ) -> None:
        self.alive = True
        self.has_died = False
        self._on_error = on_error
        self._lock: Any = threading.RLock()
        self._put_off: list[tuple[RecordHeader, Parts]] = []
        self._requests: dict[int, Reply] = {}
        self._cause: str | None = None
        self._is_stopped = threading.Event()
        self._seen: tuple[tuple[int, int] | None, float, float] = (None, 0.0, 0.0)
        with ExitStack() as theirs, ExitStack() as ours:
            memory = create_memory()
            theirs.callback(os.close, memory)
            self._ring = Ring(memory)
            # With its reading end open here too, a write never raises SIGPIPE.
            self._their_commits, self._commits = system.pipe()
            ours.callback(os.close, self._their_commits)
            ours.callback(os.close, self._commits)
            self._replies, their_replies = system.pipe()
            theirs.callback(os.close, their_replies)
            ours.callback(os.close, self._replies)
            self._process = _launch(memory, self._their_commits, their_replies, is_first)
            ours.pop_all()
        self._listener = system.start_thread("replies", self._listen)

    def header_for(self, message: Message) -> RecordHeader | None:
        """If it fits into one record."""
        size = sum(map(_NBYTES, message.parts))
        fits = size <= self._ring.max_payload and len(message.keys) <= _MAX_FRAMES_PER_RECORD
        return make_record_header(message.header(), size) if fits else None

    def send(self, message: Message) -> None:
        with this_thread.recording:
            if (header := self.header_for(message)) is not None:
                self.write((header, message.parts))
            elif len(message.keys) > 1:
                for half in message.halves():
                    self.send(half)
            else:
                self.write(*self._pieces(message))

    def _pieces(self, message: Message) -> Iterator[tuple[RecordHeader, Parts]]:
        """Of one large frame, or of a job with long curves."""
        header, payload, most = message.header(), joined(message.parts), self._ring.max_payload // 2
        for start in range(0, len(payload), most):
            piece, is_last = payload[start : start + most], start + most >= len(payload)
            yield make_record_header(header, len(piece), start == 0, is_last), [piece]

    def send_command(
        self, op: str, key: int, content: Job | EpisodeJob | bytes, request: int | None = None
    ) -> None:
        content = content if isinstance(content, bytes) else json.dumps(content.to_json()).encode()
        self.send(Message(op, [key], request, [np.frombuffer(content, np.uint8)]))

    def request(self, op: str, key: int, job: Job | EpisodeJob, reply: Reply) -> None:
        """Send a command whose reply matters. The reply fails if the process dies first."""
        self._requests[reply.number] = reply
        try:
            self.send_command(op, key, job, reply.number)
        except Exception as error:
            if not is_interrupt(error):
                self._requests.pop(reply.number, None)
            raise
        if reply.answer is not None:
            self._requests.pop(reply.number, None)
        if not self.alive:
            self._fail_requests()

    def write(self, *records: tuple[RecordHeader, Parts]) -> None:
        """Wait for room, then send. What is sent to a dead process is lost; `_listen` says so."""
        if self._lock._is_owned():  # A signal handler records, and has interrupted a write.
            self._put_off += [(header, [p.copy() for p in parts]) for header, parts in records]
            return
        try:
            with self._lock:
                if self._put_off:
                    records, self._put_off = (*self._put_off, *records), []
                for header, parts in records:
                    while self.alive and self._cause is None:
                        if (position := self._ring.try_write(header, parts)) is not None:
                            os.write(self._commits, COMMIT.pack(position))
                            break
                        time.sleep(_NAP_SECONDS)
                        self.check_progress()
        except OSError as error:  # The program has closed the pipe, unless this is its timeout.
            if is_interrupt(error):
                raise
        if self._put_off:
            self.write()

    def check_progress(self) -> None:
        """Call this often while waiting for the process: it kills one that hangs."""
        progress, now = self._ring.progress, time.monotonic()
        seen, since, checked = self._seen
        # A gap between checks means a new wait, or that the whole job was suspended.
        if progress != seen or now - checked > 5:
            since = now
        self._seen = (progress, since, now)
        if now - since > HANG_SECONDS:
            self._cause = f"did nothing for {HANG_SECONDS:g} s and was stopped"
            system.kill_detached(self._process)

    def stop(self) -> None:
        """Let the process finish what it holds, and wait for it to exit."""
        self.alive = False
        self._is_stopped.set()
        self._close_commits()
        while self._listener.is_alive():
            self._listener.join(0.1)
            self.check_progress()

    def disown(self) -> None:
        """In a forked child: let go of a process that belongs to the parent."""
        self.alive = False
        self._process.returncode = 0
        for descriptor in (self._commits, self._their_commits, self._replies):
            self._close(descriptor)
        self._commits = self._their_commits = self._replies = -1

    def _listen(self) -> None:
        pending = b""
        with suppress(OSError):
            while received := os.read(self._replies, 1 << 16):
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    self._dispatch(json.loads(line))
        self.has_died = self.alive
        self.alive = False
        self._close_commits()
        status = self._process.wait()
        self._cause = self._cause or f"ended with status {status}"
        if self.has_died:
            self._on_error(self, None, f"the encoder process {self._cause}")
        self._fail_requests()
        others, self._replies, self._their_commits = (self._replies, self._their_commits), -1, -1
        for descriptor in others:
            self._close(descriptor)

    def _dispatch(self, reply: dict[str, Any]) -> None:
        if "is_told_to_finish" in reply:
            if reply["is_told_to_finish"]:  # This process is about to be killed, and need not know.
                self._is_stopped.wait(HANG_SECONDS)
        elif "request" not in reply:
            self._on_error(self, reply["clip"], reply["error"])
        elif (awaited := self._requests.pop(reply["request"], None)) is not None:
            awaited.give(reply)

    def _fail_requests(self) -> None:
        with suppress(KeyError):
            while True:
                _, reply = self._requests.popitem()
                reply.give({"error": f"the encoder process {self._cause or 'ended'}"})

    def _close_commits(self) -> None:
        with self._lock:
            commits, self._commits = self._commits, -1
            self._close(commits)

    def _close(self, descriptor: int) -> None:
        try:
            if descriptor >= 0:
                os.close(descriptor)
        except OSError:  # The program has closed all. The ring's own may be another file's by now.
            _never_freed.append(self._ring)


def _launch(memory: int, commits: int, replies: int, is_first: bool) -> "subprocess.Popen[bytes]":
    command = system.python_command(
        "from torchrl_video.encoder.server import main; "
        f"main({system.inherited(memory)}, {system.inherited(replies)}, {is_first})"
    )
    env = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    return system.spawn_detached(command, commits, (memory, replies), env)
