"""The sink that stores episodes: it streams their transitions to the encoder process."""

import json
import os
import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import FLAGS, Key, parse_keys
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.options import parse_env_indices
from torchrl_video.core.sink import Cut, Progress, Sink, Tracking
from torchrl_video.core.step import Copies, Reset, Step, Truncation, Values
from torchrl_video.core.summary import SummaryOptions
from torchrl_video.core.summary_reader import SummaryReader
from torchrl_video.core.tracker import EpisodeTracker
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.core.triggers import EpisodeChoice, Trigger, parse_trigger
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.keep import Keep, Ranking, parse_keep
from torchrl_video.delivery.room import check_could_fit, find_room
from torchrl_video.encoder.client import RemoteEpisode, send_frames
from torchrl_video.encoder.job import EpisodeJob
from torchrl_video.episode_files.layout import Layout
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episode_files.names import FOLDER
from torchrl_video.episodes.columns import pack
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.layouts import lay_out, widened
from torchrl_video.sinks.storing import CopyParcel, EpisodeParcel
from torchrl_video.sinks.transitions import DataOptions, TransitionBuilder


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(DataOptions):
    folder: Path
    trigger: Trigger | None = None
    keep: Keep = None

    @classmethod
    def parse(
        cls,
        directory: str | os.PathLike[str],
        in_keys: Any = None,
        env_indices: Any = None,
        episode_trigger: Any = None,
        keep: Any = None,
        success_key: Any = None,
        info_keys: Any = None,
        reward_key: Any = None,
    ) -> "EpisodeOptions":
        summary = SummaryOptions.parse(success_key, info_keys, reward_key)
        return cls(
            summary=summary,
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            env_indices=parse_env_indices(env_indices),
            trigger=parse_trigger("episode_trigger", episode_trigger),
            keep=parse_keep(keep, summary.names),
            folder=_make_folder(make_run_folder(directory)),
        )


def _make_folder(run: Path) -> Path:
    (run / FOLDER).mkdir(exist_ok=True)
    return run / FOLDER


@dataclass(eq=False)
class _Episode:
    """An episode that is being stored.

    Attributes:
        is_seen: The recorder has seen the observation that it begins with.
        copied: Its steps at the last dump.
        manifest: As it began, with the entries that it has had so far.
        texts: The JSON that each non-tensor entry had in the last step.
    """

    row: int
    is_whole: bool
    is_seen: bool = True
    steps: int = 0
    copied: int = 0
    file: RemoteEpisode = field(init=False)
    manifest: Manifest = field(init=False)
    texts: dict[Key, str] = field(default_factory=dict)


class EpisodeSink(Sink[EpisodeOptions]):
    kind = "episodes"
    tracking = Tracking.ON_HOST
    follows_episodes = keeps_inputs = True

    def __init__(self, options: EpisodeOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self.summary = SummaryReader(options.summary, info, options.keep)
        self._builder = TransitionBuilder(options.in_keys, info, options.summary.reward_key)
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
        return Delivery(options.keep, folders=[options.folder.parent])

    def watch(self, envs: EnvSelection) -> None:
        self._close(list(self._open.values()))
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
        if reset.rows is not None and reset.truncates:
            self._close(self._episodes_in(tracker.truncate(rows)), is_truncated=True)
        self._close(self._episodes_in(rows))
        tracker.reset(rows, reset.readings)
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
        ended = self._tracker.step(step.signals, not step.is_paused, step.readings)
        self._close(self._episodes_in(ended))
        self._buffer.end_step()

    def truncate(self, truncation: Truncation) -> None:
        ended = self._tracker.truncate(truncation.signals.done, truncation.signals.terminated)
        self._close(self._episodes_in(ended), is_truncated=True)

    def miss(self) -> None:
        self._close(list(self._open.values()))
        self._tracker.miss()

    def can_wait(self, event: Reset | Step | Truncation, steps_before: int) -> bool:
        return True

    def copy(self, values: Values, is_input: bool) -> Copies:
        return Copies(values.entries(self._builder.wants), keys=values.all_keys())

    def drain(self) -> None:
        self._buffer.drain()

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
        self._cut(why)
        self._buffer.drain()

    def _cut(self, why: Cut) -> None:
        """A dump stores a copy of each running episode. Anything else ends it."""
        if why is Cut.ERROR:
            self._tracker.miss()
            for episode in self._open.values():
                episode.is_whole = False
            self._close(list(self._open.values()))
            return
        for episode in [episode for episode in self._open.values() if episode.steps]:
            if why is Cut.DUMP:
                if episode.copied < episode.steps:
                    self._store(CopyParcel, episode)
                    episode.copied = episode.steps
                continue
            if why is Cut.DISCARD or (
                episode.steps <= self.info.trial_steps and not episode.copied
            ):
                self._discard(episode)
            else:
                self._close([episode])
            self._open[episode.row] = _Episode(episode.row, is_whole=False)

    def _episodes_in(self, rows: Mask | None) -> list[_Episode]:
        found = () if rows is None else map(self._open.get, rows.nonzero()[0].tolist())
        return [episode for episode in found if episode is not None]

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
        if new := [episode for episode in episodes if not episode.steps]:
            self._start(new, transition)
        alike: dict[int, list[_Episode]] = {}
        for episode in episodes:
            if episode.row in self._open:
                alike.setdefault(id(episode.manifest.layout), []).append(episode)
        for group in alike.values():
            layout = group[0].manifest.layout
            if not transition.tensors.keys() <= layout.entries.keys():
                layout = widened(layout, transition)
            results = {
                s.column.key: after.tensors.get(s.column.key) for s in layout.series if s.is_paired
            }
            if lacking := [image.key for image in layout.images if results[image.key] is None]:
                raise ValueError(
                    f"{lacking[0]} must be there after each step of an episode, and is not. Put "
                    "the recorder before the transform that removes it, or leave it out with "
                    "in_keys."
                )
            records = self._pack(group, layout, transition.tensors | results)
            for episode in group:
                self._tell_news(episode, layout, transition)
                episode.steps += 1
            self._buffer.push(send_frames, records, given=([episode.file for episode in group],))

    def _start(self, episodes: list[_Episode], transition: Entries) -> None:
        layout, options = lay_out(transition, self._builder.settable), self.options
        videos, started = len(layout.images), []
        if videos and options.trigger is None:
            check_could_fit(len(self._indices), videos)
        for episode in episodes:
            if videos and not find_room(videos, self.drain, self.delivery.log):
                del self._open[episode.row]
                continue
            episode.manifest = Manifest(
                self._clip_so_far(episode),
                0,
                layout,
                transition.groups,
                reward_key=options.summary.reward_key,
                env=self.info.description,
            )
            job = EpisodeJob(new_draft_path(options.folder), secrets.token_hex(8), episode.manifest)
            episode.file = RemoteEpisode(job, self.delivery.log.report, takes_room=bool(videos))
            self.delivery.open(self, [episode.file])
            started.append(episode)
        if started:
            firsts = {s.column.key: transition.tensors[s.column.key] for s in layout.series}
            records = self._pack(started, layout, firsts)
            self._buffer.push(send_frames, records, given=([episode.file for episode in started],))

    def _pack(self, episodes: list[_Episode], layout: Layout, values: dict[Key, Any]) -> Any:
        given = {key: value for key, value in values.items() if value is not None}
        return pack(layout.places, layout.record_width, given, [e.row for e in episodes])

    def _tell_news(self, episode: _Episode, layout: Layout, transition: Entries) -> None:
        """Send what the record of this step cannot say."""
        known = episode.manifest
        if layout is not known.layout or not transition.groups.keys() <= known.groups.keys():
            episode.manifest = replace(
                known, layout=layout, groups=transition.groups | known.groups
            )
            self._buffer.push(episode.file.update, given=(episode.manifest,))
        for key in transition.objects.keys() | episode.texts.keys():
            values = transition.objects.get(key)
            value = None if values is None else values[episode.row]
            if (text := self._to_json(key, value)) != episode.texts.get(key):
                episode.texts[key], plain = text, json.loads(text)
                if plain is not None and plain != value:
                    self._warn(key, "is stored as JSON, which has no tuples and only text as keys")
                line = json.dumps({"step": episode.steps, "key": key, "value": plain})
                self._buffer.push(episode.file.note, given=(line.encode(),))

    def _to_json(self, key: Key, value: Any) -> str:
        try:
            return json.dumps(value)
        except (TypeError, ValueError):
            self._warn(key, "holds objects that JSON cannot store, and is stored as None")
            return "null"

    def _warn(self, key: Key, problem: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            self.delivery.log.warn(UserWarning(f"The entry {key} {problem}."))

    def _close(self, episodes: list[_Episode], is_truncated: bool = False) -> None:
        for episode in episodes:
            settled = episode.file.settled if episode.steps else 0
            if episode.steps > settled or (episode.steps and self._is_over(episode)):
                self._store(EpisodeParcel, episode, is_truncated)
            elif episode.steps:  # Its copy has it all.
                self._discard(episode)
            del self._open[episode.row]

    def _is_over(self, episode: _Episode) -> bool:
        return bool(self._tracker.is_over[episode.row])

    def _discard(self, episode: _Episode) -> None:
        self._buffer.after(partial(self.delivery.discard, [episode.file]))

    def _store(
        self,
        kind: type[CopyParcel | EpisodeParcel],
        episode: _Episode,
        is_truncated: bool = False,
    ) -> None:
        keep, clip = self.options.keep, self._clip_so_far(episode)
        manifest = replace(episode.manifest, clip=clip, steps=episode.steps, truncated=is_truncated)
        pending = kind(
            self.delivery.log, episode.file, manifest, None if isinstance(keep, Ranking) else keep
        )
        self._buffer.after(partial(self.delivery.finish, pending))

    def _clip_so_far(self, episode: _Episode) -> Clip:
        return replace(
            self._clip,
            num_frames=episode.steps + 1,
            env_index=self._indices[episode.row],
            episode=self._tracker.number.item(episode.row),
            complete=episode.is_whole and self._is_over(episode),
            **self._tracker.describe(episode.row),
        )
