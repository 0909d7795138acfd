"""Follows each env's episodes, and streams their transitions to the encoder process."""

import json
import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor

from torchrl_video.encoder.client import RemoteClip, check_room
from torchrl_video.episodes.columns import Column, Image, Key, pack_rows, row_width
from torchrl_video.episodes.manifest import ROWS, Manifest, video_name
from torchrl_video.media.encoding import RAW, Encoding
from torchrl_video.recorders.archive import Archive
from torchrl_video.recorders.batch import Batch, Mask, any_of
from torchrl_video.recorders.conveyor import Conveyor
from torchrl_video.recorders.leaves import Leaves, Selection, as_key
from torchrl_video.recorders.schedule import Trigger
from torchrl_video.recorders.shared import Observer
from torchrl_video.recorders.survey import AutoReset, EnvFacts
from torchrl_video.recorders.tracker import EpisodeTracker
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.source import current_source


@dataclass(eq=False)
class _Episode:
    """An episode that is being stored. Its files and columns are set by its first step."""

    row: int
    latest: dict[Key, Tensor]  # The images before its next step.
    whole: bool = True
    steps: int = 0
    files: dict[str, RemoteClip] = field(default_factory=dict)
    columns: tuple[Column, ...] = ()
    groups: dict[Key, tuple[int, ...]] = field(default_factory=dict)
    objects: dict[Key, list[Any]] = field(default_factory=dict)


class TransitionStream(Observer):
    _batch: Batch
    _tracker: EpisodeTracker

    def __init__(
        self,
        archive: Archive,
        facts: EnvFacts,
        in_keys: tuple[NestedKey, ...] | None,
        env_indices: tuple[int, ...] | None,
        trigger: Trigger | None,
    ) -> None:
        self.reviews = True
        self._archive = archive
        self._facts = facts
        self._selection = Selection(in_keys, facts)
        self._env_indices = env_indices
        self._trigger = trigger
        self._clip = Clip(
            tag="episode",
            step=0,
            fps=facts.frame_rate or Encoding.fps,
            source=current_source(facts.worker),
        )
        self._shape: torch.Size | None = None
        self._open: dict[int, _Episode] = {}
        self._images: dict[Key, Image] = {}
        self._conveyors: dict[str, Conveyor] = {}
        self._input: Leaves | TensorDictBase | None = None
        self._refused: set[Key] = set()

    def reset(self, td: TensorDictBase | None, reset_td: TensorDictBase, paused: bool) -> None:
        if reset_td.batch_size != self._shape:
            if paused:
                return
            self._watch(reset_td)
        self._restart(self._tracker.signals.reset_rows(td), None if paused else reset_td)
        self._tracker.signals.forget()

    def native_reset(self, td: TensorDictBase, paused: bool) -> None:
        """After a late truncation, TorchRL goes on from the observation that it has."""
        if (
            td.batch_size == self._shape
            and (rows := self._tracker.signals.reset_rows(td)) is not None
        ):
            rows = rows & (self._tracker.episodes.length > 0)
            if any_of(rows):
                self._restart(rows, None if paused else td)

    def before_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._open and not paused:
            # Rows that are missing can be placed only once the step has been taken.
            self._input = self._take_input(td) if td.batch_size == self._shape else td.clone()

    def step(self, td: TensorDictBase, next_td: TensorDictBase, paused: bool) -> None:
        given, self._input = self._input, None
        if paused:
            self._close(list(self._open.values()))  # An episode with a gap is no episode.
            return
        if self._shape is None:
            self._watch(next_td)
            self._begin(self._batch.everyone, td, whole=False)
        tracker = self._tracker
        next_td, moved = tracker.enter(td, next_td)
        if self._facts.auto_reset and any_of(unreset := moved & tracker.episodes.over):
            self._restart(unreset, td)
        episodes = [self._open[row] for row in sorted(self._open) if moved[row]]
        ended = tracker.step(next_td, moved, earning=bool(episodes))
        if episodes:
            if not isinstance(given, Leaves):
                given = self._take_input(tracker.signals.spread(td if given is None else given))
            result = self._selection.take(next_td, self._batch, ("next",))
            if ended is not None and self._facts.auto_reset is AutoReset.NATIVE:
                self._blank(result, ended)
            self._write(episodes, given | result)
        if ended is not None:
            self._close(self._episodes_of(ended))
            if self._facts.auto_reset is AutoReset.NATIVE:
                self._restart(ended, next_td)

    def after_step(self, td: TensorDictBase, paused: bool) -> None:
        if self._shape is not None and not paused:
            self._close(self._episodes_of(self._tracker.review(td.get("next"))), late=True)

    def end(self, closing: bool) -> None:
        """Store the unfinished episodes. The rest of each makes an entry of its own."""
        if self._shape is None:
            return
        self._close(self._episodes_of(self._tracker.review()), late=True)
        for episode in [episode for episode in self._open.values() if episode.steps]:
            self._close([episode], discard=closing and episode.steps == 1)
            self._open[episode.row] = _Episode(episode.row, episode.latest, whole=False)

    def _watch(self, td: TensorDictBase) -> None:
        self._close(list(self._open.values()))
        batch = Batch(td.batch_size, self._env_indices)
        tensors = self._selection.take(td, batch).tensors
        found = (Image.of(key, value.dtype, value.shape[1:]) for key, value in tensors.items())
        self._images = {image.key: image for image in found if image is not None}
        if problem := self._selection.out_of_order(tensors.keys() - self._images.keys()):
            raise ValueError(problem)
        check_room(batch.size * (1 + len(self._images)))
        self._batch, self._shape = batch, batch.shape
        self._tracker = EpisodeTracker(self._facts, batch)

    def _episodes_of(self, rows: Mask | None) -> list[_Episode]:
        return [] if rows is None else [self._open[row] for row in sorted(self._open) if rows[row]]

    def _restart(self, masked: Mask | None, first: TensorDictBase | None) -> None:
        tracker = self._tracker
        self._close(self._episodes_of(tracker.review()), late=True)
        if masked is not None:
            self._close(self._episodes_of(tracker.episodes.end(masked)), late=True)
        rows = self._batch.everyone if masked is None else masked
        self._close(self._episodes_of(rows))
        tracker.restart(rows)
        if first is not None:
            self._begin(rows, first)

    def _begin(self, rows: Mask, first: TensorDictBase, whole: bool = True) -> None:
        numbers, trigger = self._tracker.episodes.number, self._trigger
        wanted = [r for r in rows.nonzero()[0].tolist() if not trigger or trigger(int(numbers[r]))]
        if not wanted:
            return
        tensors = self._selection.take(first, self._batch).tensors
        images = {key: tensors[key] for key in self._images if key in tensors}
        # A later transform may have changed the images of a step's input. Then a reset must come.
        if all(key in images and _fits(images[key], image) for key, image in self._images.items()):
            for row in wanted:
                self._open[row] = _Episode(
                    row, {k: v[row].clone() for k, v in images.items()}, whole
                )

    def _take_input(self, td: TensorDictBase) -> Leaves:
        """A step's input. Its images are those of the step before, unless it is the first."""
        firsts = [episode for episode in self._open.values() if not episode.steps]
        leaves = self._selection.take(td, self._batch, without=() if firsts else self._images)
        for key, image in self._images.items():
            if (values := leaves.tensors.pop(key, None)) is not None and _fits(values, image):
                for episode in firsts:
                    episode.latest[key] = values[episode.row]
        return leaves

    def _blank(self, result: Leaves, ended: Mask) -> None:
        """Do as TorchRL does with observations that already belong to the next episode."""
        for key in self._facts.observation_keys:
            if (value := result.tensors.get(("next", *as_key(key)))) is not None:
                value[torch.from_numpy(ended)] = math.nan if value.is_floating_point() else 0

    def _write(self, episodes: list[_Episode], leaves: Leaves) -> None:
        if any(not episode.steps for episode in episodes):
            self._selection.check(leaves)
        tensors = leaves.tensors
        images = {key: tensors.pop(("next", *key), torch.empty(0)) for key in self._images}
        for key, value in images.items():
            if not _fits(value, self._images[key]):
                raise ValueError(
                    f"{key} was a uint8 image of shape {self._images[key].shape} at the reset, and "
                    "is not after a step. Leave it out with in_keys."
                )
        for episode in episodes:
            if not episode.steps:
                self._start(episode, leaves)
        by_columns: dict[tuple[Column, ...], list[_Episode]] = {}
        for episode in episodes:
            by_columns.setdefault(episode.columns, []).append(episode)
        for columns, alike in by_columns.items():
            rows = pack_rows(columns, tensors, self._batch.size)
            self._send(ROWS, alike, rows.view(len(rows), 1, -1, 3))
        for number, (key, image) in enumerate(self._images.items()):
            self._send(video_name(number), episodes, image.to_frames(images[key]))
        for episode in episodes:
            episode.steps += 1
            episode.latest = {key: value[episode.row] for key, value in images.items()}
            for key in tensors.keys() - self._refused - {column.key for column in episode.columns}:
                self._refuse(key, "appeared in mid-episode, and is stored from the next episode on")
            for key, values in episode.objects.items():
                values.append(self._plain(key, leaves.objects.get(key), episode.row))

    def _start(self, episode: _Episode, leaves: Leaves) -> None:
        entries = sorted(leaves.tensors.items())
        episode.columns = tuple(Column(k, v.dtype, tuple(v.shape[1:])) for k, v in entries)
        episode.groups, episode.objects = leaves.groups, {key: [] for key in leaves.objects}
        files = {ROWS: (Encoding(RAW), (1, row_width(episode.columns) // 3))}
        for number, image in enumerate(self._images.values()):
            files[video_name(number)] = (Encoding(fps=self._clip.fps, lossless=True), image.size)
        episode.files = self._archive.open(files, self._clip)
        for number, (key, image) in enumerate(self._images.items()):
            name, frame = video_name(number), image.to_frames(episode.latest[key].unsqueeze(0))
            self._conveyors.setdefault(name, Conveyor()).send([episode.files[name]], frame)

    def _send(self, name: str, episodes: list[_Episode], frames: Tensor) -> None:
        if len(episodes) < len(frames):
            frames = frames[[episode.row for episode in episodes]]
        conveyor = self._conveyors.setdefault(name, Conveyor())
        conveyor.send([episode.files[name] for episode in episodes], frames)

    def _plain(self, key: Key, values: list[Any] | None, row: int) -> Any:
        """A copy of a non-tensor value, as JSON will give it back."""
        try:
            plain = None if values is None else json.loads(json.dumps(values[row]))
        except (TypeError, ValueError):
            self._refuse(key, "holds objects that JSON cannot store, and is stored as None")
            return None
        if values is not None and plain != values[row]:
            self._refuse(key, "is stored as JSON, which has no tuples and only text as keys")
        return plain

    def _refuse(self, key: Key, problem: str) -> None:
        if key not in self._refused:
            self._refused.add(key)
            warnings.warn(f"The entry {key} {problem}.", stacklevel=2)

    def _close(self, episodes: list[_Episode], late: bool = False, discard: bool = False) -> None:
        for episode in episodes:
            del self._open[episode.row]
            if not episode.steps:
                continue
            for conveyor in self._conveyors.values():
                conveyor.drain()
            if discard:
                self._archive.discard(episode.files)
            else:
                self._archive.finish(episode.files, self._manifest(episode, late))

    def _manifest(self, episode: _Episode, late: bool) -> Manifest:
        row, state, returns = episode.row, self._tracker.episodes, self._tracker.returns
        clip = replace(
            self._clip,
            num_frames=episode.steps + 1,
            env_index=self._batch.indices[row],
            episode=int(state.number[row]),
            episode_return=0.0 if returns is None else returns[row].item(),
            episode_length=int(state.length[row]),
            terminated=bool(state.terminated[row]),
            complete=episode.whole and bool(state.over[row]),
        )
        images = tuple(self._images.values())
        return Manifest(
            clip, episode.steps, episode.columns, images, episode.groups, episode.objects, late
        )


def _fits(values: Tensor, image: Image) -> bool:
    return values.dtype == torch.uint8 and values.shape[1:] == image.shape
