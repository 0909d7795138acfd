"""Clips in the encoder process, which is started on demand and replaced if it dies."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from torchrl_video import system
from torchrl_video.encoder.job import Job
from torchrl_video.encoder.process import EncoderError, EncoderProcess, Reply
from torchrl_video.media.draft import Draft
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.clip import Clip

MAX_OPEN_CLIPS = 256

_SPARE_FILES = 32  # What the encoder process needs, beside two for each open clip.


class RemoteClip:
    """A clip that the encoder process is writing.

    Faults never raise here. Lost frames go to ``on_error``, from any thread, and a failed
    command fails its reply and may be sent again.

    Attributes:
        is_loss_told: The user knows of the lost frames, so its delivery need not say so again.
    """

    def __init__(self, job: Job, on_error: Callable[[Exception], None]) -> None:
        check_room(1)
        self.job = job
        self.has_lost_frames = self.is_loss_told = False
        self._on_error = on_error
        self._key = next(_client.keys)
        self._process: EncoderProcess | None = None
        _client.clips[self._key] = _client.open_clips[self._key] = self

    def start(self) -> None:
        """Do now what its first frame would do. That frame reports a failure."""
        with suppress(EncoderError):
            self._join(_client.running())

    def annotate(self, numbers: Numbers) -> None:
        """Give an overlay the numbers that follow its last frame."""
        send_frames([self], np.empty((1, 0), np.uint8), numbers[None])

    def close(self) -> None:
        """No more frames will come, so it leaves room for another clip."""
        _client.open_clips.pop(self._key, None)

    def seal(self, clip: Clip) -> Reply:
        """Make the file in the draft folder. The reply has its path, num_frames and bytes."""
        return self._end("seal", clip)

    def publish(self, clip: Clip) -> Reply:
        """Like `seal`, and move the file into the job's run folder."""
        return self._end("publish", clip)

    def discard(self) -> Reply:
        return self._end("discard", self.job.clip)

    def cut(self) -> Reply:
        """Put the frames sent so far into the `draft`."""
        return self._request("cut")

    def read(self) -> Iterator[Pixels]:
        """The frames sent so far."""
        reply = self.cut()
        while not wait([reply], timeout=0.1).done:
            check_progress()
        reply.result()
        return self.draft.frames()

    @property
    def draft(self) -> Draft:
        return Draft(self.job.folder, self.job.encoding, self.job.size)

    def _join(self, process: EncoderProcess) -> None:
        process.send_command("open", self._key, self.job)
        self._process = process

    def _end(self, op: str, clip: Clip) -> Reply:
        self.close()
        self.job = replace(self.job, clip=clip)
        return self._request(op)

    def _request(self, op: str) -> Reply:
        try:
            return _client.running().request(op, self._key, self.job)
        except EncoderError as error:
            failed: Reply = Future()
            failed.set_exception(error)
            return failed

    def _lose_frames(self, cause: object) -> None:
        self.has_lost_frames = True
        self._on_error(EncoderError(f"{cause}, so a clip may lack frames"))


def send_frames(
    clips: Sequence[RemoteClip], frames: Pixels, numbers: Numbers | None = None
) -> None:
    """Append ``frames[i]`` to ``clips[i]``. Waits while the encoder is behind."""
    try:
        if (process := _client.process) is None or not process.alive:
            process = _client.running()
    except EncoderError as error:
        for clip in clips:
            clip._lose_frames(error)
        return
    keys = []
    for clip in clips:
        keys.append(clip._key)
        if clip._process is not process:
            clip._join(process)
    process.send_frames(tuple(keys), frames, numbers)


def check_room(count: int) -> None:
    """Refuse to go on if ``count`` more clips could not be open."""
    wanted, files = len(_client.open_clips) + count, system.hard_open_file_limit()
    limit, reason = MAX_OPEN_CLIPS, ""
    if files is not None and files < 2 * limit + _SPARE_FILES:
        limit = max(1, (files - _SPARE_FILES) // 2)
        reason = f", because the hard limit on open files (ulimit -n) is {files}"
    if wanted > limit:
        raise ValueError(
            f"{wanted} clips would be open at once in this process, and the limit is {limit}"
            f"{reason}. Record fewer envs with env_indices, or close() the recorders that are no "
            "longer in use."
        )


def check_progress() -> None:
    """Call this often while waiting for a reply, so that a hang ends the wait."""
    if _client.process is not None and _client.process.owes_replies:
        _client.process.check_progress()


def stop_encoder() -> None:
    """End the encoder process. The next frame starts another."""
    if _client.process is not None:
        _client.process.stop()


class _Client:
    """This process's encoder and clips. A forked child starts with neither."""

    def __init__(self) -> None:
        self.process: EncoderProcess | None = None
        self.start_over()

    def start_over(self) -> None:
        if self.process is not None:
            self.process.disown()
        self.process = None
        self.clips: WeakValueDictionary[int, RemoteClip] = WeakValueDictionary()
        self.open_clips: WeakValueDictionary[int, RemoteClip] = WeakValueDictionary()
        self.keys = itertools.count()
        self._lock = threading.Lock()

    def running(self) -> EncoderProcess:
        if (process := self.process) is not None and process.alive:
            return process
        with self._lock:
            if self.process is None or not self.process.alive:
                try:
                    self.process = EncoderProcess(self._on_error)
                except OSError as error:
                    raise EncoderError(f"the encoder process could not start ({error})") from error
            return self.process

    def _on_error(self, process: EncoderProcess, key: int | None, cause: str) -> None:
        still_open = (reference() for reference in self.open_clips.valuerefs())
        for clip in still_open if key is None else [self.clips.get(key)]:
            if clip is not None and clip._process is process:
                clip._lose_frames(cause)


_client = _Client()
system.after_fork(_client.start_over)
