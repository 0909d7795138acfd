"""A clip while it is open, and on its way to a logger."""

from dataclasses import dataclass, field

import numpy as np

from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Shape
from torchrl_video.overlays.numbers import Numbers
from torchrl_video.runs.curves import Curve


@dataclass(eq=False, slots=True)
class OpenClip:
    """The files, one for each camera, that are being recorded together.

    Attributes:
        returns: The episode's return before the clip, and then at each frame.
        numbers: Those of each frame, for its curves.
    """

    files: list[RemoteClip]
    shapes: list[Shape]
    returns: list[float] = field(default_factory=list)
    numbers: list[Numbers] = field(default_factory=list)
    num_frames: int = 0

    def rewards(self, total: float | None) -> Curve:
        """The reward at each frame.

        Args:
            total: The final return, if the last frame gets the rewards of the steps after it.
        """
        returns = self.returns if total is None else [*self.returns[:-1], total]
        with np.errstate(invalid="ignore", over="ignore"):
            return Curve(np.diff(returns).astype("<f4").tobytes())
