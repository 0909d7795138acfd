"""A clip that is being recorded, and its files in the encoder process."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video._records import changed
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.tracker import Tracker
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.delivery.room import find_room
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Job, Shape
from torchrl_video.media.encoding import Encoding
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.runs.job import current_job
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.outlet import Outlet
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.parcel import ClipParcel


@dataclass(eq=False, slots=True)
class Take:
    """The steps that one clip shows. It gets a file for each camera at its first frame.

    Attributes:
        returns: The episode's return before the clip, and then at each frame, in pieces.
        is_whole: Nothing of it has been missed.
        read_up_to: The place in the film's log up to which ``num_frames`` and ``returns`` go.
        name: That of its file, if the user has chosen one.
        numbers: Those of each frame, for its curves.
        step: What ``step_fn`` gave when its episode ended, if the clip has outlasted that.
    """

    slot: int
    env_index: int | None
    episode: int | None
    returns: list[NDArray[np.float64]] | None
    is_whole: bool
    read_up_to: int
    name: str | None = None
    num_frames: int = 0
    files: list[RemoteClip] = field(default_factory=list)
    shapes: list[Shape] | None = None
    numbers: list[Numbers] = field(default_factory=list)
    step: int | None = None

    @np.errstate(invalid="ignore", over="ignore")
    def rewards(self, total: float | None) -> Curve:
        """The reward at each frame.

        Args:
            total: The final return, if the last frame gets the rewards of the steps after it.
        """
        returns = np.concatenate(self.returns or ())
        returns[-1] = returns[-1] if total is None else total
        return Curve((returns[1:] - returns[:-1]).astype("<f4").tobytes())


class ClipFiles:
    def __init__(
        self,
        options: VideoOptions,
        info: EnvInfo,
        delivery: Delivery,
        outlet: Outlet,
        tracker: Tracker,
        owner: object,
    ) -> None:
        self._options, self._delivery, self._outlet, self._owner = options, delivery, outlet, owner
        self._tracker, self._last_ids = tracker, dict[int, str]()
        self._is_batched, self._tags = info.is_batched, options.tags()
        skip = options.timing.skip_in(info.in_env, info.is_batched)
        fps = self.fps = options.fps or (info.frame_rate and info.frame_rate / skip) or Encoding.fps
        self._encoding = replace(options.encoding, fps=fps)
        caption = None if callable(options.caption) else options.caption
        text = None if caption is None else str(caption)
        self._clip = Clip(
            tag="",
            step=0,
            fps=fps,
            complete=False,
            source=current_source(info.worker),
            caption=text,
            job=current_job(),
        )

    def open(self, take: Take, shapes: list[Shape]) -> bool:
        """Under the description that they keep if this process is killed. There may be no room."""
        delivery, home = self._delivery, self._options.destination.home
        take.shapes = shapes
        if not find_room(len(shapes), self._outlet.transfer.drain, delivery.log):
            return False
        names = self._options.names(
            take.name, take.env_index if self._is_batched else None, take.episode
        )
        step = delivery.numbering.known_step(self._tracker.env_steps)
        files: list[RemoteClip] = []
        for tag, name, shape in zip(self._tags, names, shapes, strict=True):
            draft = new_draft_path(home)
            clip = changed(
                self._clip,
                id=draft.name[-16:],
                tag=tag,
                step=step,
                env_index=take.env_index,
                episode=take.episode,
                info={},
            )
            job = Job(draft, home, self._encoding, shape, clip, name)
            files.append(RemoteClip(job, delivery.log.report, takes_room=not files))
        delivery.open(self._owner, files)
        take.files = files
        return True

    def finish(self, take: Take, fields: dict[str, Any]) -> None:
        """``fields`` are those of its `Clip` that were not known when it was opened.

        The first clip of an episode has its id. Any other adds its own to that, or to the ledger's.
        """
        log, parcels = self._delivery.log, []
        shared, step = fields.get("id", self._tracker.name), self._tracker.env_steps
        for file in take.files:
            is_first = "id" in fields and take.is_whole and self._last_ids.get(take.slot) != shared
            own = {"id": shared if is_first else f"{shared}.{file.job.clip.id}", "step": step}
            self._last_ids[take.slot] = shared
            parcels.append(
                ClipParcel(log, file, changed(file.job.clip, **fields | own), self._options)
            )
        self._outlet.finish(parcels, take.step)
