"""One episode inside the encoder process, from its reset to its folder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from torchrl_video.encoder.job import EpisodeJob
from torchrl_video.encoder.message import Parts, joined
from torchrl_video.encoder.writer import Writer, encoder_threads
from torchrl_video.episode_files.draft import EpisodeDraft, LostStepsError, Stage
from torchrl_video.episode_files.journal import Line
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episode_files.names import final_name, folder_name
from torchrl_video.episode_files.running import RunningCopy
from torchrl_video.episode_files.transcript import Transcript
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import destined
from torchrl_video.stores.outbox import is_outbox


class StepsWriter(Writer[EpisodeJob]):
    """It takes no step after one is lost, and stores those before that as an incomplete episode."""

    def __init__(
        self, job: EpisodeJob, report: Callable[[Exception], None], is_owner: bool = True
    ) -> None:
        super().__init__(job, report)
        self._has_folder = not is_owner  # `recover` has locked the job's file.
        self._has_gap = job.has_gap
        layout, fps = job.manifest.layout, job.manifest.clip.fps
        self._steps = Transcript(
            EpisodeDraft(job.folder, layout, fps, encoder_threads(), job.in_bursts)
        )
        self._stages: dict[str | None, Stage] = {}  # For the copies that are yet to be made.
        self._copy: RunningCopy | None = None
        self._size = 0  # Of the folder that it has stored last.

    @property
    def pixels(self) -> int:
        return self.job.manifest.layout.record_width // 3

    def add(self, received: Iterable[Parts]) -> None:
        if not self._has_gap:
            with self._writing():
                self._own_folder()
                for columns in received:
                    self._steps.add(self.job.manifest.layout, joined(columns))
                    self._count_step()

    def note(self, line: bytes) -> None:
        if not self._has_gap:
            with self._writing():
                self._append(line)

    def update(self, job: EpisodeJob) -> None:
        self.job = job
        with self._writing():
            self._append({"job": job.to_json()})

    def cut(self) -> None:
        with self._writing():
            self._steps.draft.cut()

    def _save(self) -> None:
        self.cut()

    def _keep_up(self) -> None:
        with self._writing():
            self._steps.draft.flush()

    def prepare(self, op: str, job: EpisodeJob) -> None:
        super().prepare(op, job)
        if op == "copy":
            self.update(replace(self.job, copies=(*job.copies, job.name or "")))
            self._stages[job.name] = self._steps.draft.stage()
        elif op != "discard":
            self.update(job)

    def run(self, op: str, job: EpisodeJob) -> dict[str, Any]:
        is_whole = True
        if op == "copy":
            is_whole = self._store_copy(job)
        elif op == "publish":
            is_whole = self._store_what_is_there(job) is job
        elif op == "discard":
            _remove_copies(job)
        if op in ("discard", "publish"):
            self.discard()
        return {"is_whole": is_whole, "bytes": self._size}

    def discard(self) -> None:
        """A copy that is left will never be replaced, so a store may have it."""
        for name in self.job.copies if is_outbox(self.job.folder) else ():
            with suppress(FileNotFoundError):
                self.job.folder.with_name(name).rename(self.job.folder.with_name(final_name(name)))
        super().discard()

    def rescue(self) -> dict[str, Any]:
        """Store it as it stands. It has a name if it had ended."""
        self.cut()
        stored = self._store_what_is_there(self.job)
        self.discard()
        if stored is None:
            return {"steps": 0}
        path = destined(stored.folder.with_name(stored.name or ""))
        return {"path": str(path), "steps": stored.manifest.steps}

    def _store_what_is_there(self, job: EpisodeJob) -> EpisodeJob | None:
        """The job as it has been stored, which is another if the draft lacks its end."""
        if job.name and self._store(job):
            return job
        steps = self._steps.draft.count_steps()
        if job.name and steps >= job.manifest.steps and self._store(job):  # Some had to be encoded.
            return job
        if steps < max(1, _copied_steps(job)):
            return None
        name = job.name or folder_name(job.identity, is_running=False)
        job = replace(job, manifest=self._beginning(job.manifest, steps), name=name)
        self.update(job)
        return job if self._store(job) else None

    def _beginning(self, manifest: Manifest, steps: int) -> Manifest:
        """``manifest`` tells what the episode had come to at some other step."""
        clip, shorter = manifest.clip, replace(manifest, steps=steps, truncated=False)
        is_from_start = clip.episode_length == manifest.steps
        clip = replace(
            clip,
            num_frames=steps + 1,
            complete=False,
            episode_length=steps if is_from_start else None,
            episode_return=self._steps.draft.earned(shorter) if is_from_start else None,
            terminated=False,
            success=None,
            info={},
            _has_ended=False,
        )
        return replace(shorter, clip=clip)

    def _store(self, job: EpisodeJob) -> bool:
        """Safe to repeat. Returns whether the draft had all the steps."""
        assert job.name is not None
        if not (target := job.folder.with_name(job.name)).exists():
            try:
                manifest = self._steps.describing(job.manifest)
                self._size = self._steps.draft.store(manifest, target, self.syncs)
            except LostStepsError:
                return False
        _remove_copies(job)
        return True

    def _store_copy(self, job: EpisodeJob) -> bool:
        """Likewise."""
        assert job.name is not None
        stage = self._stages.pop(job.name)
        if not (target := job.folder.with_name(job.name)).exists():
            copy, self._copy = self._copy, None
            if copy is None or not copy.can_reach(stage, job.manifest.steps):
                copy = RunningCopy(stage, self._steps.journal)
            try:
                copy.grow(stage, job.manifest, target, self.syncs)
            except LostStepsError:
                return False
            self._copy = copy
        _remove_copies(job)
        return True

    def _append(self, line: Line | bytes) -> None:
        self._own_folder()
        self._steps.journal.append(line)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_gap = True
            self._report(error)


def _copied_steps(job: EpisodeJob) -> int:
    """A copy is synced and a draft is not, so after a power cut the copy may have more."""
    for name in reversed(job.copies):
        with suppress(ValueError):
            return Manifest.read(job.folder.with_name(name)).steps
    return 0


def _remove_copies(job: EpisodeJob) -> None:
    for name in job.copies:
        if name != job.name and (copy := job.folder.with_name(name)).exists():
            with draft_folder(copy.parent) as trash:
                copy.rename(trash / name)
