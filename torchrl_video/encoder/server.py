"""The encoder process: reads commands and frames from the ring until its owner is gone."""

import gc
import json
import math
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_video import system
from torchrl_video.encoder.episode_writer import StepsWriter
from torchrl_video.encoder.job import EpisodeJob, Job, job_from_json
from torchrl_video.encoder.leftovers import Leftovers
from torchrl_video.encoder.message import FRAMES, Message, Parts
from torchrl_video.encoder.ring import COMMIT, MOST_RECORDS, Record, Ring
from torchrl_video.encoder.workers import show_ending
from torchrl_video.encoder.writer import ClipWriter, Writer
from torchrl_video.media.pixels import Pixels
from torchrl_video.stores import uploads

_POLL_SECONDS = 0.2
_MAX_THREADS = 8
_THREAD_PIXELS = 128 * 128
_MAX_UNFINISHED = 64
_REQUESTS_PER_TRIM = 32
_BACKLOG_SECONDS = 1.0  # Of work that the owner may be ahead. It is lost if both are killed.
_CHECK_SECONDS = 0.5
_FEW_UNFINISHED = 4
_BATCH = 64  # Records.


class Server:
    """Encodes the open clips side by side, and finishes them in order on a thread of its own."""

    def __init__(self, ring: Ring, replies: int, is_first: bool) -> None:
        self._ring = ring
        self._leftovers = Leftovers() if is_first else None
        self._records = self._seconds = 0.0
        self._unfinished: set[int] = set()
        self._requests: deque[int] = deque(maxlen=MOST_RECORDS)
        self._serials: deque[int] = deque(maxlen=MOST_RECORDS)
        self._folders: set[Path] = set()
        self._replies = os.fdopen(replies, "wb", buffering=0)
        self._reply_lock = threading.Lock()
        self._writers: dict[int, Writer[Any]] = {}
        self._queued: dict[Writer[Any], list[Parts]] = defaultdict(list)
        self._pieces = bytearray()
        self._encoders = ThreadPoolExecutor(min(_MAX_THREADS, system.usable_cores()))
        self._finisher = ThreadPoolExecutor(1)
        self._backlog = threading.Semaphore(_MAX_UNFINISHED)
        self._expects_kill = self._is_told_to_finish = False

    def expect_kill(self) -> None:
        """The job has got a SIGTERM. If the owner swallows that, a SIGKILL follows."""
        self._expects_kill = True
        show_ending()

    def finish_soon(self) -> None:
        """The owner is dying, or its parent is, with which the whole job will go."""
        self._is_told_to_finish = True

    def serve(self, batches: Iterator[bytes]) -> None:
        checked_at = time.monotonic()
        try:
            for commits in self._until_told(batches):
                began = time.monotonic()
                if commits:
                    self._handle_batch(commits)
                    self._pace(len(commits) // COMMIT.size, time.monotonic() - began)
                for writer in list(self._writers.values()) if self._expects_kill else ():
                    writer.flush(is_idle=not commits)
                if began > checked_at + _CHECK_SECONDS:
                    checked_at = began
                    for writer in list(self._writers.values()):
                        writer.save_if_slow()
        finally:
            show_ending()
            self._finisher.shutdown()
            list(self._encoders.map(self._rescue, self._writers.values()))
            if self._leftovers is not None:
                self._leftovers.close()
            owner_lives = self._reply({"is_told_to_finish": self._is_told_to_finish})
            if self._is_told_to_finish or not owner_lives:  # Else the uploads are its job.
                for folder in self._folders:
                    uploads.watch(folder)
                uploads.finish()

    def _until_told(self, batches: Iterator[bytes]) -> Iterator[bytes]:
        for commits in batches:
            yield commits
            if self._is_told_to_finish:  # Take what the ring may hold by now.
                yield from takewhile(bool, islice(batches, MOST_RECORDS // _BATCH))
                return

    def _pace(self, records: int, seconds: float) -> None:
        """Go by the speed of about the last second of work."""
        kept = math.exp(-seconds)
        self._records, self._seconds = (
            kept * self._records + records,
            kept * self._seconds + seconds,
        )
        if self._seconds > 0.1:
            self._ring.allow(_BACKLOG_SECONDS * self._records / self._seconds)

    def _handle_batch(self, commits: bytes) -> None:
        held = 0
        for record in self._ring.read(commits):
            self._handle(record)
            held += record.payload.size
            if held >= self._ring.max_payload:
                self._encode_queued()
                self._ring.release(record.end)
                held = 0
        self._encode_queued()
        self._ring.release(record.end)

    def _handle(self, record: Record) -> None:
        if (payload := self._whole_payload(record)) is None:
            return
        op, keys, number, parts = Message.read(record.header, payload)
        if _is_repeated(number, self._serials if op == FRAMES else self._requests):
            return
        if op == FRAMES:
            for key, *row in zip(keys, *parts, strict=True):
                if (writer := self._writers.get(key)) is not None:
                    self._queued[writer].append(row)
            return
        try:
            self._carry_out(op, keys[0], number, parts[0].tobytes())
        except Exception as error:  # One bad job fails alone.
            to = {"clip": keys[0]} if number is None else {"request": number}
            self._reply(to | {"error": _explain(error)})

    def _carry_out(self, op: str, key: int, request: int | None, content: bytes) -> None:
        if op == "note":
            self._writers[key].note(content)
            return
        fields = json.loads(content)
        if op == "step":
            for writer in map(self._writers.get, fields["clips"]):
                if isinstance(writer, ClipWriter):
                    writer.set_step(fields["step"])
            return
        job = job_from_json(fields)
        if (writer := self._writers.get(key)) is None:
            writer = self._writers[key] = self._new_writer(key, job)
        if op == "open":
            return
        # The others go on gathering, since several frames in a row find their codec in the cache.
        if received := self._queued.pop(writer, None):
            writer.add(received)
        if request is None:  # Only an update has no reply.
            writer.update(job)
            return
        writer.prepare(op, job)
        self._backlog.acquire()
        self._unfinished.add(request)
        self._finisher.submit(self._answer, request, partial(self._run, op, key, writer, job))

    def _new_writer(self, key: int, job: Job | EpisodeJob) -> Writer[Any]:
        self._folders.add(job.folder.parent)
        if self._leftovers is not None:
            self._leftovers.look_beside(job.folder)
        report = partial(self._report, key)
        return ClipWriter(job, report) if isinstance(job, Job) else StepsWriter(job, report)

    def _whole_payload(self, record: Record) -> Pixels | None:
        """Once the last of its pieces is there."""
        if record.is_first and record.is_last:
            return record.payload
        if record.is_first:
            self._pieces = bytearray()
        self._pieces += record.payload.data
        if not record.is_last:
            return None
        payload, self._pieces = np.frombuffer(self._pieces, np.uint8), bytearray()
        return payload

    def _encode_queued(self) -> None:
        # With small frames, threads would spend their time passing the GIL around.
        large = sum(writer.pixels > _THREAD_PIXELS for writer in self._queued)
        spread = self._encoders.map if large > 1 else map
        list(spread(lambda writer: writer.add(self._queued[writer]), self._queued))
        self._queued.clear()

    def _run(self, op: str, key: int, writer: Writer[Any], job: Any) -> dict[str, Any]:
        writer.syncs = len(self._unfinished) <= _FEW_UNFINISHED  # Else the owner might wait for it.
        result = writer.run(op, job)
        if op in ("publish", "rescue", "discard") or result.get("num_frames") == 0:
            self._writers.pop(key, None)
        return result

    def _answer(self, request: int, run: Callable[[], dict[str, Any]]) -> None:
        try:
            reply = run()
        except Exception as error:
            reply = {"error": _explain(error)}
        finally:
            self._unfinished.discard(request)
            self._backlog.release()
        self._reply({"request": request, **reply})
        if request % _REQUESTS_PER_TRIM == _REQUESTS_PER_TRIM - 1:
            system.trim_heap()

    def _report(self, key: int, error: Exception) -> None:
        self._reply({"clip": key, "error": _explain(error)})

    def _reply(self, reply: dict[str, Any]) -> bool:
        with self._reply_lock:
            try:
                self._replies.write(json.dumps(reply).encode() + b"\n")
            except OSError:
                return False  # The owner is gone; its clips are still worth finishing.
        return True

    @staticmethod
    def _rescue(writer: Writer[Any]) -> None:
        try:
            writer.rescue()
        except Exception as error:
            print(
                f"torchrl_video: could not finish a recording ({_explain(error)}). "
                f"Its frames are in {writer.job.folder}; torchrl-video recover can finish it.",
                file=sys.stderr,
            )


def _is_repeated(number: int | None, recent: deque[int]) -> bool:
    """The owner was interrupted, could not know whether it had sent it, and has sent it again."""
    if number is None:
        return False
    if not (is_known := number in recent):
        recent.append(number)
    return is_known


def _explain(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _report_work(ring: Ring) -> None:
    """Let the owner tell a long job from a hang: only the first uses the CPU."""
    while True:
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before > _POLL_SECONDS / 50:
            ring.report_work()


def main(memory: int, replies: int, is_first: bool) -> None:
    system.fill_standard_streams()
    system.raise_open_file_limit()
    ring = Ring(system.adopt(memory))
    server = Server(ring, system.adopt(replies), is_first)
    # Signals for the whole job must not stop us before the owner's last frames are on disk.
    system.outlast_signals(server.expect_kill, server.finish_soon)
    gc.freeze()
    threading.Thread(target=_report_work, args=(ring,), daemon=True).start()
    server.serve(system.read_until_orphaned(sys.stdin.fileno(), _BATCH * COMMIT.size))
    os._exit(0)  # An ordinary exit would wait for uploads that the owner sees to.
