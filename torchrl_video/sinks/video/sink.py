"""The sink that makes video: a schedule chooses the frames, and the film sends them."""

from collections.abc import Callable

from torchrl_video._warnings import NoPicture
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask, any_of, on_host
from torchrl_video.core.column_reader import ColumnReader
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.sink import Cut, Follower, Progress, Sink
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
from torchrl_video.core.values import Copies, Either, Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.keep import rankings_of
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.room import check_could_fit
from torchrl_video.sinks.later.film import StateFilm
from torchrl_video.sinks.video.episode_schedule import EpisodeSchedule
from torchrl_video.sinks.video.film import Film
from torchrl_video.sinks.video.frame_film import FrameFilm
from torchrl_video.sinks.video.numbers import NumbersTable
from torchrl_video.sinks.video.numbers_reader import NumbersReader
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.plain_schedule import PlainSchedule, SequenceSchedule
from torchrl_video.sinks.video.round_schedule import RoundSchedule
from torchrl_video.sinks.video.schedule import Schedule
from torchrl_video.sinks.video.takes import Take
from torchrl_video.sinks.video.wrapper_schedule import WrapperSchedule
from torchrl_video.system.busy import is_interrupt


class _WithNumbers(Follower):
    """Keeps the numbers of an overlay and of curves up to date for a schedule."""

    def __init__(self, schedule: Schedule, film: Film, numbers: NumbersTable) -> None:
        self._schedule, self._film, self._numbers = schedule, film, numbers

    def prepare(self, step: Step) -> None:
        if self._numbers.make_room(step) and not self._film.has_frames:
            self._film.show(self._numbers.fields())  # A clip keeps its first layout.
        if self._schedule.is_waiting:
            self._schedule.prepare(step)

    def add(self, step: Step, ended: Mask | None) -> None:
        self._numbers.add(step, ended)
        self._schedule.add(step, ended)

    def begin(self, step: Step) -> None:
        self._schedule.begin(step)


class VideoSink(Sink[VideoOptions]):
    kind = "video"

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery) -> None:
        super().__init__(options, info, delivery)
        timing = options.timing
        film = (StateFilm if options.later else FrameFilm)(options, info, delivery, self.tracker)
        self._film: Film = film
        self._frames = film if isinstance(film, FrameFilm) else None
        film.render = self._render if info.on_demand_keys else None
        self.transfer = film.transfer
        kind: type[Schedule] = EpisodeSchedule if timing.is_episodic else PlainSchedule
        if timing.follows_wrapper:
            kind = WrapperSchedule
        elif not (info.in_env or options.overlay or options.grid.is_used(False)):
            kind = SequenceSchedule
        self.schedule = kind(timing, info, self.tracker, film, self.quota)
        watched = info.count if options.env_indices is None else len(options.env_indices)
        has_episodes = timing.is_episodic or options.curves or watched == 1 or options.folders
        if info.in_env and not info.hides_episodes and (has_episodes or options.overlay):
            self.columns = ColumnReader(options.summary, info, timing.keep)
            names_all = not timing.is_episodic or bool(rankings_of(timing.keep))
            tag = options.destination.name(options.tag)
            self.open_ledger(options.folders, tag, film.describer.encoding.fps, names_all)
        self.follows_episodes = timing.is_episodic
        self._rounds = Tracker()
        self._envs: EnvSelection | None = None
        self._read_numbers: Callable[[Step], None] | None = None
        self._has_rendered = self._has_lacked = False

    @classmethod
    def new_delivery(cls, options: VideoOptions) -> Delivery:
        destination = options.destination
        follows_dumps = options.timing.is_episodic and destination.home is not None
        first = options.counted if options.timing.counts_clips else None
        numbering = Numbering(options.step_fn or destination.step_fn, follows_dumps, first)
        homes = [each.home for each in (destination, *destination.copies) if each.home]
        return Delivery(options.timing.keep, numbering, destination.flush, folders=homes)

    def watch(self, envs: EnvSelection) -> Follower:
        options, timing, film = self.options, self.options.timing, self._film
        is_grid = envs.size > 1 and not timing.per_env
        if is_grid:
            self._refuse_grid(envs.size)
        if isinstance(self.schedule, EpisodeSchedule):
            is_all = timing.episode_trigger is timing.step_trigger is None
            if is_all and not is_grid and not options.later:
                check_could_fit(envs.size, len(options.videos))
            if film.takes:
                self.schedule.cut(Cut.DUMP)
                film.abort()  # What is left has no frames.
            given = timing, self.info, self.tracker, film, self.quota
            self.schedule = (
                RoundSchedule(*given, self._rounds) if is_grid else EpisodeSchedule(*given)
            )
        self.schedule.watch(envs)
        film.describe = self.schedule.describe
        self._envs, self.read = envs, self._check_first
        if not (options.overlay or options.curves):
            return self.schedule
        options = options.with_parts_of(self.info.action_keys)
        self._read_numbers = NumbersReader(
            options, self.info, envs.size, self.delivery.log.warn
        ).read
        film.numbers = NumbersTable(options, self.info, envs.size, self.tracker)
        film.show(film.numbers.fields())
        return _WithNumbers(self.schedule, film, film.numbers)

    def cut(self, why: Cut) -> None:
        film, schedule = self._film, self.schedule
        if why is Cut.ERROR:
            film.abort()
            self._envs = None
        elif self._envs is not None and not (
            why is Cut.DUMP_ENDED and self.options.timing.is_episodic
        ):
            schedule.cut(why)
            film.transfer.drain()
            if self._frames is not None:
                self._frames.warn_of_ranges()
            schedule.count = schedule.steps = 0

    def settle(self) -> None:
        self._film.settle()

    def progress(self) -> Progress:
        episodes = self._rounds if isinstance(self.schedule, RoundSchedule) else self.tracker
        is_numbered = isinstance(self.schedule, EpisodeSchedule)
        return Progress(self.tracker.steps, tuple(episodes.numbers_so_far() if is_numbered else ()))

    def resume(self, progress: Progress) -> None:
        super().resume(progress)
        rounds, episodes = (t.renumber(progress.episodes) for t in (self._rounds, self.tracker))
        if self.quota is not None:
            self.quota.follow(episodes)
        if any_of(changed := rounds if isinstance(self.schedule, RoundSchedule) else episodes):
            self.schedule.renumber(changed)

    def copy(self, step: Step, values: Values, is_input: bool) -> Copies:
        is_shown = not is_input and step.has_frame is not None
        keys = [key for key in self._film.keys if key not in self.info.on_demand_keys]
        return Copies(images={key: host.copy(values.images(key)) for key in keys if is_shown})

    def may_render(self, step: Step, moves_before: int) -> bool:
        is_shown = step.frames is not None and step.has_frame is not None
        return (is_shown or step.first is not None) and self.schedule.may_render(step, moves_before)

    def render_last(self, rows: Array) -> None:
        film, unrendered = self._film, self._frames and self._frames.cameras.unrendered
        if unrendered and self.schedule.last_frames(None) is not None:
            slots = self.schedule.last_frames(None if rows is None else on_host(rows))
            if slots is not None:
                self._render(unrendered[0], film.rows_of(slots))

    # For the adapters

    @property
    def has_open_steps(self) -> bool:
        """Whether a clip is open that `close` would deliver."""
        return self._film.has_frames and (self.schedule.steps > 1 or not self.info.in_env)

    @property
    def lacks_last_frames(self) -> bool:
        return self._frames is not None and self._frames.cameras.unrendered is not None

    def filmed(self) -> list[int]:
        """The envs that have an open clip, by their index in the batch."""
        envs, schedule = self._envs, self.schedule
        if envs is None:
            return []
        if isinstance(schedule, WrapperSchedule):
            return list(envs.indices) if schedule.is_filming else []
        return [envs.indices[slot] for slot in sorted(self._film.takes)]

    def set_fps(self, fps: float) -> None:
        """For the clips that have no frame yet."""
        self._film.describer.set_fps(fps)

    def first_clip(self) -> Take | None:
        """The first open clip, with all its frames on their way to the encoder."""
        if self._frames is None:
            return None
        self.transfer.drain()
        self._frames.count_frames()
        return next((take for _, take in sorted(self._film.takes.items()) if take.files), None)

    def _refuse_grid(self, size: int) -> None:
        options = self.options
        asked = {
            "keep chooses among episodes": options.timing.keep is not None,
            "without a run folder, success_key and info_keys describe the episode of a clip": (
                options.summary.is_asked and not options.folders
            ),
            "curves are those of one env": options.curves,
        }
        for reason in filter(asked.get, asked):
            raise ValueError(
                f"{reason}, and a grid of {size} envs shows many at once. Pass per_env=True."
            )

    def _check_first(self, step: Step) -> None:
        """Raise at the first frame what a kept one would raise later."""
        is_shown = step.moved is not None or (step.first is not None and any_of(step.has_frame))
        if is_shown and step.frames is not None and not isinstance(step.frames, Either):
            self._film.check(step.frames)
            self.read = self._read_numbers
        if self._read_numbers is not None:
            self._read_numbers(step)

    def _do_without(self, rows: Mask, lack: NoPicture) -> None:
        for slot, take in self._film.takes.items():
            take.is_whole &= take.env_index is not None and not rows.item(slot)
        if not self._has_lacked:
            self.delivery.log.warn(UserWarning(str(lack)))
        self._has_lacked = True

    def _render(self, values: Values, rows: Mask) -> None:
        """A renderer that fails at the start is set up wrongly. Later it must not end the run."""
        if not any_of(rows):
            return
        try:
            values.render(rows)
        except NoPicture as lack:
            self._do_without(rows, lack)
            return
        except Exception as error:
            if self.tracker.steps <= 2 or is_interrupt(error):
                raise
            self.delivery.log.report(error)
        if not self._has_rendered:
            self._film.check(values)
            self._has_rendered = True
