"""One episode inside the encoder process, from its reset to its folder."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from torchrl_video.arrays.keys import Key
from torchrl_video.encoder.job import EpisodeJob
from torchrl_video.encoder.message import Parts, joined
from torchrl_video.encoder.writer import Writer, encoder_threads
from torchrl_video.episode_files.draft import EpisodeDraft, LostStepsError
from torchrl_video.episode_files.manifest import Changes, Manifest
from torchrl_video.episode_files.names import final_name, folder_name
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import destined
from torchrl_video.stores.outbox import is_outbox

_JOURNAL = "journal.jsonl"


class StepsWriter(Writer[EpisodeJob]):
    """An episode with a gap is no episode, so it takes no step after one is lost.

    A journal beside the steps has a line for each later state of the job, and for each change of
    a non-tensor entry.
    """

    def __init__(
        self, job: EpisodeJob, report: Callable[[Exception], None], is_owner: bool = True
    ) -> None:
        super().__init__(job, report)
        self._has_folder = not is_owner  # `recover` has locked the job's file.
        self._draft = EpisodeDraft(job.folder, job.manifest.clip.fps, encoder_threads())
        self._has_gap = job.has_gap
        self._size = 0  # Of the folder that it has stored last.

    @property
    def pixels(self) -> int:
        return self.job.manifest.layout.record_width // 3

    def add(self, received: Iterable[Parts]) -> None:
        if not self._has_gap:
            with self._writing():
                self._own_folder()
                for columns in received:
                    self._draft.add(self.job.manifest.layout, joined(columns))
                    self._count_step()

    def note(self, line: bytes) -> None:
        if not self._has_gap:
            with self._writing():
                self._append(line)

    def update(self, job: EpisodeJob) -> None:
        self.job = job
        with self._writing():
            self._append(json.dumps({"job": job.to_json()}).encode())

    def cut(self) -> None:
        with self._writing():
            self._draft.cut()

    def _save(self) -> None:
        self.cut()

    def _keep_up(self) -> None:
        with self._writing():
            self._draft.flush()

    def prepare(self, op: str, job: EpisodeJob) -> None:
        super().prepare(op, job)
        if op == "copy":
            self.update(replace(self.job, copies=(*job.copies, job.name or "")))
        elif op != "discard":
            self.update(job)

    def run(self, op: str, job: EpisodeJob) -> dict[str, Any]:
        is_whole = op == "seal" or (op != "discard" and self._store(job))
        if op == "discard":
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
        for line in self._journal():
            if "job" in line:
                self.job = replace(EpisodeJob.from_json(line["job"]), folder=self.job.folder)
        job, manifest = self.job, self.job.manifest
        if not (job.name and self._store(job)):
            if not (steps := self._draft.count_steps(manifest.layout)):
                self.discard()
                return {"steps": 0}
            name = folder_name(job.identity, is_running=False)
            self.update(job := replace(job, manifest=self._beginning(manifest, steps), name=name))
            self._store(job)
        self.discard()
        return {
            "path": str(destined(job.folder.with_name(job.name or ""))),
            "steps": job.manifest.steps,
        }

    def _beginning(self, manifest: Manifest, steps: int) -> Manifest:
        """``manifest`` tells what the episode had come to at some other step."""
        clip, shorter = manifest.clip, replace(manifest, steps=steps, truncated=False)
        is_from_start = clip.episode_length == manifest.steps
        clip = replace(
            clip,
            num_frames=steps + 1,
            complete=False,
            episode_length=steps if is_from_start else None,
            episode_return=self._draft.earned(shorter) if is_from_start else None,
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
            manifest = replace(job.manifest, objects=self._objects(job.manifest.steps))
            try:
                self._size = self._draft.store(manifest, target, self.syncs)
            except LostStepsError:
                return False
        _remove_copies(job)
        return True

    def _objects(self, steps: int) -> dict[Key, Changes]:
        found: dict[Key, list[tuple[int, Any]]] = {}
        for line in self._journal():
            if "key" in line and line["step"] < steps:
                found.setdefault(tuple(line["key"]), []).append((line["step"], line["value"]))
        return {key: Changes(*zip(*pairs, strict=True)) for key, pairs in found.items()}

    def _append(self, line: bytes) -> None:
        self._own_folder()
        with (self.job.folder / _JOURNAL).open("ab") as file:
            file.write(b"\n" + line)  # So a line that was torn spoils no other.

    def _journal(self) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError), (self.job.folder / _JOURNAL).open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_gap = True
            self._report(error)


def _remove_copies(job: EpisodeJob) -> None:
    for name in job.copies:
        if name != job.name and (copy := job.folder.with_name(name)).exists():
            with draft_folder(copy.parent) as trash:
                copy.rename(trash / name)
