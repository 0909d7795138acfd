"""One clip inside the encoder process, from its first frame to its place in the index."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from torchrl_video import system
from torchrl_video.encoder.job import Job, as_made, write_job
from torchrl_video.media.draft import Draft
from torchrl_video.media.encoding import RAW
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.compositor import Compositor
from torchrl_video.overlays.layout import OverlayLayout
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.folder import make_draft_folder, publish

_RETRY_SECONDS = 1.0
_MAX_THREADS = 4

Received = tuple[Pixels | None, Numbers | None]


class ClipWriter:
    def __init__(self, job: Job, report: Callable[[Exception], None]) -> None:
        self.job = job
        self._report = report
        # One core is left to the process that records.
        threads = max(1, min(_MAX_THREADS, system.usable_cores() - 1))
        self._draft = Draft(job.folder, job.encoding, job.size, threads)
        self._compositor: Compositor | None = None
        self._sealed: tuple[Path, int] | None = None
        self._has_folder = False
        self._job_file: IO[bytes] | None = None
        self._retry_at = 0.0

    def add(self, received: Iterable[Received]) -> None:
        self._encode(self._frames(received))

    def _frames(self, received: Iterable[Received]) -> Iterator[Pixels]:
        for picture, numbers in received:
            if numbers is None and picture is not None:
                yield picture
                continue
            if self._compositor is None:
                assert isinstance(self.job.shape, OverlayLayout)
                self._compositor = Compositor(self.job.shape)
            if (frame := self._compositor.release(numbers, is_final=picture is None)) is not None:
                yield frame
            if picture is not None and numbers is not None:
                self._compositor.hold(picture, numbers)

    def _encode(self, frames: Iterable[Pixels]) -> None:
        """Encode frames. After a failed write they are dropped for a moment, then tried again."""
        if time.monotonic() < self._retry_at:
            return
        try:
            if not self._has_folder:
                make_draft_folder(self.job.folder)
                self._unlock()
                self._job_file = write_job(self.job)
                self._has_folder = True
            for frame in frames:
                self._draft.add(frame)
        except Exception as error:
            self._has_folder = False
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._report(error)

    def cut(self) -> None:
        if self._compositor is not None and (frame := self._compositor.release(None)) is not None:
            self._encode([frame])
        try:
            self._draft.cut()
        except Exception as error:
            self._report(error)

    def finish(self, job: Job, publishing: bool) -> dict[str, Any]:
        """Make the file, and move it to its run folder if ``publishing``. Safe to repeat."""
        self.job = job
        if self._sealed is None:
            self._sealed = self._draft.seal() if job.folder.is_dir() else (job.folder, 0)
        file, num_frames = self._sealed
        if not num_frames or not job.folder.is_dir():
            self.discard()
            return {"num_frames": 0}
        is_thinned = job.encoding.max_bytes is not None and not self._retry_at
        lost = 0 if is_thinned else max(0, job.clip.num_frames - num_frames)
        result = {
            "path": str(file),
            "num_frames": num_frames,
            "lost": lost,
            "bytes": file.stat().st_size,
        }
        if publishing:
            assert job.home is not None
            try:
                clip = publish(job.home, file, as_made(job.clip, result))
            except OSError:
                self._sealed = None
                raise
            self.discard()
            result["path"] = str(clip.path)
        return result

    def discard(self) -> None:
        with suppress(Exception):
            self._draft.cut()
        shutil.rmtree(self.job.folder, ignore_errors=True)
        self._unlock()

    def rescue(self) -> dict[str, Any]:
        """Publish the clip as it stands, because its owner is gone."""
        self.cut()
        if self.job.home is None:
            self.discard()
            return {"num_frames": 0}
        if self.job.encoding.format == RAW:
            spool = self._draft
            self._draft = Draft(spool.folder, replace(spool.encoding, format="mp4"), self.job.size)
            self._sealed = None
            for part in spool.folder.glob("part-*.mp4"):  # From a rescue that was cut short.
                part.unlink()
            for frame in spool.frames():
                self._draft.add(frame)
        return self.finish(self.job, publishing=True)

    def _unlock(self) -> None:
        file, self._job_file = self._job_file, None
        if file is not None:
            file.close()
