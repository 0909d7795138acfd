"""Opens clips, and gives those that end their name, their step and their fate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torchrl_video._checks import whole_number
from torchrl_video.encoder.client import RemoteClip, check_room
from torchrl_video.encoder.job import Job, Shape
from torchrl_video.recorders.dispatch import Dispatch, Parcel
from torchrl_video.recorders.keep import ByReturn, Contest
from torchrl_video.recorders.settings import Settings
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import new_draft_path


@dataclass(eq=False)
class Take:
    """The clips, one for each camera, that are being recorded together.

    Attributes:
        rows: The watched envs that it shows, or ``None`` for all.
    """

    clips: list[RemoteClip]
    shapes: list[Shape]
    rows: list[int] | None
    num_frames: int = 0


@dataclass
class _Dump:
    suffix: str | None
    step: int | None
    parcels: list[Parcel] = field(default_factory=list)


class Outbox:
    """Shared by all the envs of one recorder.

    Attributes:
        count: The clips and empty dumps so far, which is the next clip's default step.
    """

    def __init__(self, settings: Settings) -> None:
        self.dispatch = Dispatch(settings.destination)
        self.count = 0
        self.frames = 0
        self._settings = settings
        self._last_step: int | None = None
        self._dump: _Dump | None = None
        self._discarding = False
        self._contest = Contest[list[Parcel]]()

    def open(self, shapes: list[Shape], fps: float, **fields: Any) -> list[RemoteClip]:
        """Open clips under the description that they keep if this process is killed."""
        settings, destination = self._settings, self._settings.destination
        check_room(len(shapes))
        step = self.count if self._last_step is None else self._last_step
        jobs = [
            Job(
                folder=new_draft_path(destination.run),
                home=destination.run or destination.rescue,
                encoding=replace(settings.encoding, fps=fps),
                shape=shape,
                clip=Clip(
                    tag=tag, step=step, fps=fps, caption=settings.caption, complete=False, **fields
                ),
            )
            for tag, shape in zip(settings.tags(), shapes, strict=True)
        ]
        return [RemoteClip(job, self.dispatch.report) for job in jobs]

    def finish(self, take: Take, complete: bool, **fields: Any) -> None:
        if self._discarding:
            self.discard(take)
            return
        keep = self._settings.schedule.keep
        step = self._next_step()
        parcels = [
            Parcel(
                remote,
                replace(
                    remote.job.clip,
                    step=step,
                    num_frames=take.num_frames,
                    complete=complete,
                    **fields,
                ),
                predicate=None if isinstance(keep, ByReturn) else keep,
            )
            for remote in take.clips
        ]
        if isinstance(keep, ByReturn):
            self._compete(parcels, keep)
        else:
            self._submit(parcels)

    def discard(self, take: Take) -> None:
        for remote in take.clips:
            self.dispatch.discard(remote)

    @contextmanager
    def dumping(self, suffix: str | None, step: int | None) -> Iterator[list[Parcel]]:
        """RecordHeader what ends inside the block, then end the contest. Yields what is on its way."""
        dump = self._dump = _Dump(suffix, step, self.dispatch.retry())
        try:
            yield dump.parcels
            for parcels in self._contest.winners():
                self._submit(parcels)
        finally:
            self._dump = None

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """Throw away what ends inside the block."""
        self._discarding = True
        try:
            yield
        finally:
            self._discarding = False

    def _next_step(self) -> int:
        step = self.count
        self.count += 1
        step_fn = self._settings.step_fn
        if step_fn is None or (self._dump is not None and self._dump.step is not None):
            return step
        try:
            self._last_step = whole_number("What step_fn returns", step_fn())
        except Exception as error:
            self.dispatch.report(error)
        return step if self._last_step is None else self._last_step

    def _compete(self, parcels: list[Parcel], keep: ByReturn) -> None:
        loser = self._contest.enter(keep, parcels[0].clip, parcels) or []
        for parcel in loser:
            self.dispatch.discard(parcel.remote)
        if loser is not parcels:
            for parcel in parcels:
                parcel.remote.seal(parcel.clip)  # Frees its encoder. A failure shows on delivery.

    def _submit(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            if (dump := self._dump) is not None:
                clip = parcel.clip
                tag = clip.tag if dump.suffix is None else f"{clip.tag}_{dump.suffix}"
                step = clip.step if dump.step is None else dump.step
                parcel.clip = replace(clip, tag=tag, step=step)
                dump.parcels.append(parcel)
            self.dispatch.submit(parcel)
