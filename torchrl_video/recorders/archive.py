"""Puts the files of ended episodes together, so that each appears whole or not at all."""

import secrets
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchrl_video.encoder.client import RemoteClip, check_room
from torchrl_video.encoder.job import Job
from torchrl_video.episodes.manifest import Manifest
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import RAW, Encoding, Size
from torchrl_video.recorders.dispatch import Dispatch, Parcel
from torchrl_video.recorders.keep import ByReturn, Contest, Keep
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.clock import RisingClock
from torchrl_video.runs.folder import new_draft_path


@dataclass
class _Entry:
    """An ended episode: its files in the encoder process, by name, and those that have arrived."""

    name: str
    manifest: Manifest
    files: dict[str, RemoteClip]
    staging: Path
    arrived: set[str] = field(default_factory=set)


class Archive:
    def __init__(self, folder: Path, keep: Keep) -> None:
        self.dispatch = Dispatch(Destination(RAW, send=self._receive, any_thread=True))
        self._folder = folder
        self._keep = keep
        self._contest = Contest[_Entry]()
        self._underway: dict[str, _Entry] = {}
        self._clock = RisingClock()

    def open(self, files: dict[str, tuple[Encoding, Size]], clip: Clip) -> dict[str, RemoteClip]:
        """Start an episode's files. If this process is killed, the encoder deletes them."""
        check_room(len(files))
        return {
            name: RemoteClip(
                Job(new_draft_path(self._folder), None, encoding, size, clip), self.dispatch.report
            )
            for name, (encoding, size) in files.items()
        }

    def finish(self, files: dict[str, RemoteClip], manifest: Manifest) -> None:
        name = f"{self._clock.microseconds():017d}-{secrets.token_hex(4)}"
        entry = _Entry(name, manifest, files, new_draft_path(self._folder))
        if isinstance(self._keep, ByReturn):
            loser = self._contest.enter(self._keep, manifest.clip, entry)
            if loser is not None:
                self.discard(loser.files)
            if loser is not entry:
                for remote in files.values():
                    remote.seal(remote.job.clip)  # Frees its encoder.
        elif self._passes(manifest.clip):
            self._submit(entry)
        else:
            self.discard(files)

    def discard(self, files: dict[str, RemoteClip]) -> None:
        for remote in files.values():
            self.dispatch.discard(remote)

    def deliver(self, end_contest: bool, wait: bool) -> None:
        self.dispatch.retry()
        for entry in self._contest.winners() if end_contest else ():
            self._submit(entry)
        if wait:
            self.dispatch.wait()
            # With nothing left to retry, what has not become whole never will.
            while self.dispatch.idle and self._underway:
                shutil.rmtree(self._underway.popitem()[1].staging, ignore_errors=True)
        self.dispatch.raise_error()

    def _passes(self, clip: Clip) -> bool:
        try:
            return not callable(self._keep) or bool(self._keep(clip))
        except Exception as error:
            self.dispatch.report(error)
            return True

    def _submit(self, entry: _Entry) -> None:
        self._underway[entry.name] = entry
        for name, remote in entry.files.items():
            count = entry.manifest.steps + (remote.job.encoding.format != RAW)
            clip = replace(remote.job.clip, tag=f"{entry.name}/{name}", num_frames=count)
            self.dispatch.submit(Parcel(remote, clip))

    def _receive(self, clip: Clip) -> None:
        """On the courier's thread. A file that has lost frames keeps its episode from appearing."""
        assert clip.path is not None
        entry_name, name = clip.tag.split("/")
        entry = self._underway[entry_name]
        if not clip.complete:
            return
        entry.staging.mkdir(parents=True, exist_ok=True)
        if name not in entry.arrived:
            # The draft stays whole, in case a later step fails and this one is tried again.
            (entry.staging / name).unlink(missing_ok=True)
            _link_or_copy(clip.path, entry.staging / name)
            entry.arrived.add(name)
        if entry.arrived == entry.files.keys():
            entry.manifest.write(entry.staging)
            entry.staging.rename(self._folder / entry.name)
            del self._underway[entry_name]


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
