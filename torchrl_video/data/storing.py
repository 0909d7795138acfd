"""Puts the files of an episode together, so that it appears whole or not at all."""

import secrets
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torchrl_video.core import guard
from torchrl_video.core.keep import Predicate
from torchrl_video.core.pending import Outcome, Pending, remove
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.episodes.manifest import ROWS, Manifest
from torchrl_video.episodes.names import folder_name
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.folder import draft_folder

_clock = RisingClock()

_Write = Callable[[Path], object]


@dataclass
class Versions:
    """What has been stored of one episode.

    Attributes:
        so_far: The copy that a dump has made while the episode was running.
        settled: The steps of the last copy that has been stored, or turned down by ``keep``.
    """

    folder: Path
    identity: str = field(default_factory=partial(secrets.token_hex, 8))
    so_far: Path | None = None
    settled: int = 0
    has_ended: bool = False

    def replace_copy(self, newer: Path | None) -> None:
        older, self.so_far = self.so_far, newer
        if older is not None and older != newer and older.exists():
            with draft_folder(self.folder) as trash:
                older.rename(trash / older.name)


class _PendingSteps(Pending):
    is_running: bool

    def __init__(
        self,
        files: Sequence[RemoteClip],
        manifest: Manifest,
        versions: Versions,
        predicate: Predicate | None,
    ) -> None:
        super().__init__(() if self.is_running else files, manifest.clip)
        self._sources, self._manifest = files, manifest
        self._versions, self._predicate = versions, predicate
        self._counts = [manifest.steps + (name != ROWS) for name in manifest.file_names()]
        name = folder_name(_clock.microseconds(), versions.identity, self.is_running)
        self._target = versions.folder / name

    def stages(self, outcome: Outcome) -> Iterator[Reply]:
        # A predicate that raises is asked only once: the retry keeps the episode.
        predicate, self._predicate = self._predicate, None
        if predicate is None or guard.call_user(predicate, self._manifest.clip):
            yield from self._store(outcome)
        else:
            yield from self.dropped()

    @abstractmethod
    def _store(self, outcome: Outcome) -> Iterator[Reply]: ...

    def _assemble(self, writers: Sequence[_Write]) -> None:
        """The drafts stay whole, in case something fails and this is tried again."""
        if not self._target.exists():
            with draft_folder(self._target.parent) as draft:
                (staging := draft / "episode").mkdir()
                for name, write in zip(self._manifest.file_names(), writers, strict=True):
                    write(staging / name)
                self._manifest.write(staging)
                staging.rename(self._target)


class PendingEpisode(_PendingSteps):
    """An episode to which no step will be added."""

    is_running = False

    def dropped(self) -> Iterator[Reply]:
        self._versions.has_ended = True
        yield from remove(self.files)
        self._versions.replace_copy(None)

    def _store(self, outcome: Outcome) -> Iterator[Reply]:
        self._versions.has_ended = True
        replies = [
            file.seal(replace(file.job.clip, num_frames=count))
            for file, count in zip(self.files, self._counts, strict=True)
        ]
        yield from replies
        made = [reply.result() for reply in replies]
        if [file["num_frames"] for file in made] == self._counts:
            self._assemble([partial(_link_or_copy, Path(file["path"])) for file in made])
            self._versions.replace_copy(None)
        elif not any(file.is_loss_told for file in self.files):
            outcome.report(EncoderError("an episode has lost frames, and is not stored"))
        yield from remove(self.files)


class PendingCopy(_PendingSteps):
    """The steps so far of an episode that goes on."""

    is_running = True

    def dropped(self) -> Iterator[Reply]:
        self._versions.settled = self._manifest.steps
        yield from ()

    def _store(self, outcome: Outcome) -> Iterator[Reply]:
        replies = [] if self._versions.has_ended else [file.cut() for file in self._sources]
        for reply in replies:
            yield reply
            reply.result()
        # A loss has been reported when it happened.
        if not (self._versions.has_ended or any(f.has_lost_frames for f in self._sources)):
            pairs = zip(self._sources, self._counts, strict=True)
            self._assemble([partial(file.draft.copy_start, count) for file, count in pairs])
            self._versions.replace_copy(self._target)
            self._versions.settled = self._manifest.steps


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
