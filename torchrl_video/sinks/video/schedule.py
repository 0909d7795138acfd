"""Which frames go into which clip."""

from abc import abstractmethod
from typing import Any

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo, EnvSelection
from torchrl_video.core.quota import Quota
from torchrl_video.core.sink import Cut, Follower
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker
from torchrl_video.core.values import Values
from torchrl_video.sinks.video.film import Film
from torchrl_video.sinks.video.options import Timing
from torchrl_video.sinks.video.takes import Take

ONE: Mask = np.ones(1, bool)
NONE: Mask = np.zeros(1, bool)


class Schedule(Follower):
    """Tells the film what to do with each step.

    Attributes:
        count: The resets and steps since the last dump.
        steps: The steps among them.
    """

    is_waiting = False

    def __init__(
        self, timing: Timing, info: EnvInfo, tracker: Tracker, film: Film, quota: Quota | None
    ) -> None:
        self.count = self.steps = 0
        self._timing, self._info, self._tracker, self._film = timing, info, tracker, film
        self._quota = quota
        self._skip = timing.skip_in(info.in_env, info.is_batched)

    @abstractmethod
    def watch(self, envs: EnvSelection) -> None: ...

    @abstractmethod
    def cut(self, why: Cut) -> None: ...

    @abstractmethod
    def may_render(self, step: Step, moves_before: int) -> bool: ...

    def last_frames(self, rows: Mask | None) -> Mask | None:
        """The slots whose held frame is their last, if the episodes of these envs end now."""
        return None

    @abstractmethod
    def describe(self, take: Take) -> dict[str, Any]:
        """The fields of its `Clip` that are known only at its end, and what `_outcome` adds."""

    def _outcome(self, row: int) -> dict[str, Any]:
        """``earned`` is the sum of the rewards seen, whatever return the env has reported."""
        return self._tracker.describe(row) | {"earned": self._tracker.returns.item(row)}

    def show(self, frames: Values) -> None:
        """Give the open clips of a wrapper a frame that belongs to no step."""

    def renumber(self, changed: Mask) -> None:
        """These episodes, which have had no step, have got other numbers."""
