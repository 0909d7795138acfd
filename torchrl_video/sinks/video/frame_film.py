"""The film that takes images, and sends each frame to the encoder as it comes."""

from operator import attrgetter
from typing import Any

import numpy as np

from torchrl_video._records import changed
from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.tracker import Counts, Tracker
from torchrl_video.core.values import Values
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.room import find_room
from torchrl_video.encoder.client import Feed, RemoteClip
from torchrl_video.encoder.job import Job, Shape
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.sinks.outlet import Outlet
from torchrl_video.sinks.video.cameras import Cameras
from torchrl_video.sinks.video.film import Film, Returns, Route
from torchrl_video.sinks.video.options import VideoOptions, camera_name
from torchrl_video.sinks.video.parcel import ClipParcel
from torchrl_video.sinks.video.takes import Take

_LOG_LENGTH, _LOG_VALUES = 256, 1 << 18
_FILES = attrgetter("files")


class FrameFilm(Film):
    takes: dict[int, Take]

    def __init__(self, options: VideoOptions, info: EnvInfo, delivery: Delivery, tracker: Tracker):
        super().__init__(options, info, delivery, tracker)
        self.keys, self.takes = options.keys, {}
        self.cameras = Cameras(options, info, delivery.log.warn)
        self.outlet = Outlet(delivery)
        self.transfer = self.outlet.transfer
        self._videos = list(zip(options.videos, options.tags(), strict=True))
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

    def check(self, values: Values) -> None:
        self.cameras.check(values)

    def show(self, fields: tuple[OverlayField, ...]) -> None:
        self.cameras.show(fields)

    @property
    def has_frames(self) -> bool:
        return any(map(_FILES, list(self.takes.values())))

    def begin(
        self, slots: Mask, episodes: Counts | None, earned: Returns | None, is_whole: bool
    ) -> None:
        for slot in slots.nonzero()[0].tolist():
            env = None if self._is_grid else self._envs.indices[slot]
            episode = None if episodes is None else episodes.item(slot)
            returns = None if earned is None else [earned[slot : slot + 1].copy()]
            self.takes[slot] = Take(slot, env, episode, returns, is_whole, self._writes)
            self.is_full[slot] = False
            self.routes.clear()

    def hold(self, values: Values, rows: Mask) -> None:
        self.cameras.hold(values, rows)
        if self.numbers is not None:
            self.numbers.hold(rows)

    def unrendered(self) -> Mask | None:
        rows = None if self.cameras.unrendered is None else self.cameras.catch_up()
        return np.ones(1, bool) if self._is_grid and rows is not None else rows

    def write(
        self,
        route: Route,
        values: Values | None,
        returns: Returns,
        pictures: list[Array] | None = None,
    ) -> None:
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

    def end(self, slots: Mask, has_run_out: Mask) -> None:
        for slot in slots.nonzero()[0].tolist():
            self._finish(self.takes[slot], has_run_out.item(slot))
            del self.takes[slot]
            self.routes.clear()

    def drop(self, slots: Mask) -> None:
        for slot in slots.nonzero()[0].tolist():
            if files := self.takes[slot].files:
                self.outlet.discard(files)
            del self.takes[slot]
            self.routes.clear()

    def abort(self) -> None:
        """The encoder alone knows how many frames each clip has."""
        self.outlet.transfer.drain()
        for slot, take in list(self.takes.items()):
            if take.files:
                self._deliver(take, {"num_frames": 0, "complete": False})
            del self.takes[slot]
        self._delivery.discard_all_of(self)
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
            self._finish(take, has_run_out=take.episode is None)
            take.is_whole, take.returns = False, take.returns and [take.returns[-1][-1:]]
            take.files, take.parcels, take.numbers, take.num_frames = [], [], [], 0
            self.routes.clear()
        take.shapes = shapes
        if find_room(len(shapes), self.transfer.drain, self._delivery.log):
            self._open_files(take, shapes)
        else:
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

    def _open_files(self, take: Take, shapes: list[Shape]) -> None:
        delivery, describer, home = self._delivery, self.describer, self._options.destination.home
        name, files = describer.file_name(take), list[RemoteClip]()
        for (camera, tag), shape in zip(self._videos, shapes, strict=True):
            clip = changed(describer.while_open(take), tag=tag)
            job = Job(
                new_draft_path(home),
                home,
                describer.encoding,
                shape,
                clip,
                camera_name(name, camera),
            )
            files.append(RemoteClip(job, delivery.log.report, takes_room=not files))
        delivery.open(self, files)
        take.files = files

    def _finish(self, take: Take, has_run_out: bool) -> None:
        if not take.files:
            return
        self._read_log(take)
        fields = self._last_fields(take, has_run_out)
        if self.numbers is not None and (last := self._last_numbers(take)) is not None:
            for file in take.files:
                self.outlet.send(Feed([file]), np.empty((1, 0), np.uint8), last[None])
        self._deliver(take, fields)
        if not self.transfer.is_used:  # Else that waits for a dump.
            self.warn_of_ranges()

    def _deliver(self, take: Take, fields: dict[str, Any]) -> None:
        """The repair after an interrupt may do this again, and must not send a file twice."""
        log, describe = self._delivery.log, self.describer.at_end
        take.parcels = take.parcels or [
            ClipParcel(log, file, describe(take, file.job.clip, fields), self._options)
            for file in take.files
        ]
        self.outlet.finish(take.parcels, take.step)
