"""The sink that makes video: it carries out the plans of a schedule."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from torchrl_video.arrays import host
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Progress, Sink, Tracking
from torchrl_video.core.step import Copies, Reset, Step, Truncation, Values
from torchrl_video.core.summary_reader import SummaryReader
from torchrl_video.core.transfer import DeviceBuffer
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.room import check_could_fit, find_room
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Job, Shape
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.video.cameras import Cameras
from torchrl_video.sinks.video.clips import OpenClip
from torchrl_video.sinks.video.cued import Cue, CuedSchedule
from torchrl_video.sinks.video.episodic import EpisodeSchedule, RoundSchedule
from torchrl_video.sinks.video.lone_episode import LoneEpisode
from torchrl_video.sinks.video.numbers import NumbersReader
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.schedule import CounterSchedule, Counts, Plan, Schedule, Span
from torchrl_video.sinks.video.video_output import VideoOutput
from torchrl_video.system import busy


class VideoSink(Sink[VideoOptions]):
    kind = "video"
    may_break = True

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        timing = options.timing
        has_numbers = bool(options.overlay or options.curves)
        watched = info.count if options.env_indices is None else len(options.env_indices)
        self._may_be_lone = info.in_env and watched == 1 and not info.hides_episodes
        if timing.is_episodic or has_numbers or self._may_be_lone:
            self.tracking = Tracking.ON_HOST if timing.is_episodic else Tracking.ON_DEVICE
        if info.in_env and self.tracking is not Tracking.NONE:
            self.summary = SummaryReader(options.summary, info, timing.keep)
        self.follows_episodes = timing.is_episodic
        self.reads_inputs = has_numbers
        self.counts = Counts()
        self._schedule: Schedule = CounterSchedule(
            timing, info, EnvSelection((), None), self.counts
        )
        self._cameras = Cameras(options, info, delivery.log.warn)
        self._buffer = DeviceBuffer()
        self._output = VideoOutput(options, self._buffer, delivery)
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
        homes = [each.home for each in (destination, *destination.copies) if each.home]
        return Delivery(options.timing.keep, numbering, destination.flush, folders=homes)

    def watch(self, envs: EnvSelection) -> None:
        timing, old = self.options.timing, self._schedule
        is_grid = envs.size > 1 and not timing.per_env
        if is_grid:
            self._refuse_grid(envs.size)
        if timing.is_episodic:
            self._stop_following()
            if not is_grid and timing.episode_trigger is timing.step_trigger is None:
                check_could_fit(envs.size, len(self.options.videos))
            kind = RoundSchedule if is_grid else EpisodeSchedule
            self._schedule = (CuedSchedule if timing.is_cued else kind)(
                timing, self.info, envs, self.counts
            )
        elif isinstance(old, CounterSchedule):
            old.envs = envs
        asks_in_steps = timing.step_trigger or (is_grid and timing.episode_trigger)
        self.prepares_steps = bool(asks_in_steps or self.info.on_demand_keys)
        self._indices, self._is_checked = envs.indices, False
        self._cameras.watch(envs.size)
        self._start_output(envs)

    def prepare_reset(self, reset: Reset) -> None:
        if (rows := self._schedule.prepare_reset(reset)) is not None and reset.first is not None:
            self._render(reset.first, rows)

    def prepare_step(self, step: Step) -> None:
        if (rows := self._schedule.prepare_step(step)) is not None:
            self._render(step.outputs, rows)

    def prepare_end(self, rows: Mask | None, is_env_unchanged: bool) -> None:
        unrendered, needed = self._cameras.unrendered, self._schedule.prepare_end(rows)
        if needed is not None and unrendered is not None and is_env_unchanged:
            self._render(unrendered[0], needed)

    def reset(self, reset: Reset) -> None:
        if not (self._is_checked or reset.is_paused or reset.first is None):
            self._check(reset.first)
        if self.options.timing.is_episodic and (missing := self._cameras.catch_up()) is not None:
            self._schedule.forget_unsent(reset.mask, missing)
        for follower in self._output.followers:
            follower.reset(reset)
        if (numbers := self._output.numbers) is not None:
            self._lay_out(numbers)
        self._carry_out(self._schedule.reset(reset), reset.first)

    def step(self, step: Step) -> None:
        if not (self._is_checked or step.is_paused):
            self._check(step.outputs)
        if (numbers := self._output.numbers) is not None:
            numbers.look_at(step)
            self._lay_out(numbers)
        if self._schedule.is_waiting:
            self._carry_out(self._schedule.before_step(step), None)
        for follower in self._output.followers:
            follower.step(step)
        if not self._is_sequence:
            if plans := self._schedule.step(step):
                self._carry_out(plans, step.outputs)
        elif not step.is_paused:
            self._write_sequence(step.outputs)
        if self._buffer.is_used:
            self._buffer.end_step()

    def truncate(self, truncation: Truncation) -> None:
        for follower in self._output.followers:
            follower.truncate(truncation.signals)
        self._carry_out(self._schedule.truncate(truncation.signals), None)

    def miss(self) -> None:
        self._schedule.miss()
        for follower in self._output.followers:
            follower.miss()

    def cut(self, why: Cut) -> None:
        counts = self.counts
        if why is Cut.ERROR:
            self._buffer.drain()
            for span in list(self._clips):
                self._finish(span, is_complete=False, is_trusted=False)
            self._buffer.drain()
            self._forget_schedule()
            return
        if why is Cut.DISCARD:
            self._carry_out([Plan(drop=list(self._clips))], None)
        drops_trials = why is Cut.CLOSE or (
            why is Cut.EXIT and counts.steps <= self.info.trial_steps
        )
        for plan in self._schedule.cut(drops_trials):
            self._carry_out([] if why is Cut.DISCARD else [plan], None)
        self._buffer.drain()
        if self._output.lone is not None:
            self._output.lone.begin_clip()
        counts.frames, counts.steps_at_dump = 0, counts.steps
        self._warn_of_ranges()
        if self.envs is not None and not self.info.in_env:
            self._start_output(self.envs)  # The next data need not follow on from this.

    def can_wait(self, event: Reset | Step | Truncation, steps_before: int) -> bool:
        if self.options.timing.is_cued:
            return False
        if not self.info.on_demand_keys:
            return True
        if isinstance(event, Truncation) and not self.lacks_last_frames:
            return True
        return self._schedule.stays_idle(event, steps_before)

    def copy(self, values: Values, is_input: bool) -> Copies:
        numbers = self._output.numbers
        shown = {} if numbers is None else {key: values.reading(key) for key in numbers.keys}
        readings = {key: reading.copy() for key, reading in shown.items() if reading is not None}
        keys = () if is_input else self.options.keys
        images = {key: values.images(key) for key in keys if key not in self.info.on_demand_keys}
        copies = {k: v and replace(v, rows=host.copy(v.rows)) for k, v in images.items()}
        all_keys = values.all_keys() if len(readings) < len(shown) else []
        return Copies(Entries(), copies, all_keys, readings)

    def drain(self) -> None:
        self._buffer.drain()

    @property
    def lacks_last_frames(self) -> bool:
        return self._cameras.unrendered is not None and self._schedule.prepare_end(None) is not None

    def cue(self, cue: Cue) -> None:
        assert isinstance(self._schedule, CuedSchedule)
        self._carry_out(self._schedule.cue(cue), None)

    def is_filming(self, row: int) -> bool:
        return self._schedule.is_filming(row)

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

    def _refuse_grid(self, size: int) -> None:
        options = self.options
        asked = {
            "keep chooses among episodes": options.timing.keep is not None,
            "success_key and info_keys describe one episode": options.summary.is_asked,
            "curves are those of one env": options.curves,
        }
        for reason in filter(asked.get, asked):
            raise ValueError(
                f"{reason}, and a grid of {size} envs shows many at once. Pass per_env=True."
            )
        if self.summary is not None:
            self.summary.leave_out_success()

    def _start_output(self, envs: EnvSelection) -> None:
        options, buffer, numbers, lone = self.options, self._buffer, None, None
        if options.overlay or options.curves:
            numbers = NumbersReader(options, self.info, envs, buffer, self.delivery.log.warn)
            self._cameras.show(numbers.fields())
        if self._may_be_lone and envs.size == 1 and not options.timing.is_episodic:
            lone = LoneEpisode(buffer, envs.indices[0])
            lone.is_spoilt = bool(self._clips)
        self._output = VideoOutput(options, buffer, self.delivery, numbers, lone)

    def _lay_out(self, numbers: NumbersReader) -> None:
        """A clip keeps the layout that it began with."""
        if numbers.has_news and not self._clips:
            self._cameras.show(numbers.fields())

    def _warn_of_ranges(self) -> None:
        for camera in self._cameras.each:
            if (warning := camera.to_rgb.levels.range_warning()) is not None:
                self.delivery.log.warn(warning)

    def _render(self, values: Values, rows: Mask) -> None:
        """A renderer that fails at the start is set up wrongly. Later it must not end the run."""
        try:
            values.render(rows)
        except Exception as error:
            if self.counts.steps <= 1 or busy.is_interrupt(error):
                raise
            self.delivery.log.report(error)

    def _check(self, values: Values) -> None:
        self._cameras.check(values)
        self._is_checked = True

    def _carry_out(self, plans: Iterable[Plan], values: Values | None) -> None:
        for hold, write, is_fresh, close, drop in plans:
            if hold is not None and values is not None:
                self._cameras.hold(values, hold)
                if self._output.numbers is not None:
                    self._buffer.push(self._output.numbers.table.hold, hold)
            if write:
                self._write(write, values if is_fresh else None)
            if close:
                tails = [span for span in close if span.is_unsent and span.steps]
                if tails and (missing := self._cameras.catch_up()) is not None:
                    tails = [
                        span for span in tails if span.row is not None and not missing[span.row]
                    ]
                if tails:
                    self._write(tails, None)
                for span in close:
                    self._finish(span, span.is_complete)
            for span in drop:
                if span in self._clips:
                    self._buffer.after(partial(self.delivery.discard, self._clips.pop(span).files))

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
            pictures = self._cameras.pictures_of([images[kept][:most] for images in sequences])
            self._send([span], pictures, None, True)

    def _send(
        self, spans: Sequence[Span], pictures: list[Array], rows: list[int] | None, is_fresh: bool
    ) -> None:
        """Without a grid, the images of one step follow each other in the one span's clip."""
        shapes, most = self._cameras.shapes, self.options.timing.max_frames
        each = len(pictures[0]) // len(spans)
        found = list(map(self._clips.get, spans))
        for place, clip in enumerate(found):
            if (clip is None or clip.shapes != shapes) and not spans[place].is_full:
                found[place] = self._open(spans[place], shapes)
        if None in found:  # Some have found no room.
            if not (places := [place for place, clip in enumerate(found) if clip is not None]):
                return
            pictures = [host.take(frames, places) for frames in pictures]
            rows = rows and [rows[place] for place in places]
        clips: list[OpenClip] = []
        returns = self._schedule.returns_so_far() if rows else []
        for span, clip in zip(spans, found, strict=True):
            if clip is not None:
                count = each if most is None else min(each, most - clip.num_frames)
                clips += (clip,) * count
                clip.num_frames += count
                span.is_full = clip.num_frames == most
                if span.row is not None:
                    clip.returns += (returns[span.row],) * count
        if len(clips) < len(pictures[0]):
            pictures = [frames[: len(clips)] for frames in pictures]
        self._output.send(clips, pictures, rows, is_fresh)
        (delivery := self.delivery).log.totals.frames += len(clips) * len(pictures)
        if delivery.log.totals.frames >= delivery.next_look:
            delivery.look_at_step()

    def _open(self, span: Span, shapes: list[Shape]) -> OpenClip | None:
        """Open files under the description that they keep if this process is killed."""
        options, destination = self.options, self.options.destination
        if span in self._clips:  # The frames have changed size.
            self._finish(span, is_complete=span.episode is None)
            span.is_whole = False
            if span.row is not None:
                span.start_return = self._schedule.returns_so_far()[span.row]
        if not find_room(len(shapes), self.drain, self.delivery.log):
            span.is_full = True  # So it asks for no more frames.
            return None
        clip = Clip(
            tag="",
            step=self.delivery.numbering.known_step,
            fps=self._fps,
            complete=False,
            source=self._source,
            env_index=None if span.row is None else self._indices[span.row],
            episode=span.episode,
        )._captioned(None if callable(options.caption) else options.caption)
        encoding = replace(options.encoding, fps=self._fps)
        home = destination.home
        env = clip.env_index if self.info.is_batched else None
        names = options.names(span.name, env, span.episode)
        jobs = [
            Job(new_draft_path(home), home, encoding, shape, replace(clip, tag=tag), name)
            for tag, name, shape in zip(options.tags(), names, shapes, strict=True)
        ]
        files = [RemoteClip(job, self.delivery.log.report, job is jobs[0]) for job in jobs]
        self.delivery.open(self, files)
        opened = self._clips[span] = OpenClip(files, shapes, [span.start_return])
        return opened

    def _finish(self, span: Span, is_complete: bool, is_trusted: bool = True) -> None:
        if (clip := self._clips.get(span)) is None:
            return
        fields = self._schedule.describe(span) if is_trusted else {}
        # With no count to compare with, the encoder's is taken as it is.
        fields |= {"num_frames": clip.num_frames * is_trusted, "complete": is_complete}
        self._output.finish(clip, span, fields, self.late_step, is_trusted)
        del self._clips[span]
        if not self._buffer.is_used:  # Else this would read from the device, and waits for a dump.
            self._warn_of_ranges()
