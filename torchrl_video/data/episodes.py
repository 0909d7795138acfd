"""The sink that stores episodes: it streams their transitions to the encoder process."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchrl_video.core.delivery import Delivery
from torchrl_video.core.envs import EnvInfo, EnvSelection, Mask
from torchrl_video.core.keep import ByReturn, Keep
from torchrl_video.core.options import EpisodeChoice, Trigger
from torchrl_video.core.sink import Cut, Progress, Sink, Tracking
from torchrl_video.core.step import Reset, Step, Truncation, Values
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.data.storing import PendingCopy, PendingEpisode, Versions
from torchrl_video.data.transitions import DataOptions, TransitionBuilder
from torchrl_video.encoder.client import RemoteClip, check_room, send_frames
from torchrl_video.encoder.job import Job
from torchrl_video.episodes.columns import Column, Image, pack_rows, row_width
from torchrl_video.episodes.entries import FLAGS, Entries, Key
from torchrl_video.episodes.manifest import Manifest
from torchrl_video.media.encoding import RAW, Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import new_draft_path
from torchrl_video.runs.source import current_source


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(DataOptions):
    folder: Path
    trigger: Trigger | None = None
    keep: Keep = None


@dataclass(eq=False)
class _Episode:
    """An episode that is being stored. Its first step decides its files and their layout.

    Attributes:
        is_seen: The recorder has seen the observation that it begins with.
        copied: Its steps at the last dump.
        files: That of the rows, and then one for each image.
    """

    row: int
    is_whole: bool
    is_seen: bool = True
    steps: int = 0
    copied: int = 0
    versions: Versions | None = None
    files: list[RemoteClip] = field(default_factory=list)
    columns: tuple[Column, ...] = ()
    images: tuple[Image, ...] = ()
    groups: dict[Key, tuple[int, ...]] = field(default_factory=dict)
    objects: dict[Key, list[Any]] = field(default_factory=dict)


class EpisodeSink(Sink[EpisodeOptions]):
    kind = "episodes"
    tracking = Tracking.ON_HOST
    follows_episodes = keeps_inputs = True

    def __init__(self, options: EpisodeOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self._builder = TransitionBuilder(options.in_keys, info)
        self._tracker = EpisodeTracker(0)
        self._choice = EpisodeChoice(options.trigger)
        self._buffer = DeviceBuffer()
        self._open: dict[int, _Episode] = {}
        self._indices: list[int] = []
        self._steps = 0
        self._warned: set[Key] = set()
        fps, source = info.frame_rate or Encoding.fps, current_source(info.worker)
        self._clip = Clip(tag="episode", step=0, fps=fps, source=source)

    @classmethod
    def new_delivery(cls, options: EpisodeOptions) -> Delivery:
        return Delivery(options.keep)

    def watch(self, envs: EnvSelection) -> None:
        self._close(list(self._open.values()))
        check_room(envs.size)
        begun, self._tracker = self._tracker.begun[: envs.size], EpisodeTracker(envs.size)
        self._tracker.number[: len(begun)] = begun
        self._builder.forget(envs.size)
        self._indices = list(envs.indices)

    def prepare_reset(self, reset: Reset) -> None:
        numbers = self._tracker.begun
        for row in [] if reset.is_paused else reset.mask.nonzero()[0].tolist():
            self._choice.ask(row, numbers[row])

    def reset(self, reset: Reset) -> None:
        rows, tracker = reset.mask, self._tracker
        if reset.rows is not None:
            self._close(self._episodes_in(tracker.truncate(rows)), is_truncated=True)
        self._close(self._episodes_in(rows))
        tracker.reset(rows)
        for row in [] if reset.is_paused else rows.nonzero()[0].tolist():
            if self._choice.answer(row, tracker.number.item(row)):
                self._open[row] = _Episode(row, reset.is_whole, is_seen=reset.first is not None)
        if self._open:
            self._builder.reset(reset)

    def take_inputs(self, inputs: Values) -> None:
        if self._open:
            self._builder.take_inputs(inputs)

    def step(self, step: Step) -> None:
        self._steps += not step.is_paused
        if step.is_paused:
            self._close(list(self._open.values()))  # An episode with a gap is no episode.
        if not self._open:
            self._builder.forget(step.envs.size)
        else:
            before, after = self._builder.step(step)
            self._write(self._startable(step, after), before, after)
            self._buffer.end_step()
        self._close(self._episodes_in(self._tracker.step(step.signals, not step.is_paused)))

    def truncate(self, truncation: Truncation) -> None:
        ended = self._tracker.truncate(truncation.signals.done, truncation.signals.terminated)
        self._close(self._episodes_in(ended), is_truncated=True)

    def miss(self) -> None:
        self._close(list(self._open.values()))
        self._tracker.miss()

    def progress(self) -> Progress:
        return Progress(self._steps, tuple(self._tracker.begun))

    def resume(self, progress: Progress) -> None:
        self._steps = progress.steps
        if self.envs is None:
            self._tracker = EpisodeTracker(len(progress.episodes))
        for row in self._tracker.renumber(progress.episodes):
            if self.options.trigger is not None:  # It has chosen by another number.
                self._open.pop(row, None)

    def lose_env(self) -> None:
        self.cut(Cut.CLOSE)

    def cut(self, why: Cut) -> None:
        """A dump stores a copy of each running episode. Anything else ends it."""
        if why is Cut.ERROR:
            self._tracker.miss()
            self._close([replace(episode, is_whole=False) for episode in self._open.values()])
            return
        for episode in [episode for episode in self._open.values() if episode.steps]:
            if why is Cut.DUMP:
                if episode.copied < episode.steps:
                    self._store(PendingCopy, episode)
                    episode.copied = episode.steps
                continue
            if why is Cut.DISCARD or (episode.steps == 1 and not episode.copied):
                self._discard(episode)
            else:
                self._close([episode])
            self._open[episode.row] = _Episode(episode.row, is_whole=False)

    def _episodes_in(self, rows: Mask | None) -> list[_Episode]:
        return [] if rows is None else [self._open[row] for row in sorted(self._open) if rows[row]]

    def _startable(self, step: Step, after: Entries) -> list[_Episode]:
        """The episodes that took the step, less those whose first observation is unknown."""
        episodes = self._episodes_in(step.signals.moved)
        if unseen := [episode for episode in episodes if not (episode.is_seen or episode.steps)]:
            given = set(step.inputs.all_keys()) | set(self.info.reward_keys)
            if any(key not in given and key[-1] not in FLAGS for key in after.all_keys()):
                self._close(unseen)
                return self._episodes_in(step.signals.moved)
        return episodes

    def _write(self, episodes: list[_Episode], before: Entries, after: Entries) -> None:
        transition = before | after.under("next")
        alike: dict[tuple[tuple[Column, ...], tuple[Image, ...]], list[_Episode]] = {}
        for episode in episodes:
            if not episode.steps:
                self._start(episode, transition, after)
            alike.setdefault((episode.columns, episode.images), []).append(episode)
        for (columns, images), group in alike.items():
            rows = pack_rows(columns, transition.tensors, len(self._indices))
            frames = [image.to_frames(_checked(image, after)) for image in images]
            self._send(group, [rows.view(len(rows), 1, -1, 3), *frames])
            known = {column.key for column in columns} | {image.key for image in images}
            for key in transition.tensors.keys() - known - {("next", *i.key) for i in images}:
                self._warn(key, "appeared in mid-episode, and is stored from the next episode on")
            for episode in group:
                for key, values in episode.objects.items():
                    values.append(self._plain(key, transition.objects.get(key), episode.row))
                episode.steps += 1

    def _start(self, episode: _Episode, transition: Entries, after: Entries) -> None:
        tensors = dict(transition.tensors)
        found = (
            Image.of(key, value.dtype, value.shape[1:]) for key, value in after.tensors.items()
        )
        episode.images = tuple(image for image in found if image and image.key in tensors)
        firsts = [_checked(image, transition) for image in episode.images]
        for image in episode.images:
            del tensors[image.key], tensors["next", *image.key]
        episode.columns = tuple(
            Column(key, value.dtype, tuple(value.shape[1:]))
            for key, value in sorted(tensors.items())
        )
        episode.groups, episode.objects = transition.groups, {key: [] for key in transition.objects}
        lossless = Encoding(fps=self._clip.fps, lossless=True)
        files = [(Encoding(RAW), (1, row_width(episode.columns) // 3))]
        files += [(lossless, image.size) for image in episode.images]
        # They have no home, so the encoder deletes them if this process is killed.
        jobs = [Job(new_draft_path(self.options.folder), None, *file, self._clip) for file in files]
        episode.files = self.delivery.open(self, jobs)
        for file, image, first in zip(episode.files[1:], episode.images, firsts, strict=True):
            frame = image.to_frames(first[episode.row : episode.row + 1])
            self._buffer.push(partial(send_frames, [file]), frame)

    def _send(self, episodes: list[_Episode], frames_by_file: list[Tensor]) -> None:
        for number, frames in enumerate(frames_by_file):
            if len(episodes) < len(frames):
                frames = frames[[episode.row for episode in episodes]]
            self._buffer.push(partial(send_frames, [e.files[number] for e in episodes]), frames)

    def _plain(self, key: Key, values: list[Any] | None, row: int) -> Any:
        """A copy of a non-tensor value, as JSON will give it back."""
        try:
            plain = None if values is None else json.loads(json.dumps(values[row]))
        except (TypeError, ValueError):
            self._warn(key, "holds objects that JSON cannot store, and is stored as None")
            return None
        if values is not None and plain != values[row]:
            self._warn(key, "is stored as JSON, which has no tuples and only text as keys")
        return plain

    def _warn(self, key: Key, problem: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            self.delivery.warn(UserWarning(f"The entry {key} {problem}."))

    def _close(self, episodes: list[_Episode], is_truncated: bool = False) -> None:
        for episode in episodes:
            settled = 0 if episode.versions is None else episode.versions.settled
            if episode.steps > settled or (episode.steps and self._is_over(episode)):
                self._store(PendingEpisode, episode, is_truncated)
            elif episode.steps:  # Its copy has it all.
                self._discard(episode)
            del self._open[episode.row]

    def _is_over(self, episode: _Episode) -> bool:
        return bool(self._tracker.is_over[episode.row])

    def _discard(self, episode: _Episode) -> None:
        self._buffer.drain()
        self.delivery.discard(episode.files)

    def _store(
        self,
        kind: type[PendingCopy | PendingEpisode],
        episode: _Episode,
        is_truncated: bool = False,
    ) -> None:
        self._buffer.drain()
        keep, manifest = self.options.keep, self._manifest(episode, is_truncated)
        predicate = None if isinstance(keep, ByReturn) else keep
        episode.versions = episode.versions or Versions(self.options.folder)
        self.delivery.finish(kind(episode.files, manifest, episode.versions, predicate))

    def _manifest(self, episode: _Episode, is_truncated: bool) -> Manifest:
        row, tracker, steps = episode.row, self._tracker, episode.steps
        length, total = tracker.totals(row)
        clip = replace(
            self._clip,
            num_frames=steps + 1,
            env_index=self._indices[row],
            episode=tracker.number.item(row),
            episode_return=total,
            episode_length=length,
            terminated=bool(tracker.is_terminated[row]),
            complete=episode.is_whole and self._is_over(episode),
        )
        objects = {key: values[:steps] for key, values in episode.objects.items()}
        return Manifest(
            clip, steps, episode.columns, episode.images, episode.groups, objects, is_truncated
        )


def _checked(image: Image, entries: Entries) -> Tensor:
    values = entries.tensors.get(image.key)
    if values is None or values.dtype != torch.uint8 or values.shape[1:] != image.shape:
        raise ValueError(
            f"{image.key} must be a uint8 image of shape {image.shape} at the reset and after "
            "each step of an episode, and is not. Put the recorder before the transform that "
            "reshapes it, or leave it out with in_keys."
        )
    return values
