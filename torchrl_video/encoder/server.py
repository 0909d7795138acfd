"""The encoder process: reads commands and frames from the ring until its owner is gone."""

import gc
import json
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from torchrl_video import system
from torchrl_video.encoder.header import unpack_header
from torchrl_video.encoder.job import Job
from torchrl_video.encoder.ring import COMMIT, MAX_PAYLOAD, Record, Ring
from torchrl_video.encoder.writer import ClipWriter, Received

_POLL_SECONDS = 0.2
_SLEEP_SECONDS = 0.002
_SLEEPS = 10
_MAX_THREADS = 8
_THREAD_PIXELS = 128 * 128
_MAX_UNFINISHED = 64
_REQUESTS_PER_TRIM = 32


class Server:
    """Encodes the open clips side by side, and finishes them in order on a thread of its own."""

    def __init__(self, ring: Ring, replies: int) -> None:
        self._ring = ring
        self._replies = os.fdopen(replies, "wb", buffering=0)
        self._reply_lock = threading.Lock()
        self._writers: dict[int, ClipWriter] = {}
        self._queued: dict[ClipWriter, list[Received]] = defaultdict(list)
        self._pieces = bytearray()
        self._encoders = ThreadPoolExecutor(min(_MAX_THREADS, system.usable_cores()))
        self._finisher = ThreadPoolExecutor(1)
        self._backlog = threading.Semaphore(min(_MAX_UNFINISHED, system.open_file_limit() // 8))

    def serve(self, batches: Iterator[bytes]) -> None:
        try:
            for commits in batches:
                self._handle_batch(commits)
        finally:
            self._finisher.shutdown()
            list(self._encoders.map(self._rescue, self._writers.values()))

    def _handle_batch(self, commits: bytes) -> None:
        held = 0
        for record in self._ring.read(commits):
            self._handle(record)
            held += record.payload.size
            if held >= MAX_PAYLOAD:
                self._encode_queued()
                self._ring.release(record.end)
                held = 0
        self._encode_queued()
        self._ring.release(record.end)

    def _handle(self, record: Record) -> None:
        if not record.header.startswith(b"{"):
            self._queue_frames(record)
            return
        command = json.loads(record.header)
        key = command["clip"]
        job = Job.from_json(json.loads(record.payload.tobytes()))
        writer = self._writers.get(key)
        if writer is None:
            writer = self._writers[key] = ClipWriter(job, partial(self._report, key))
        if command["op"] == "open":
            return
        self._encode_queued()
        writer.cut()
        self._backlog.acquire()
        self._finisher.submit(self._answer, command, partial(self._run, command, writer, job))

    def _queue_frames(self, record: Record) -> None:
        piece, keys, numbers = unpack_header(record.header)
        payload = record.payload
        if piece or record.continued:
            if not piece:
                self._pieces = bytearray()
            self._pieces += payload.data
            if record.continued:
                return
            payload, self._pieces = np.frombuffer(self._pieces, np.uint8), bytearray()
        for i, frame in enumerate(payload.reshape(len(keys), -1)):
            writer = self._writers[keys[i]]
            picture = frame.reshape(*writer.job.sent_size, 3) if frame.size else None
            self._queued[writer].append((picture, None if numbers is None else numbers[i]))

    def _encode_queued(self) -> None:
        # With small frames, threads would spend their time passing the GIL around.
        large = sum(math.prod(writer.job.size) > _THREAD_PIXELS for writer in self._queued)
        spread = self._encoders.map if large > 1 else map
        list(spread(ClipWriter.add, self._queued.keys(), self._queued.values()))
        self._queued.clear()

    def _run(self, command: dict[str, Any], writer: ClipWriter, job: Job) -> dict[str, Any]:
        result: dict[str, Any] = {}
        if command["op"] == "cut":
            return result
        if command["op"] == "discard":
            writer.discard()
        else:
            result = writer.finish(job, publishing=command["op"] == "publish")
        if command["op"] != "seal" or not result["num_frames"]:
            self._writers.pop(command["clip"], None)
        return result

    def _answer(self, command: dict[str, Any], run: Callable[[], dict[str, Any]]) -> None:
        try:
            reply = run()
        except Exception as error:
            reply = {"error": _explain(error)}
        finally:
            self._backlog.release()
        self._reply({"request": command["request"], **reply})
        if command["request"] % _REQUESTS_PER_TRIM == _REQUESTS_PER_TRIM - 1:
            system.trim_heap()

    def _report(self, key: int, error: Exception) -> None:
        self._reply({"clip": key, "error": _explain(error)})

    def _reply(self, reply: dict[str, Any]) -> None:
        with self._reply_lock:
            try:
                self._replies.write(json.dumps(reply).encode() + b"\n")
            except BrokenPipeError:
                return  # The owner is gone; its clips are still worth finishing.

    @staticmethod
    def _rescue(writer: ClipWriter) -> None:
        try:
            writer.rescue()
        except Exception as error:
            print(
                f"torchrl_video: could not finish a clip ({_explain(error)}). "
                f"Its frames are in {writer.job.folder}; torchrl-video recover can finish it.",
                file=sys.stderr,
            )


def _explain(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _batches(commits: int) -> Iterator[bytes]:
    """Yield the positions sent, until the pipe closes or the owner dies.

    Both are watched, since a process that the owner forked may keep the pipe open.
    """
    parent = os.getppid()
    sleeps = 0
    while True:
        orphaned = os.getppid() != parent
        if system.is_readable(commits, 0 if orphaned or sleeps else _POLL_SECONDS):
            if not (batch := os.read(commits, 64 * COMMIT.size)):
                return
            yield batch
            sleeps = _SLEEPS
        elif orphaned:
            return
        elif sleeps:
            # Waking a process that waits on the pipe costs the sender more than copying a small
            # frame does. While frames keep coming, we look for them instead.
            time.sleep(_SLEEP_SECONDS)
            sleeps -= 1


def _report_work(ring: Ring) -> None:
    """Let the owner tell a long job from a hang: only the first uses the CPU."""
    while True:
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before > _POLL_SECONDS / 50:
            ring.report_work()


def main(memory: int, replies: int) -> None:
    # Signals for the whole job must not stop us before the owner's last frames are on disk.
    system.ignore_job_signals()
    system.raise_open_file_limit()  # An open clip takes two files.
    ring = Ring(memory)
    gc.freeze()
    threading.Thread(target=_report_work, args=(ring,), daemon=True).start()
    Server(ring, replies).serve(_batches(sys.stdin.fileno()))
