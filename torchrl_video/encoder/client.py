"""Clips in the encoder process, which is started on demand and replaced if it dies."""

import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Generic, TypeVar
from weakref import ref

from torchrl_video import system
from torchrl_video._records import changed
from torchrl_video.encoder.job import DELIVERED, EpisodeJob, Job
from torchrl_video.encoder.message import FRAMES, Message, form_of
from torchrl_video.encoder.process import EncoderProcess
from torchrl_video.encoder.reply import EncoderError, Reply
from torchrl_video.encoder.ring import RecordHeader
from torchrl_video.encoder.workers import await_encoders
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.media.draft import Draft
from torchrl_video.media.pixels import Pixels
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.system.busy import is_interrupt, this_thread

MAX_OPEN_CLIPS = 256

_MOST_FOR_EPISODES = 64  # Open videos.
_KEY = attrgetter("_key")
_SPARE_FILES = 32  # What the encoder process needs, beside one for each open video.


JobT = TypeVar("JobT", Job, EpisodeJob)


class Remote(Generic[JobT]):
    """A clip or an episode that the encoder process is writing.

    Faults never raise here. Lost frames go to ``on_error``, from any thread, and a failed
    command fails its reply and may be sent again.

    Args:
        takes_room: It counts towards the limit on open clips, as one file of each clip does.

    Attributes:
        is_loss_told: The user knows of the lost frames, so its delivery need not say so again.
    """

    has_lost_frames: bool = False
    is_loss_told: bool = False

    def __init__(self, job: JobT, on_error: Callable[[Exception], None], takes_room: bool) -> None:
        self.job: JobT = job
        self.videos: int = job.videos
        self._on_error: Callable[[Exception], None] = on_error
        self._key = next(_client.keys)
        self._process: EncoderProcess | None = None
        self._storing = threading.Lock()
        self._joined: list[EncoderProcess] = []
        self._takes_room = takes_room
        _client.remember(self._key, self)

    def start(self) -> None:
        """Do now what its first frame would do. That frame reports a failure."""
        _client.open_videos[self._key] = self.videos
        if self._takes_room:
            _client.counted.add(self._key)
        with suppress(EncoderError):
            self._join(_client.running())

    def close(self) -> None:
        """No more frames will come, so it leaves room for another clip."""
        _client.open_videos.pop(self._key, None)
        _client.counted.discard(self._key)

    def discard(self, reply: Reply) -> None:
        self.close()
        self._request("discard", self.job, reply)

    def _join(self, process: EncoderProcess) -> None:
        self._joined.append(process)
        process.send_command("open", self._key, self.job)
        self._process = process

    def _request(self, op: str, job: JobT, reply: Reply) -> None:
        try:
            _client.running().request(op, self._key, job, reply)
        except EncoderError as error:
            reply.give({"error": str(error)})

    def _lose_frames(self, cause: object) -> None:
        self.has_lost_frames = True
        self._on_error(EncoderError(f"{cause}, so a clip may lack frames"))


class RemoteClip(Remote[Job]):
    def take_home(self, store: Callable[[], Clip | None]) -> Clip | None:
        """Have ``store`` put it into the job's home, where no rescue then puts it again."""
        with this_thread.recording, self._storing:
            if (stored := store()) is not None:
                with suppress(OSError):
                    (self.job.folder / DELIVERED).write_bytes(os.fsencode(str(file_of(stored))))
        return stored

    def end(self, op: str, clip: Clip, reply: Reply) -> None:
        """The reply has the file's path, num_frames and bytes.

        Args:
            op: "seal" makes the file in the draft folder, "publish" also moves it into the job's
                run folder, and "rescue" does that with a playable file, as after a kill.
        """
        self.close()
        self.job = changed(self.job, clip=clip)
        self._request(op, self.job, reply)

    def read(self) -> Iterator[Pixels]:
        """The frames sent so far."""
        self._request("cut", self.job, reply := Reply())
        wait_for(reply)
        return Draft(self.job.folder, self.job.encoding, self.job.size).frames()


class RemoteEpisode(Remote[EpisodeJob]):
    """A reply says under ``is_whole`` whether all its steps had arrived.

    Attributes:
        settled: The steps of the last copy that has been stored, or turned down by ``keep``.
        drops_copies: They go with it if it is discarded.
    """

    settled = 0
    has_ended = drops_copies = False

    @property
    def is_broken(self) -> bool:
        """It has lost steps, and takes no more."""
        return self.has_lost_frames or (self._process is not None and not self._process.alive)

    def update(self, manifest: Manifest) -> None:
        """The steps from now on have more entries, or other dtypes."""
        self.job = changed(self.job, manifest=manifest)
        self._tell("update", self.job)

    def note(self, line: bytes) -> None:
        """Add to its journal."""
        self._tell("note", line)

    def copy(self, manifest: Manifest, name: str, reply: Reply) -> None:
        copies = tuple(other for other in self.job.copies if other != name)
        self.job = changed(self.job, copies=(*copies, name))
        job = changed(self.job, manifest=manifest, name=name, copies=copies, has_gap=True)
        self._request("copy", job, reply)

    def end(self, op: str, manifest: Manifest, name: str, reply: Reply) -> None:
        """With "publish" it is stored, and with "seal" only if this process is killed."""
        self.has_ended = True
        self.job = changed(self.job, manifest=manifest, name=name)
        self._request(op, self.job, reply)

    def discard(self, reply: Reply) -> None:
        self.has_ended = True
        self.job = self.job if self.drops_copies else changed(self.job, copies=())
        super().discard(reply)

    def _join(self, process: EncoderProcess) -> None:
        if self._process is not None or self.has_lost_frames:
            self.job = changed(self.job, has_gap=True)
        super()._join(process)

    def _tell(self, op: str, content: EpisodeJob | bytes) -> None:
        if self._process is not None:
            self._process.send_command(op, self._key, content)


class Feed:
    """Gives each of its clips a row, step after step. Waits while the encoder is behind."""

    def __init__(self, clips: Sequence[Remote[Any]]) -> None:
        self._clips = clips
        self._keys = [*map(_KEY, clips)]
        self._process: EncoderProcess | None = None
        self._last: tuple[object, RecordHeader | None] = (None, None)  # Forms, and their header.

    def send(self, *parts: Any, serial: int | None = None) -> None:
        """
        Args:
            parts: NumPy arrays with a row for each clip: frames, and their numbers or ``None``;
                or the columns of a step of episodes.
            serial: With it, the same rows may be sent again, and count once.
        """
        if parts[-1] is None:
            parts = parts[:-1]
        process = self._process
        if (process is None or not process.alive) and (process := self._connect()) is None:
            return
        known, header = self._last
        if (forms := (process, serial, *map(form_of, parts))) != known:
            header = process.header_for(Message(FRAMES, self._keys, serial, parts))
            self._last = forms, header
        if header is None:
            process.send(Message(FRAMES, self._keys, serial, parts))
        else:
            process.write((header, parts))

    def _connect(self) -> EncoderProcess | None:
        try:
            process = _client.running()
        except EncoderError as error:
            for clip in self._clips:
                clip._lose_frames(error)
            return None
        for clip in self._clips:
            if clip._process is not process:
                clip._join(process)
        self._process = process
        return process


def tell_step(clips: Sequence[RemoteClip], step: int) -> None:
    """The training step that open clips get if this process is killed."""
    for clip in clips:
        clip.job = changed(clip.job, clip=changed(clip.job.clip, step=step))
    if clips and (process := _client.process) is not None:
        news = {"step": step, "clips": [clip._key for clip in clips]}
        process.send_command("step", -1, json.dumps(news).encode())


def clip_limit(cameras: int) -> int:
    """How many clips with this many videos each may be open at once."""
    return min(MAX_OPEN_CLIPS, max(1, _most_videos() // cameras))


def has_room(cameras: int) -> bool:
    videos = sum(_client.open_videos.values())
    return len(_client.counted) < MAX_OPEN_CLIPS and (
        not videos or videos + cameras <= _most_videos()
    )


def has_room_for_episode(cameras: int) -> bool:
    """Whether it may keep its videos open. Most of the room is left to clips, which must."""
    videos = sum(_client.open_videos.values()) + cameras
    return videos <= min(_MOST_FOR_EPISODES, _most_videos() // 4)


def describe_limit(cameras: int) -> str:
    files, limit = system.hard_open_file_limit(), clip_limit(cameras)
    reason = f", because the hard limit on open files (ulimit -n) is {files}"
    return f"the limit is {limit} in one process{reason if limit < MAX_OPEN_CLIPS else ''}"


def _most_videos() -> int:
    return min(system.hard_open_file_limit() or system.OPEN_FILES, system.OPEN_FILES) - _SPARE_FILES


def wait_for(reply: Reply) -> dict[str, Any]:
    """A process that hangs is killed, which fails the reply."""
    while (answer := reply.wait(0.1)) is None:
        if (process := _client.process) is not None:
            process.check_progress()
    return answer


def stop_encoder() -> None:
    """End the encoder process. The next frame starts another."""
    if _client.process is not None:
        _client.process.stop()


def _stop_unless_in_use() -> None:
    """A thread that Python does not wait for may go on recording. Its clips end as after a kill."""
    if not _client.open_videos:
        stop_encoder()


class _Client:
    """This process's encoder and clips. A forked child starts with neither."""

    def __init__(self) -> None:
        self.process: EncoderProcess | None = None
        self.keys = itertools.count()
        self.start_over()

    def start_over(self) -> None:
        if self.process is not None:
            self.process.disown()
        self.process = None
        self._clips: dict[int, ref[Remote[Any]]] = {}
        self.open_videos: dict[int, int] = {}
        self.counted: set[int] = set()
        self._has_lost_one = False
        self._lock = threading.Lock()

    def running(self) -> EncoderProcess:
        if (process := self.process) is not None and process.alive:
            return process
        with self._lock:
            if self.process is None or not self.process.alive:
                self._has_lost_one |= self.process is not None and self.process.has_died
                try:
                    self.process = EncoderProcess(self._on_error, is_first=not self._has_lost_one)
                except OSError as error:
                    if is_interrupt(error):
                        raise
                    raise EncoderError(f"the encoder process could not start ({error})") from error
            return self.process

    def remember(self, key: int, clip: Remote[Any]) -> None:
        """Not in a weak dict, whose callbacks would swallow a KeyboardInterrupt now and then."""
        self._clips[key] = ref(clip)
        for old, reference in list(self._clips.items()) if key % MAX_OPEN_CLIPS == 0 else ():
            if reference() is None:
                self._clips.pop(old, None)

    def await_storing(self) -> None:
        """The encoder is about to rescue all that is not known to be at home."""
        for clip in self._alive(list(self._clips)):
            clip._storing.acquire()

    def _alive(self, keys: list[int]) -> list[Remote[Any]]:
        references = filter(None, map(self._clips.get, keys))
        return [clip for reference in references if (clip := reference()) is not None]

    def _on_error(self, process: EncoderProcess, key: int | None, cause: str) -> None:
        for clip in self._alive(list(self.open_videos) if key is None else [key]):
            if process in clip._joined:
                clip._lose_frames(cause)


_client = _Client()
system.after_fork(_client.start_over)
system.at_exit(system.Stage.ENCODERS, _stop_unless_in_use)
system.at_termination(system.Stage.ENCODERS, _client.await_storing)
system.after_termination(system.Stage.ENCODERS, await_encoders, list)
