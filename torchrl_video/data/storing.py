"""Puts the files of an ended episode together, so that it appears whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torchrl_video.core import guard
from torchrl_video.core.delivery import Delivery, Pending, remove
from torchrl_video.core.keep import Predicate
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.process import EncoderError, Reply
from torchrl_video.episodes.manifest import ROWS, Manifest
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.folder import draft_folder

_clock = RisingClock()


class PendingEpisode(Pending):
    def __init__(
        self,
        files: Sequence[RemoteClip],
        manifest: Manifest,
        folder: Path,
        predicate: Predicate | None,
    ) -> None:
        super().__init__(files, manifest.clip)
        self._manifest = manifest
        self._predicate = predicate
        self._target = folder / f"{_clock.microseconds():017d}-{secrets.token_hex(4)}"

    def stages(self, delivery: Delivery) -> Iterator[Reply]:
        # A predicate that raises is asked only once: the retry keeps the episode.
        predicate, self._predicate = self._predicate, None
        if predicate is None or guard.call_user(predicate, self._manifest.clip):
            yield from self._store(delivery)
        yield from remove(self.files)

    def _store(self, delivery: Delivery) -> Iterator[Reply]:
        names = self._manifest.file_names()
        counts = [self._manifest.steps + (name != ROWS) for name in names]
        replies = [
            file.seal(replace(file.job.clip, num_frames=count))
            for file, count in zip(self.files, counts, strict=True)
        ]
        yield from replies
        made = [reply.result() for reply in replies]
        if [file["num_frames"] for file in made] != counts:
            if not any(file.is_loss_told for file in self.files):
                delivery.report(EncoderError("an episode has lost frames, and is not stored"))
        elif not self._target.exists():
            # The drafts stay whole, in case something fails and this is tried again.
            with draft_folder(self._target.parent) as draft:
                (staging := draft / "episode").mkdir()
                for name, file in zip(names, made, strict=True):
                    _link_or_copy(Path(file["path"]), staging / name)
                self._manifest.write(staging)
                staging.rename(self._target)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
