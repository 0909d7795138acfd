"""The sink that stores episodes: it streams their transitions to the encoder process."""

import enum
import json
import secrets
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from torchrl_video._records import changed
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import FLAGS, Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.column_reader import ColumnReader
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Follower, Progress, Sink
from torchrl_video.core.step import Step
from torchrl_video.core.triggers import EpisodeChoice
from torchrl_video.core.values import Copies, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.encoder.client import Feed, RemoteEpisode, has_room_for_episode
from torchrl_video.encoder.job import EpisodeJob
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.runs.job import current_job
from torchrl_video.runs.labels import add_labels
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.episode_options import TAG, EpisodeOptions
from torchrl_video.sinks.layouts import OtherDtypeError, Packer, lay_out
from torchrl_video.sinks.objects import ObjectLines
from torchrl_video.sinks.outlet import Outlet
from torchrl_video.sinks.storing import CopyParcel, EpisodeParcel
from torchrl_video.sinks.success_flags import SuccessFlags
from torchrl_video.sinks.transitions import TransitionBuilder

_RETRY_SECONDS = 1.0  # Between new parts after losses, since a full disk fails each at once.


class _Start(enum.IntEnum):
    """Where the observation before an episode's first stored step is to come from."""

    STEP = enum.auto()
    RESET = enum.auto()
    INPUT = enum.auto()
    NOWHERE = enum.auto()  # The policy's input may be older than the env's state.


@dataclass(eq=False)
class _Episode:
    """An episode, or a part of one, that is being stored. It gets its file at its first step.

    Attributes:
        copied: Its steps at the last dump.
        manifest: As it began, with the entries that it has had so far.
        texts: The JSON that each non-tensor entry had in the last step.
    """

    row: int
    is_whole: bool
    start: _Start
    copied: int = 0
    file: RemoteEpisode = field(init=False)
    manifest: Manifest = field(init=False)
    packer: Packer = field(init=False)
    texts: dict[Key, str] = field(default_factory=dict)


class _Batch:
    """Episodes that are laid out alike, and whose steps travel in one record of the ring."""

    def __init__(self, episodes: list[_Episode], size: int) -> None:
        self.episodes, self.packer = episodes, episodes[0].packer
        self.feed = Feed([episode.file for episode in episodes])
        self.rows = np.array([episode.row for episode in episodes])
        self.mask = np.zeros(size, bool)
        self.mask[self.rows] = True


class EpisodeSink(Sink[EpisodeOptions], Follower):
    kind = "episodes"

    def __init__(self, options: EpisodeOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        self.columns = ColumnReader(options.summary, info, options.keep, takes_reports=False)
        self._builder = TransitionBuilder(options.in_keys, info, options.summary.needed_keys)
        self._success = SuccessFlags()
        self._choice = EpisodeChoice(options.trigger)
        self._outlet = Outlet(delivery)
        self.transfer = self._outlet.transfer
        self._open: dict[int, _Episode] = {}
        self._steps = np.zeros(0, np.int64)  # Those of each open episode that have been sent.
        self._batches: list[_Batch] | None = None  # For a move of all envs.
        self._indices: list[int] = []
        self._reset_options: dict[int, Any] = {}
        self._discarded: dict[int, str] = {}  # The last such episode of each env.
        self._has_texts = False
        self._objects = ObjectLines(delivery.log)
        self._losses: deque[Exception] = deque(maxlen=1)  # Any thread adds to it.
        self._retry_at = 0.0
        self._is_paused = False
        self._rate = options.fps or info.frame_rate
        fps, source = self._rate or Encoding.fps, current_source(info.worker)
        self._clip = Clip(tag=TAG, step=0, fps=fps, source=source, job=current_job())
        self.open_ledger([options.folder.parent], TAG, fps)

    @classmethod
    def new_delivery(cls, options: EpisodeOptions) -> Delivery:
        return Delivery(
            options.keep,
            Numbering(options.step_fn, first_number=None),
            folders=[options.folder.parent],
        )

    def watch(self, envs: EnvSelection) -> Follower:
        self._close(list(self._open.values()))
        self._builder.forget(envs.size)
        self._reset_options = {}
        self._indices, self._steps = list(envs.indices), np.zeros(envs.size, np.int64)
        return self

    def prepare(self, step: Step) -> None:
        """A move is stored before the tracker counts it, as a new file tells what came before."""
        if step.moved is None:
            if step.gap is not None and step.first is None:
                self._split(list(self._open.values()), _Start.NOWHERE)
            elif step.inputs is not None and self._open:
                self._builder.take_inputs(step.inputs)
            return
        if self.quota is not None:
            self._close(self._episodes_in(step.moved & ~self.quota.is_within))
        if step.frames is None and not self._is_paused:
            self._split(list(self._open.values()), _Start.INPUT)
        self._is_paused = step.frames is None
        if self._is_paused or not self._open:
            self._builder.forget(len(step.moved))
            return
        if self._losses and (now := time.monotonic()) >= self._retry_at:
            self._losses.clear()
            started = self._episodes_in(self._steps > 0)
            if broken := [episode for episode in started if episode.file.is_broken]:
                self._split(broken, _Start.STEP)
                self._retry_at = now + _RETRY_SECONDS
        self._write(step, *self._builder.step(step))

    def add(self, step: Step, ended: Mask | None) -> None:
        if ended is not None:
            self._close(self._episodes_in(ended), is_truncated=step.moved is None)
        if step.first is not None:
            self._close(self._episodes_in(step.first))

    def begin(self, step: Step) -> None:
        if step.reset_options or self._reset_options:
            for row in step.first.nonzero()[0].tolist():
                self._reset_options[row] = step.reset_options[row] if step.reset_options else None
        rows = self._choice.wanted(step.first, self.tracker).nonzero()[0].tolist()
        start = _Start.NOWHERE
        if step.frames is not None and (rows or self._open):
            start = _Start.RESET if self._builder.begin(step) else _Start.INPUT
            self._is_paused = False
        for row in rows:
            self._begin(_Episode(row, step.gap is None or not step.gap[row], start))

    def cut(self, why: Cut) -> None:
        """A dump stores a copy of each running episode. Anything else ends it."""
        if why is Cut.ERROR:
            self.transfer.drain()
            self.tracker.is_exact &= self.tracker.is_over
            for episode in self._open.values():
                episode.is_whole = False
            self._close(list(self._open.values()))
        for episode in [
            e for e in self._open.values() if self._steps[e.row] and why is not Cut.DUMP_ENDED
        ]:
            steps = self._steps.item(episode.row)
            if why is Cut.DUMP:
                if episode.copied < steps:
                    self._store(CopyParcel, episode)
                    episode.copied = steps
                continue
            is_trial = self.tracker.steps <= self.info.trial_steps and not episode.copied
            if is_trial:
                self._outlet.discard([episode.file])
            else:
                self._close([episode])
            self._begin(_Episode(episode.row, False, _Start.STEP))
        self.transfer.drain()

    def discard(self, rows: Mask) -> None:
        """Store no more of these envs' running episodes, and delete their drafts and copies.

        A label takes care of their rows in the ledger, and of any part that is stored already.
        """
        running = (rows & self.tracker.is_running).nonzero()[0].tolist()
        ids = {row: self.tracker.describe(row)["id"] for row in running}
        if not (ids := {row: own for row, own in ids.items() if self._discarded.get(row) != own}):
            return
        add_labels(self.options.folder.parent, ids.values(), {"discard": True})
        self._discarded, self._batches = self._discarded | ids, None
        for row in ids:
            if (episode := self._open.pop(row, None)) and self._steps[row]:
                episode.file.drops_copies = True
                self._outlet.discard([episode.file])
            if self.quota is not None:
                self.quota.excuse(row)
        self.transfer.drain()

    def progress(self) -> Progress:
        return Progress(self.tracker.steps, tuple(self.tracker.numbers_so_far()))

    def resume(self, progress: Progress) -> None:
        super().resume(progress)
        changed = self.tracker.renumber(progress.episodes)
        if self.quota is not None:
            self.quota.follow(changed)
        if self.options.trigger is not None:  # It has chosen by other numbers.
            self._close(self._episodes_in(changed))

    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        return self._builder.copy(step, values, is_input)

    def _episodes_in(self, rows: Mask) -> list[_Episode]:
        return [*filter(None, map(self._open.get, rows.nonzero()[0].tolist()))]

    def _begin(self, episode: _Episode) -> None:
        self._steps[episode.row], self._batches = 0, None
        self._open[episode.row] = episode

    def _split(self, episodes: list[_Episode], start: _Start) -> None:
        """What they have is stored, and what follows becomes a part of its own."""
        for episode in episodes:
            earlier = _Start.STEP if self._steps[episode.row] else episode.start
            self._close([episode])
            self._begin(_Episode(episode.row, False, max(start, earlier)))

    def _write(self, step: Step, before: Entries, after: Entries) -> None:
        if step.columns:
            self._success.add(step, after)
        is_everyone = 0 not in step.moved.tobytes()
        batches = self._batches if is_everyone else None
        if batches is None or False in [batch.packer.fits(before, after) for batch in batches]:
            batches = self._arrange(step, before, after)
            has_all = is_everyone and sum(len(b.episodes) for b in batches) == len(self._open)
            self._batches = batches if has_all else None
        if step.done is not None and 0 in step.has_frame.tobytes():
            for episode in (e for batch in batches for e in batch.episodes):
                if step.done[episode.row] and not step.has_frame[episode.row]:
                    # Ahead of the step, so that no kill leaves its filler unmarked.
                    line = {"unobserved": self._steps.item(episode.row)}
                    self._outlet.tell(episode.file, json.dumps(line).encode())
        self._has_texts |= bool(before.objects or after.objects)
        for batch in batches:
            try:
                columns = batch.packer.pack(before, after, batch.rows)
            except OtherDtypeError:
                batch.packer = self._adapt(batch.episodes, before, after)
                columns = batch.packer.pack(before, after, batch.rows)
            for episode in batch.episodes if self._has_texts else ():
                objects, row = before.objects | after.under("next").objects, episode.row
                for text in self._objects.changes(
                    episode.texts, objects, row, self._steps.item(row)
                ):
                    self._outlet.tell(episode.file, text)
            self._outlet.send(batch.feed, *columns)
            self._steps += batch.mask
            self.delivery.log.totals.frames += len(batch.episodes)

    def _arrange(self, step: Step, before: Entries, after: Entries) -> list[_Batch]:
        """Start the episodes that are new, and make room for the entries that are."""
        left_out = []
        if new := self._episodes_in(step.moved & (self._steps == 0)):
            known = {s: self._is_known(s, step, after) for s in {e.start for e in new}}
            self._start([episode for episode in new if known[episode.start]], before, after)
            left_out = [episode for episode in new if not known[episode.start]]
        moved = step.moved.copy()
        for episode in left_out:  # It begins with what this step shows.
            episode.start, episode.is_whole, moved[episode.row] = _Start.STEP, False, False
        alike: dict[Packer, list[_Episode]] = {}
        for episode in self._episodes_in(moved):
            alike.setdefault(episode.packer, []).append(episode)
        for packer, episodes in alike.items():
            if not packer.fits(before, after):
                self._adapt(episodes, before, after)
        return [_Batch(episodes, len(step.moved)) for episodes in alike.values()]

    def _adapt(self, episodes: list[_Episode], before: Entries, after: Entries) -> Packer:
        packer = episodes[0].packer.adapted(before | after.under("next"))
        for episode in episodes:
            episode.packer = packer
            episode.manifest = changed(
                episode.manifest,
                layout=packer.layout,
                groups=packer.groups,
                success_key=self._success.key_in(packer.layout),
            )
            self._outlet.tell(episode.file, episode.manifest)
        return packer

    def _is_known(self, start: _Start, step: Step, after: Entries) -> bool:
        """Whether the observation before this step is, for the episodes that start so."""
        if start is _Start.INPUT:
            assert step.inputs is not None
            given = {*step.inputs.all_keys(), *self.info.reward_keys}
            return all(k in given or k[-1] in FLAGS or k[0] == "info" for k in after.all_keys())
        if start is _Start.RESET and (key := self._builder.image_that_resets_lack(after)):
            self._objects.warn(
                key,
                "is missing after a reset, so episodes are stored without their first step. Have "
                "the reset give it too, or leave it out with in_keys",
            )
            return False
        return start is not _Start.NOWHERE

    def _start(self, episodes: list[_Episode], before: Entries, after: Entries) -> None:
        options, on_loss = self.options, partial(_report_loss, self.delivery.log, self._losses)
        packer = lay_out(before, after, self._builder.settable)
        videos, in_bursts = len(packer.layout.images), False
        for episode in episodes:
            in_bursts = bool(videos) and (in_bursts or not has_room_for_episode(videos))
            episode.packer = packer
            episode.manifest = Manifest(
                self._clip_so_far(episode),
                0,
                packer.layout,
                packer.groups,
                has_rate=self._rate is not None,
                reward_key=options.summary.reward_key,
                success_key=self._success.key_in(packer.layout),
                reset_options=self._reset_options.get(episode.row) if episode.is_whole else None,
                env=self.info.description,
            )
            folder, identity = new_draft_path(options.folder), secrets.token_hex(8)
            job = EpisodeJob(folder, identity, episode.manifest, in_bursts=in_bursts)
            episode.file = RemoteEpisode(job, on_loss, takes_room=False)
            self.delivery.open(self, [episode.file])
        if episodes:
            batch = _Batch(episodes, len(self._steps))
            self._outlet.send(batch.feed, *packer.pack_first(before, after, batch.rows))

    def _close(self, episodes: list[_Episode], is_truncated: bool = False) -> None:
        for episode in episodes:
            if steps := self._steps.item(episode.row):
                if steps > episode.file.settled or self.tracker.is_over[episode.row]:
                    self._store(EpisodeParcel, episode, is_truncated)
                else:  # Its copy has it all.
                    self._outlet.discard([episode.file])
            del self._open[episode.row]
            self._batches = None

    def _store(
        self, kind: type[CopyParcel | EpisodeParcel], episode: _Episode, is_truncated: bool = False
    ) -> None:
        keep, clip, steps = (
            self.options.keep,
            self._clip_so_far(episode),
            self._steps.item(episode.row),
        )
        manifest = changed(episode.manifest, clip=clip, steps=steps, truncated=is_truncated)
        self._outlet.finish([kind(self.delivery.log, episode.file, manifest, keep)])

    def _clip_so_far(self, episode: _Episode) -> Clip:
        row, tracker, numbering = episode.row, self.tracker, self.delivery.numbering
        step = numbering.peek() if numbering.step_then is None else numbering.step_then
        return changed(
            self._clip,
            step=tracker.env_steps if step is None else step,
            num_frames=self._steps.item(row) + 1,
            env_index=self._indices[row],
            episode=tracker.number.item(row),
            complete=episode.is_whole and tracker.is_over.item(row),
            # A later part cannot be replayed from the reset.
            **tracker.describe(row) | ({} if episode.is_whole else {"seed": None}),
        )


def _report_loss(log: Log, losses: deque[Exception], error: Exception) -> None:
    losses.append(error)
    log.report(error)
