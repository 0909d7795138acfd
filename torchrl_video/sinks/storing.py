"""Has the encoder store an episode that has ended, or a copy of one that goes on."""

from collections.abc import Iterator
from dataclasses import replace

from torchrl_video.delivery.keep import Predicate
from torchrl_video.delivery.parcel import Outcome, Pending, remove
from torchrl_video.encoder.client import RemoteEpisode
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episode_files.names import folder_name
from torchrl_video.system import guard


class _PendingSteps(Pending):
    is_running: bool

    def __init__(self, file: RemoteEpisode, manifest: Manifest, predicate: Predicate | None):
        super().__init__(() if self.is_running else [file], manifest.clip)
        self._file, self._manifest, self._predicate = file, manifest, predicate
        self._name = folder_name(file.job.identity, self.is_running)

    def _is_wanted(self) -> bool:
        # A predicate that raises is asked only once: the retry keeps the episode.
        predicate, self._predicate = self._predicate, None
        return predicate is None or bool(guard.call_user(predicate, self._manifest.clip))


class PendingEpisode(_PendingSteps):
    """An episode to which no step will be added."""

    is_running = False

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        if not self._is_wanted():
            yield from self.dropped()
            return
        yield (reply := self._file.end("publish", self._manifest, self._name))
        if not (reply.result()["is_whole"] or self._file.is_loss_told):
            outcome.report(EncoderError("an episode has lost frames, and is not stored"))

    def dropped(self) -> Iterator[Reply]:
        self._file.drops_copies = True
        return remove(self.files)

    def set_aside(self) -> None:
        self._file.end("seal", self._manifest, self._name)


class PendingCopy(_PendingSteps):
    """The steps so far of an episode that goes on."""

    is_running = True

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        file = self._file
        if self._is_wanted():
            if file.has_ended:
                return
            yield (reply := file.copy(self._manifest, self._name))
            if not reply.result()["is_whole"]:
                return  # The loss was reported when it happened.
            later = file.job.copies[file.job.copies.index(self._name) :]
            file.job = replace(file.job, copies=later)
        file.settled = self._manifest.steps

    def dropped(self) -> Iterator[Reply]:
        self._file.settled = self._manifest.steps
        yield from ()
