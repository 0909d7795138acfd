"""The sink that makes video: it carries out the plans of a schedule."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from torchrl_video.core import guard
from torchrl_video.core.camera import Cameras
from torchrl_video.core.clips import OpenClip, PendingClip
from torchrl_video.core.delivery import Delivery
from torchrl_video.core.envs import EnvInfo, EnvSelection, Mask
from torchrl_video.core.episodic import EpisodeSchedule, RoundSchedule
from torchrl_video.core.keep import ByReturn
from torchrl_video.core.numbering import Numbering
from torchrl_video.core.options import VideoOptions
from torchrl_video.core.overlay import OverlayReader, OverlayTable
from torchrl_video.core.schedule import CounterSchedule, Counts, Plan, Schedule, Span
from torchrl_video.core.sink import Cut, Progress, Sink, Tracking
from torchrl_video.core.step import Reset, Step, Truncation, Values
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.encoder.client import RemoteClip, check_room, send_frames
from torchrl_video.encoder.job import Job, Shape
from torchrl_video.frames.host import Array
from torchrl_video.media.encoding import Encoding
from torchrl_video.media.pixels import Pixels
from torchrl_video.overlays.numbers import EPISODE
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import new_draft_path
from torchrl_video.runs.source import current_source


class VideoSink(Sink[VideoOptions]):
    kind = "video"
    may_break = True

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        timing = options.timing
        if timing.is_episodic or options.overlay:
            self.tracking = Tracking.ON_HOST if timing.is_episodic else Tracking.ON_DEVICE
        self.follows_episodes = timing.is_episodic
        self.reads_inputs = bool(options.overlay)
        self.counts = Counts()
        self._schedule: Schedule = CounterSchedule(
            timing, info, EnvSelection((), None), self.counts
        )
        self._cameras = Cameras(options, info, delivery.warn)
        self._overlay: OverlayReader | None = None
        self._buffer = DeviceBuffer()
        self._clips: dict[Span, OpenClip] = {}
        self._indices: Sequence[int] = ()
        self._is_checked = False
        self._is_sequence = not (info.in_env or options.overlay or options.grid.is_used(False))
        real_time = info.frame_rate and info.frame_rate / self._schedule.skip
        self._fps = options.fps or real_time or Encoding.fps
        self._source = current_source(info.worker)

    @classmethod
    def new_delivery(cls, options: VideoOptions) -> Delivery:
        destination = options.destination
        follows_dumps = options.timing.follows_dumps and destination.home is not None
        numbering = Numbering(options.step_fn or destination.step_fn, follows_dumps)
        return Delivery(options.timing.keep, numbering, destination.flush)

    def watch(self, envs: EnvSelection) -> None:
        timing, old = self.options.timing, self._schedule
        is_grid = envs.size > 1 and not timing.per_env
        if is_grid and timing.keep is not None:
            raise ValueError(
                f"keep chooses among episodes, and a grid of {envs.size} envs shows many at once. "
                "Pass per_env=True."
            )
        if timing.is_episodic:
            self._stop_following()
            check_room((1 if is_grid else envs.size) * len(self.options.keys))
            kind = RoundSchedule if is_grid else EpisodeSchedule
            self._schedule = kind(timing, self.info, envs, self.counts)
        elif isinstance(old, CounterSchedule):
            old.envs = envs
        asks_in_steps = timing.step_trigger or (is_grid and timing.episode_trigger)
        self.prepares_steps = bool(asks_in_steps or self.info.on_demand_keys)
        self._indices, self._is_checked = envs.indices, False
        self._cameras.watch(envs.size)
        self._start_overlay(envs)

    def prepare_reset(self, reset: Reset) -> None:
        if self._schedule.prepare_reset(reset) and reset.first is not None:
            self._render(reset.first)

    def prepare_step(self, step: Step) -> None:
        if self._schedule.prepare_step(step):
            self._render(step.outputs)

    def prepare_end(self, rows: Mask | None, is_env_unchanged: bool) -> None:
        unrendered = self._cameras.unrendered
        if self._schedule.prepare_end(rows) and unrendered is not None and is_env_unchanged:
            self._render(unrendered[0])

    def reset(self, reset: Reset) -> None:
        if not (self._is_checked or reset.is_paused or reset.first is None):
            self._check(reset.first)
        if self.options.timing.is_episodic and not self._cameras.catch_up():
            self._schedule.forget_unsent(reset.mask)
        if self._overlay is not None:
            self._overlay.reset(reset)
        self._carry_out(self._schedule.reset(reset), reset.first)

    def step(self, step: Step) -> None:
        if not (self._is_checked or step.is_paused):
            self._check(step.outputs)
        if self._schedule.is_waiting:
            self._carry_out(self._schedule.before_step(step), None)
        if self._overlay is not None:
            self._overlay.step(step)
        if not self._is_sequence:
            if plans := self._schedule.step(step):
                self._carry_out(plans, step.outputs)
        elif not step.is_paused:
            self._write_sequence(step.outputs)
        if self._buffer.is_used:
            self._buffer.end_step()

    def truncate(self, truncation: Truncation) -> None:
        if self._overlay is not None:
            self._overlay.truncate(truncation.signals)
        self._carry_out(self._schedule.truncate(truncation.signals), None)

    def miss(self) -> None:
        self._schedule.miss()
        if self._overlay is not None:
            self._buffer.push(self._overlay.table.miss)

    def cut(self, why: Cut) -> None:
        counts = self.counts
        if why is Cut.ERROR:
            self._buffer.drain()
            for span in list(self._clips):
                self._finish(span, is_complete=False, is_trusted=False)
            self._forget_schedule()
            return
        if why is Cut.DISCARD:
            self._carry_out([Plan(drop=list(self._clips))], None)
        drops_trials = why is Cut.CLOSE or (why is Cut.EXIT and counts.steps <= 1)
        for plan in self._schedule.cut(drops_trials):
            self._carry_out([] if why is Cut.DISCARD else [plan], None)
        counts.frames, counts.steps_at_dump = 0, counts.steps
        self._warn_of_ranges()
        if self.envs is not None and not self.info.in_env:
            self._start_overlay(self.envs)  # The next data need not follow on from this.

    def first_clip(self) -> OpenClip | None:
        """The first open clip, with all its frames on their way to the encoder."""
        self._buffer.drain()
        return (
            self._clips[min(self._clips, key=lambda span: span.row or 0)] if self._clips else None
        )

    @property
    def has_open_steps(self) -> bool:
        """Whether a clip is open that `close` would deliver."""
        steps = self.counts.steps - self.counts.steps_at_dump
        return bool(self._clips) and (steps > 1 or not self.info.in_env)

    def progress(self) -> Progress:
        return Progress(self.counts.steps, tuple(self._schedule.episodes_begun()))

    def resume(self, progress: Progress) -> None:
        steps, episodes = progress
        if self.follows_episodes and not self._schedule.renumber(episodes):
            self._stop_following()
            self.counts.episodes, self.envs = list(episodes), None
        self.counts.steps_at_dump += steps - self.counts.steps
        self.counts.steps = steps

    def _stop_following(self) -> None:
        self._carry_out(self._schedule.cut(drops_trials=False), None)
        self._forget_schedule()

    def _forget_schedule(self) -> None:
        self.counts.episodes = self._schedule.episodes_begun()
        lone = EnvSelection((), None)
        self._schedule = CounterSchedule(self.options.timing, self.info, lone, self.counts)

    def _start_overlay(self, envs: EnvSelection) -> None:
        if keys := self.options.overlay:
            self._overlay = OverlayReader(keys, self.info, envs, self._buffer, self.delivery.warn)

    def _warn_of_ranges(self) -> None:
        for camera in self._cameras.each:
            if (warning := camera.to_rgb.levels.range_warning()) is not None:
                self.delivery.warn(warning)

    def _render(self, values: Values) -> None:
        """A renderer that fails at the start is set up wrongly. Later it must not end the run."""
        try:
            values.render()
        except Exception as error:
            if self.counts.steps <= 1 or guard.is_interrupt(error):
                raise
            self.delivery.report(error)

    def _check(self, values: Values) -> None:
        self._cameras.check(values)
        self._is_checked = True

    def _carry_out(self, plans: Iterable[Plan], values: Values | None) -> None:
        for hold, write, is_fresh, close, drop in plans:
            if hold is not None and values is not None:
                self._cameras.hold(values, hold)
                if self._overlay is not None:
                    self._buffer.push(self._overlay.table.hold, hold)
            if write:
                self._write(write, values if is_fresh else None)
            if close:
                tails = [span for span in close if span.is_unsent and span.steps]
                if tails and self._cameras.catch_up():
                    self._write(tails, None)
                for span in close:
                    guard.protect(self._finish, span, span.is_complete)
            for span in drop:
                if span in self._clips:
                    self._buffer.drain()
                    self.delivery.discard(self._clips.pop(span).files)

    def _write(self, spans: Sequence[Span], values: Values | None) -> None:
        """Give each span the frame in ``values``, or else the one that is held."""
        rows = None if spans[0].row is None else [span.row or 0 for span in spans]
        if (pictures := self._cameras.pictures(values, rows)) is not None:
            self._send(spans, pictures, rows, values is not None)

    def _write_sequence(self, values: Values) -> None:
        """Without an env or a grid, each image of a batch is a frame, which ``skip`` counts."""
        assert isinstance(self._schedule, CounterSchedule)
        span, sequences = self._schedule.span, self._cameras.sequences(values)
        kept = self._schedule.count_many(len(sequences[0]))
        if len(sequences[0][kept]) and not span.is_full:
            most = self.options.timing.max_frames
            pairs = zip(self._cameras.each, sequences, strict=True)
            self._send([span], [c.to_rgb(images[kept][:most]) for c, images in pairs], None, True)

    def _send(
        self, spans: Sequence[Span], pictures: list[Array], rows: list[int] | None, is_fresh: bool
    ) -> None:
        """Without a grid, the images of one step follow each other in the one span's clip."""
        shapes, most = self._cameras.shapes, self.options.timing.max_frames
        each = len(pictures[0]) // len(spans)
        clips: list[OpenClip] = []
        for span in spans:
            clip = self._clips.get(span)
            if clip is None or clip.shapes != shapes:
                clip = guard.protect(self._open, span, shapes)
            count = each if most is None else min(each, most - clip.num_frames)
            clips += (clip,) * count
            clip.num_frames += count
            span.is_full = clip.num_frames == most
            if clip.returns:
                clip.returns += [self._schedule.return_so_far(span) or 0.0] * count
        if len(clips) < len(pictures[0]):
            pictures = [frames[: len(clips)] for frames in pictures]
        table = None if self._overlay is None else self._overlay.table
        self._buffer.push(_encode, *pictures, given=(clips, table, rows, is_fresh))
        self.delivery.totals.frames += len(clips) * len(pictures)

    def _open(self, span: Span, shapes: list[Shape]) -> OpenClip:
        """Open files under the description that they keep if this process is killed."""
        options, destination = self.options, self.options.destination
        if span in self._clips:  # The frames have changed size.
            self._finish(span, is_complete=span.episode is None)
            span.is_whole, span.start_return = False, self._schedule.return_so_far(span) or 0.0
        clip = Clip(
            tag="",
            step=self.delivery.numbering.known_step,
            fps=self._fps,
            caption=options.caption,
            complete=False,
            source=self._source,
            env_index=None if span.row is None else self._indices[span.row],
            episode=span.episode,
        )
        encoding = replace(options.encoding, fps=self._fps)
        home = destination.home
        jobs = [
            Job(new_draft_path(destination.run), home, encoding, shape, replace(clip, tag=tag))
            for tag, shape in zip(options.tags(), shapes, strict=True)
        ]
        returns = [] if span.row is None else [span.start_return]
        opened = self._clips[span] = OpenClip(self.delivery.open(self, jobs), shapes, returns)
        return opened

    def _finish(self, span: Span, is_complete: bool, is_trusted: bool = True) -> None:
        if (clip := self._clips.get(span)) is None:
            return
        self._buffer.drain()
        fields = self._schedule.describe(span) if is_trusted else {}
        if (total := fields.get("episode_return")) is not None:
            fields["_rewards"] = clip.rewards(None if span.is_full else total)
        if self._overlay is not None and is_trusted:
            _annotate(clip.files, self._overlay.table, span)
        # With no count to compare with, the encoder's is taken as it is.
        fields |= {"num_frames": clip.num_frames * is_trusted, "complete": is_complete}
        destination, keep = self.options.destination, self.options.timing.keep
        predicate = None if isinstance(keep, ByReturn) else keep
        self.delivery.finish(
            *(
                PendingClip(f, replace(f.job.clip, **fields), destination, predicate)
                for f in clip.files
            )
        )
        del self._clips[span]
        self._warn_of_ranges()


def _encode(
    clips: list[OpenClip],
    table: OverlayTable | None,
    rows: list[int] | None,
    is_fresh: bool,
    *pictures: Pixels,
) -> None:
    numbers = None
    if table is not None:
        numbers = table.take(rows, is_fresh)
        numbers = numbers.reshape(len(clips), -1, numbers.shape[1])
    for camera, frames in enumerate(pictures):
        files = (clips[0].files[camera],) if len(clips) == 1 else [c.files[camera] for c in clips]
        send_frames(files, frames, numbers)


def _annotate(files: list[RemoteClip], table: OverlayTable, span: Span) -> None:
    """Give an overlay the numbers that follow its last frame."""
    numbers = table.latest().copy() if span.row is None else table.latest()[[span.row]]
    if span.is_full:
        numbers[:, EPISODE] = -1  # The clip may have been full long before the episode ended.
    for file in files:
        file.annotate(numbers)
