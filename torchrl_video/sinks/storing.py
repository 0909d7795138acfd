"""Has the encoder store an episode that has ended, or a copy of one that goes on."""

from dataclasses import replace
from functools import partial
from typing import Any

from torchrl_video.delivery.keep import Keep, Verdict
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.parcel import Parcel, Task
from torchrl_video.encoder.client import RemoteEpisode
from torchrl_video.encoder.reply import EncoderError, Reply
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episode_files.names import folder_name


class _StepsParcel(Parcel):
    is_running: bool

    def __init__(self, log: Log, file: RemoteEpisode, manifest: Manifest, keep: Keep) -> None:
        super().__init__(log, () if self.is_running else [file], manifest.clip)
        self._file, self._manifest, self._verdict = file, manifest, Verdict(keep)
        self._name = folder_name(file.job.identity, self.is_running)


class EpisodeParcel(_StepsParcel):
    """An episode to which no step will be added."""

    is_running = False

    def start(self) -> Task | None:
        if not self._verdict.wants(self._manifest.clip):
            return self.drop()
        return self.ask(partial(self._file.end, "publish", self._manifest, self._name), self._check)

    def drop(self) -> Task | None:
        self._file.drops_copies = True
        return super().drop()

    def set_aside(self) -> None:
        self._file.end("seal", self._manifest, self._name, Reply())

    def _check(self, stored: dict[str, Any]) -> None:
        if stored["bytes"]:
            self.log.totals.clips += 1
            self.log.totals.bytes += stored["bytes"]
        if not (stored["is_whole"] or self._file.is_loss_told):
            self.log.report(EncoderError("an episode has lost steps, and is stored only in part"))


class CopyParcel(_StepsParcel):
    """The steps so far of an episode that goes on."""

    is_running = True

    def start(self) -> Task | None:
        if not self._verdict.wants(self._manifest.clip):
            self.drop()
        elif not self._file.has_ended:
            return self.ask(partial(self._file.copy, self._manifest, self._name), self._settle)
        return None

    def drop(self) -> None:
        self._file.settled = self._manifest.steps

    def _settle(self, stored: dict[str, Any]) -> None:
        if stored["is_whole"]:  # A loss was reported when it happened.
            job = self._file.job
            self._file.job = replace(job, copies=job.copies[job.copies.index(self._name) :])
            self._file.settled = self._manifest.steps
