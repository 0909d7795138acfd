"""A clip that is being recorded, and what is said of it."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video._records import changed
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.tracker import Tracker
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Shape
from torchrl_video.media.encoding import Encoding
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.job import current_job
from torchrl_video.runs.source import current_source
from torchrl_video.sinks.video.options import VideoOptions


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
        parcels: Its files on their way, once it has ended.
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
    parcels: list[Parcel] = field(default_factory=list)

    @np.errstate(invalid="ignore", over="ignore")
    def rewards(self, total: float | None) -> Curve:
        """The reward at each frame.

        Args:
            total: The final return, if the last frame gets the rewards of the steps after it.
        """
        returns = np.concatenate(self.returns or ())
        returns[-1] = returns[-1] if total is None else total
        return Curve((returns[1:] - returns[:-1]).astype("<f4").tobytes())


class Describer:
    """Makes the `Clip`s of one sink's takes."""

    def __init__(
        self, options: VideoOptions, info: EnvInfo, tracker: Tracker, numbering: Numbering
    ) -> None:
        skip = options.timing.skip_in(info.in_env, info.is_batched)
        fps = options.fps or (info.frame_rate and info.frame_rate / skip) or Encoding.fps
        self.encoding = replace(options.encoding, fps=fps)
        self._options, self._tracker, self._numbering = options, tracker, numbering
        self._is_batched = info.is_batched
        self._last_ids: dict[int, str] = {}
        caption = None if callable(options.caption) else options.caption
        self._clip = Clip(
            tag=options.destination.name(options.tag),
            step=0,
            fps=fps,
            complete=False,
            source=current_source(info.worker),
            caption=None if caption is None else str(caption),
            job=current_job(),
        )

    def set_fps(self, fps: float) -> None:
        self.encoding, self._clip = replace(self.encoding, fps=fps), changed(self._clip, fps=fps)

    def file_name(self, take: Take) -> str | None:
        """Without its camera's. Most files go by their tag and step, and have none."""
        if take.name is not None or not self._options.names_files:
            return take.name
        env = f"-env-{take.env_index}" if self._is_batched and take.env_index is not None else ""
        return f"{self._options.tag}{env}-episode-{take.episode}"

    def while_open(self, take: Take) -> Clip:
        """The description that it keeps if this process is killed."""
        step = self._numbering.known_step(self._tracker.env_steps)
        own: dict[str, Any] = {"env_index": take.env_index, "episode": take.episode, "info": {}}
        return changed(self._clip, id=secrets.token_hex(8), step=step, **own)

    def at_end(self, take: Take, clip: Clip, fields: dict[str, Any]) -> Clip:
        """The first clip of an episode has its id. Any other adds its own to that or the ledger's.

        Args:
            fields: Those that were not known while it was open.
        """
        shared = fields.get("id", self._tracker.name)
        is_first = "id" in fields and take.is_whole and self._last_ids.get(take.slot) != shared
        self._last_ids[take.slot] = shared
        own = {"id": shared if is_first else f"{shared}.{clip.id}", "step": self._tracker.env_steps}
        return changed(clip, **fields | own)
