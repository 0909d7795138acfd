"""One clip inside the encoder process, from its first frame to its place in the index."""

import math
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from torchrl_video import system
from torchrl_video.encoder.job import DELIVERED, EpisodeJob, Job, as_made, write_job
from torchrl_video.encoder.message import Parts
from torchrl_video.media.draft import PARTS, Draft
from torchrl_video.media.encoding import RAW, suffix_of
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.compositor import Compositor
from torchrl_video.overlays.layout import OverlayLayout
from torchrl_video.runs.clip import file_of
from torchrl_video.runs.drafts import JOB_FILE, make_draft_folder
from torchrl_video.runs.folder import publish
from torchrl_video.runs.index_reader import read_index
from torchrl_video.runs.names import safe_path, sync
from torchrl_video.runs.owner import Owner, remove_dead_owner

_RETRY_SECONDS = 1.0
_MAX_THREADS = 4
_STEPS_BETWEEN_CHECKS = 16
_SAVE_SECONDS = 5.0
_SLOW_STEPS = 60  # From so many on, a draft's files are written soon enough by themselves.

_owner = Owner()

JobT = TypeVar("JobT", Job, EpisodeJob)


def encoder_threads() -> int:
    """One core is left to the process that records."""
    return max(1, min(_MAX_THREADS, system.usable_cores() - 1))


class Writer(ABC, Generic[JobT]):
    """Owns a draft folder. Only `run` is called off the server's thread of commands.

    Attributes:
        syncs: The finished files are to reach the disk before they are listed.
    """

    syncs = True

    def __init__(self, job: JobT, report: Callable[[Exception], None]) -> None:
        self.job: JobT = job
        self._on_error = report
        self._has_folder = self._is_owned = self._is_unsaved = False
        self._recent = self._unchecked = 0
        self._recent_since = time.monotonic()
        remove_dead_owner(job.folder / JOB_FILE)

    @property
    @abstractmethod
    def pixels(self) -> int:
        """About how many it takes in one step."""

    @abstractmethod
    def add(self, received: Iterable[Parts]) -> None:
        """The parts of each step, which last only for this call. A failure is reported."""

    @abstractmethod
    def cut(self) -> None:
        """Put all so far on disk."""

    def save_if_slow(self) -> None:
        """Called often, so that a slow or stuck env's steps do not wait in memory."""
        if (now := time.monotonic()) < self._recent_since + _SAVE_SECONDS:
            return  # A save costs a keyframe, and would make a short clip's file a matter of luck.
        recent, self._recent, self._recent_since = self._recent, 0, now
        if self._is_unsaved and recent < _SLOW_STEPS:
            self._is_unsaved = False
            self._save()

    def flush(self, is_idle: bool) -> None:
        """Called after each batch of steps, when a kill may come at any moment."""
        if self._is_unsaved and is_idle:
            self._is_unsaved = False
            self._save()
        elif self._is_unsaved:
            self._keep_up()

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _keep_up(self) -> None:
        """Like `_save`, but it may leave out the last frame, and costs no further keyframes."""

    def _count_step(self) -> None:
        """Raises if the draft is gone. Its open files would take steps without complaint."""
        self._recent, self._is_unsaved = self._recent + 1, True
        self._unchecked = (self._unchecked + 1) % _STEPS_BETWEEN_CHECKS
        if not self._unchecked and not self.job.folder.exists():
            raise FileNotFoundError(self.job.folder)

    def _report(self, error: Exception) -> None:
        if isinstance(error, FileNotFoundError) and not self.job.folder.exists():
            error = FileNotFoundError(f"{self.job.folder.parent} was deleted during the recording")
        self._on_error(error)

    def note(self, line: bytes) -> None:
        raise NotImplementedError

    def update(self, job: JobT) -> None:
        """The job has changed while it is open."""

    def prepare(self, op: str, job: JobT) -> None:
        """The part of a command that must come before the next step."""
        self._is_unsaved = False
        self.cut()

    @abstractmethod
    def run(self, op: str, job: JobT) -> dict[str, Any]:
        """The rest of it, and its reply."""

    @abstractmethod
    def rescue(self) -> dict[str, Any]:
        """Publish it as it stands, because its owner is gone."""

    def discard(self) -> None:
        shutil.rmtree(self.job.folder, ignore_errors=True)
        self._disown()

    def _own_folder(self) -> None:
        if not self._has_folder:
            make_draft_folder(self.job.folder)
            self._disown()
            _owner.add_draft(self.job.folder.parent)
            self._is_owned = True
            write_job(self.job, _owner.name)
            self._has_folder = True

    def _disown(self) -> None:
        if self._is_owned:
            self._is_owned = False
            _owner.remove_draft(self.job.folder.parent)


class ClipWriter(Writer[Job]):
    def __init__(self, job: Job, report: Callable[[Exception], None]) -> None:
        super().__init__(job, report)
        self._draft = Draft(job.folder, job.encoding, job.size, encoder_threads())
        self._compositor: Compositor | None = None
        self._sealed: tuple[Path, int] | None = None
        self._retry_at = self._described_at = 0.0
        self._is_described = True

    @property
    def pixels(self) -> int:
        return math.prod(self.job.size)

    def add(self, received: Iterable[Parts]) -> None:
        self._encode(self._frames(received))

    def set_step(self, step: int) -> None:
        self.job = replace(self.job, clip=replace(self.job.clip, step=step))
        self._is_described = False
        if time.monotonic() > self._described_at + _RETRY_SECONDS:
            self._describe()

    def save_if_slow(self) -> None:
        super().save_if_slow()
        if not self._is_described:
            self._describe()

    def prepare(self, op: str, job: Job) -> None:
        super().prepare(op, job)
        self._is_described = True
        if op in ("seal", "publish"):  # So `recover` knows how it ended.
            self.job = job
            self._describe()

    def _describe(self) -> None:
        self._is_described, self._described_at = True, time.monotonic()
        if self._has_folder:
            with suppress(OSError):  # The earlier description will do.
                write_job(replace(self.job, clip=self.job.clip._without_curves()), _owner.name)

    def _frames(self, received: Iterable[Parts]) -> Iterator[Pixels]:
        """Numbers without a picture are the last word on the frame before."""
        for content, *numbers in received:
            picture = content.reshape(*self.job.sent_size, 3) if content.size else None
            if not numbers and picture is not None:
                yield picture
                continue
            if self._compositor is None:
                assert isinstance(self.job.shape, OverlayLayout)
                self._compositor = Compositor(self.job.shape)
            if (frame := self._compositor.release(numbers[0], picture is None)) is not None:
                yield frame
            if picture is not None:
                self._compositor.hold(picture, numbers[0])

    def _encode(self, frames: Iterable[Pixels]) -> None:
        """Encode frames. After a failed write they are dropped for a moment, then tried again."""
        if time.monotonic() < self._retry_at:
            return
        try:
            self._own_folder()
            for frame in frames:
                self._draft.add(frame)
                self._count_step()
        except Exception as error:
            with suppress(Exception):
                self._draft.cut()
            self._has_folder = False
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._report(error)

    def cut(self) -> None:
        if self._compositor is not None and (frame := self._compositor.release(None)) is not None:
            self._encode([frame])
        self._save()

    def _save(self) -> None:
        try:
            self._draft.cut()
        except Exception as error:
            self._report(error)

    def _keep_up(self) -> None:
        try:
            self._draft.flush()
        except Exception as error:
            self._report(error)

    def run(self, op: str, job: Job) -> dict[str, Any]:
        if op == "rescue":
            self.job = job
            return self.rescue()
        if op == "discard":
            self.discard()
        return {} if op in ("cut", "discard") else self.finish(job, publishing=op == "publish")

    def finish(self, job: Job, publishing: bool) -> dict[str, Any]:
        """Make the file, and move it to its run folder if ``publishing``. Safe to repeat."""
        if self._sealed is None:
            if publishing and (earlier := self.discard_if_published()) is not None:
                return earlier
            self._sealed = self._draft.seal() if job.folder.is_dir() else (job.folder, 0)
        file, num_frames = self._sealed
        if not num_frames or not job.folder.is_dir():
            self.discard()
            return {"num_frames": 0}
        result = self._result(file, num_frames)
        if publishing:
            assert job.home is not None
            try:
                if self.syncs:
                    sync(file)
                wanted = job.home / safe_path(job.name, suffix_of(file)) if job.name else None
                clip = publish(job.home, file, as_made(job.clip, result), wanted)
            except OSError:
                self._sealed = None
                raise
            self.discard()
            result["path"] = str(file_of(clip))
        return result

    def discard_if_published(self) -> dict[str, Any] | None:
        """A kill may come between indexing the file and removing its draft. Replies as `finish`."""
        file = next(self.job.folder.glob("video.*"), None)
        if file is None or self.job.home is None or file.stat().st_nlink == 1:
            return None
        for clip in read_index(self.job.home)[0]:
            if clip.path is not None and clip.path.exists() and clip.path.samefile(file):
                result = self._result(clip.path, clip.num_frames)
                self.discard()
                return result
        return None

    def _result(self, file: Path, num_frames: int) -> dict[str, Any]:
        may_be_thinned = self.job.encoding.max_bytes is not None
        arrived = self._draft.count_frames() if may_be_thinned else num_frames
        return {
            "path": str(file),
            "num_frames": num_frames,
            "lost": max(0, self.job.clip.num_frames - arrived),
            "bytes": file.stat().st_size,
        }

    def discard(self) -> None:
        with suppress(Exception):
            self._draft.cut()
        super().discard()

    def rescue(self) -> dict[str, Any]:
        self.cut()
        if self.job.home is None:
            self.discard()
            return {"num_frames": 0}
        with suppress(FileNotFoundError):
            place = os.fsdecode((self.job.folder / DELIVERED).read_bytes())
            self.discard()
            return {"num_frames": 0, "path": place}
        if self.job.encoding.format == RAW:
            spool = self._draft
            self._draft = Draft(spool.folder, replace(spool.encoding, format="mp4"), self.job.size)
            self._sealed = None
            for part in spool.folder.glob(PARTS):  # From a rescue that was cut short.
                part.unlink()
            for frame in spool.frames():
                self._draft.add(frame)
        return self.finish(self.job, publishing=True)
