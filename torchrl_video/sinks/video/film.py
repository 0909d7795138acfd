"""The open clips of one sink: it opens their files, sends their frames and ends them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.tracker import Tracker
from torchrl_video.core.values import Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.encoder.client import Feed
from torchrl_video.encoder.job import Shape
from torchrl_video.sinks.outlet import Outlet
from torchrl_video.sinks.video.camera import Rows
from torchrl_video.sinks.video.cameras import Cameras
from torchrl_video.sinks.video.clip_files import ClipFiles, Take
from torchrl_video.sinks.video.numbers import NumbersTable
from torchrl_video.sinks.video.options import VideoOptions

_LOG_LENGTH, _LOG_VALUES = 256, 1 << 18
_FILES = attrgetter("files")


@dataclass(slots=True)
class Route:
    """Which takes get a frame of a step. It is used again until one begins or ends.

    Attributes:
        slots: A flag for each slot.
        rows: The envs whose images those are, or ``None`` for a grid.
        shapes, count: Those of the pictures that the rest was worked out for.
        places: The pictures that are sent, unless all are.
        frames: How many each slot gets.
        uses_left: Until a clip has ``max_frames``.
    """

    slots: Mask
    rows: Rows
    shapes: list[Shape] | None = None
    count: int = 0
    places: list[int] | None = None
    takes: list[Take] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    frames: Array = None
    uses_left: float = np.inf


class Film:
    """Has a *slot* for each env that gets clips of its own, or one for a grid of them all.

    Attributes:
        takes: By their slots.
        is_full: The slots whose take wants no more frames.
        routes: For the schedule to keep its routes in. It is emptied when they no longer hold.
        describe: The schedule's: it gives what is known of a take's episode.
    """

    def __init__(
        self,
        options: VideoOptions,
        info: EnvInfo,
        delivery: Delivery,
        tracker: Tracker,
        owner: object,
    ) -> None:
        self.takes: dict[int, Take] = {}
        self.is_full: Mask = np.zeros(1, bool)
        self.routes: dict[int, Any] = {}
        self.describe: Callable[[Take], dict[str, Any]] = lambda take: {}
        self.numbers: NumbersTable | None = None
        self.cameras = Cameras(options, info, delivery.log.warn)
        self.outlet = Outlet(delivery)
        self.files = ClipFiles(options, info, delivery, self.outlet, tracker, owner)
        self.render: Callable[[Values, Mask], None] | None = None
        self._options, self._delivery = options, delivery
        self._envs, self._is_grid = EnvSelection((), None), True
        # For each write and slot, the frames and the return. A take reads them when it ends.
        self._frames = np.zeros((_LOG_LENGTH, 1), int)
        self._returns = np.zeros((_LOG_LENGTH, 1))
        self._writes = 0

    def watch(self, envs: EnvSelection, is_grid: bool) -> None:
        self._envs, self._is_grid = envs, is_grid
        if not self.takes:  # Else one clip of a grid goes on.
            slots = 1 if is_grid else envs.size
            shape = (max(2, min(_LOG_LENGTH, _LOG_VALUES // slots)), slots)
            self.is_full = np.zeros(slots, bool)
            self._frames, self._returns, self._writes = np.zeros(shape, int), np.zeros(shape), 0
        self.cameras.watch(envs.size)
        self.routes.clear()

    @property
    def has_files(self) -> bool:
        return any(map(_FILES, list(self.takes.values())))

    @property
    def step_then(self) -> int | None:
        return self._delivery.numbering.step_then

    def rows_of(self, slots: Mask) -> Mask:
        return self._envs.everyone & slots[0] if self._is_grid else slots

    def route(self, slots: Mask) -> Route:
        return Route(slots, None if self._is_grid else slots.nonzero()[0])

    def begin(self, slot: int, episode: int | None, earned: float | None, is_whole: bool) -> Take:
        """``earned`` is the episode's return so far, if the clip is to have its rewards."""
        env = None if self._is_grid else self._envs.indices[slot]
        returns = None if earned is None else [np.array([earned])]
        take = self.takes[slot] = Take(slot, env, episode, returns, is_whole, self._writes)
        self.is_full[slot] = False
        self.routes.clear()
        return take

    def hold(self, values: Values, rows: Mask) -> None:
        """Copy these envs' images, which may be needed later."""
        self.cameras.hold(values, rows)
        if self.numbers is not None:
            self.numbers.hold(rows)

    def unrendered(self) -> Mask | None:
        """The slots that were to hold an image that has not been rendered."""
        rows = None if self.cameras.unrendered is None else self.cameras.catch_up()
        return np.ones(1, bool) if self._is_grid and rows is not None else rows

    def write(
        self,
        route: Route,
        values: Values | None,
        returns: NDArray[np.float64],
        pictures: list[Array] | None = None,
    ) -> None:
        """Give the takes the pictures of ``values``, or else of what is held."""
        if self.render is not None and values is not None:
            self.render(values, self.rows_of(route.slots))
        if pictures is None and (pictures := self.cameras.pictures(values, route.rows)) is None:
            return
        if route.shapes != self.cameras.shapes or route.count != len(pictures[0]):
            self._connect(route, len(pictures[0]))
        if not route.takes:
            return
        numbers = None if self.numbers is None else self._numbers_for(route, values is not None)
        for feed, frames in zip(route.feeds, pictures, strict=True):
            frames = frames if route.places is None else host.take(frames, route.places)
            if type(frames) is np.ndarray and not self.outlet.transfer.waiting:
                feed.send(frames, numbers)
            else:
                self.outlet.send(feed, frames, numbers)
        self._frames[self._writes] = route.frames
        self._returns[self._writes] = returns[:1] if self._is_grid else returns
        self._writes += 1
        route.uses_left -= 1
        if route.uses_left <= 0:
            route.shapes = None  # So it is worked out again.
        if route.uses_left <= 0 or self._writes == len(self._frames):
            self.count_frames()
        totals = self._delivery.log.totals
        totals.frames += len(route.takes) * len(pictures)
        if totals.frames >= self._delivery.next_look:
            self._delivery.look_at_step()

    def write_last(self, slots: Mask, returns: NDArray[np.float64]) -> None:
        """Give these takes the held frame, which has turned out to be their last."""
        if (missing := self.unrendered()) is not None:
            slots = slots & ~missing
        if 1 in slots.tobytes():
            self.write(self.route(slots), None, returns)

    def end(self, slot: int, is_complete: bool) -> None:
        self._finish(self.takes[slot], is_complete)
        del self.takes[slot]
        self.routes.clear()

    def drop(self, slot: int) -> None:
        if files := self.takes[slot].files:
            self.outlet.discard(files)
        del self.takes[slot]
        self.routes.clear()

    def abort(self) -> None:
        """After an exception, the encoder alone knows how many frames each clip has."""
        self.outlet.transfer.drain()
        for slot, take in list(self.takes.items()):
            if take.files:
                self.files.finish(take, {"num_frames": 0, "complete": False})
            del self.takes[slot]
        self._writes = 0
        self.routes.clear()

    def count_frames(self) -> None:
        """Bring all takes up to date with the log, and empty it."""
        for take in self.takes.values():
            self._read_log(take)
            take.read_up_to = 0
            if take.num_frames == self._options.timing.max_frames and not self.is_full[take.slot]:
                self.is_full[take.slot] = True
                self.routes.clear()
        self._writes = 0

    def warn_of_ranges(self) -> None:
        """This reads from the device."""
        for camera in self.cameras.each:
            if (warning := camera.to_rgb.levels.range_warning()) is not None:
                self._delivery.log.warn(warning)

    def _connect(self, route: Route, count: int) -> None:
        """Without a grid, the images of one step follow each other in the one take's clip."""
        shapes, most = self.cameras.shapes, self._options.timing.max_frames
        slots = route.slots.nonzero()[0].tolist()
        each, takes = count // len(slots), [*map(self.takes.__getitem__, slots)]
        for take in [take for take in takes if take.shapes != shapes]:
            self._open(take, shapes)
        if most is not None:
            self.count_frames()
        route.frames, route.takes, route.places = route.slots * each, takes, None
        route.uses_left = np.inf
        if most is not None or each > 1 or not all(map(_FILES, takes)):
            self._ration(route, each, most)
        files = zip(*map(_FILES, route.takes), strict=True)
        route.feeds = [Feed(of_camera) for of_camera in files]
        route.shapes, route.count = shapes, count

    def _ration(self, route: Route, each: int, most: int | None) -> None:
        """For takes that have found no room, that get several frames, or that may fill up."""
        takes, route.takes, route.places = route.takes, [], []
        for place, take in enumerate(takes):
            frames = each * bool(take.files)
            if most is not None and take.files:
                frames = min(each, most - take.num_frames)
                route.uses_left = min(route.uses_left, (most - take.num_frames) // each)
            route.frames[take.slot] = frames
            route.takes += (take,) * frames
            route.places += range(place * each, place * each + frames)
        route.places = None if len(route.places) == each * len(takes) else route.places

    def _read_log(self, take: Take) -> None:
        span, take.read_up_to = (slice(take.read_up_to, self._writes), take.slot), self._writes
        returns = self._returns[span].repeat(self._frames[span])
        take.num_frames += len(returns)
        if take.returns is not None and len(returns):
            take.returns.append(returns)

    def _open(self, take: Take, shapes: list[Shape]) -> None:
        if take.files:  # The frames have changed size.
            self._finish(take, is_complete=take.episode is None)
            take.is_whole, take.returns = False, take.returns and [take.returns[-1][-1:]]
            take.files, take.numbers, take.num_frames = [], [], 0
            self.routes.clear()
        if not self.files.open(take, shapes):
            self.is_full[take.slot] = True
            self.routes.clear()

    def _numbers_for(self, route: Route, is_fresh: bool) -> Array:
        assert self.numbers is not None
        rows = (
            route.rows if route.rows is None or route.places is None else route.rows[route.places]
        )
        taken = self.numbers.take(rows, is_fresh)
        if self._options.curves:
            for take, own in zip(route.takes, taken, strict=True):
                take.numbers.append(own)
        return (
            taken.reshape(len(route.takes), -1, taken.shape[1]) if self._options.overlay else None
        )

    def _finish(self, take: Take, is_complete: bool) -> None:
        if not take.files:
            return
        self._read_log(take)
        is_full = self.is_full.item(take.slot)
        fields = self.describe(take) | {"num_frames": take.num_frames, "complete": is_complete}
        total = fields.pop("earned", None)
        if fields.get("episode_return") is not None and take.returns is not None:
            fields["_rewards"] = take.rewards(None if is_full else total)
        if self.numbers is not None and self._options.curves:
            fields["_curves"] = self.numbers.curves(take.numbers, take.slot)
        if self.numbers is not None and self._options.overlay:
            last = self.numbers.after_last(None if self._is_grid else take.slot, is_full)
            for file in take.files:  # An overlay needs the numbers that follow its last frame.
                self.outlet.send(Feed([file]), np.empty((1, 0), np.uint8), last[None])
        self.files.finish(take, fields)
        if not self.outlet.transfer.has_chunk:  # Else that waits for a dump.
            self.warn_of_ranges()
