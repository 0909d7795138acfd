"""Tells whether a clip that runs from dump to dump has held exactly one whole episode."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.step import Step
from torchrl_video.core.tracker import Tracker


class LoneEpisode:
    """For a recorder that watches one env.

    Attributes:
        fields: Those of the clip, while it shows one whole episode and no other step.
        is_possible: The clip has shown no more than that, and nothing is missing.
        is_settled: A move that ends and begins nothing would change nothing here.
        returns: What the clip's frames have earned, where that is not what the tracker says.
    """

    def __init__(self, tracker: Tracker, env_index: int) -> None:
        self.fields: dict[str, Any] = {}
        self.is_possible, self.is_settled = True, False
        self.returns: NDArray[np.float64] | None = None
        self._tracker, self._env_index = tracker, env_index
        self._is_whole = False  # The clip has all steps of the running episode.
        self._has_steps = False

    def begin_clip(self) -> None:
        self.fields, self.is_possible, self.is_settled, self.returns = {}, True, False, None
        self._is_whole &= not self._has_steps

    def rule_out(self) -> None:
        self.fields, self.is_possible = {}, False

    def add(self, step: Step, ended: Mask | None) -> None:
        tracker, has_moved = self._tracker, step.moved is not None and step.moved[0]
        is_paused = step.moved is not None and step.frames is None
        if is_paused or (step.gap is not None and step.first is None):
            self._leave()
        elif has_moved and (self.fields or not self._is_whole):
            self.rule_out()
        self._has_steps |= bool(has_moved)
        if ended is not None and self._is_whole and self.is_possible:
            place = {"env_index": self._env_index, "episode": tracker.number.item()}
            self.fields, self.returns = tracker.describe(0) | place, tracker.returns
            self.fields["earned"] = tracker.returns.item()
        if step.first is not None:
            self._leave()
            self._is_whole, self._has_steps = step.gap is None, False
        if not self.fields:
            self.returns = np.zeros(1) if step.first is not None else None
        is_running = self._is_whole and not self.fields
        self.is_settled = self._has_steps and (is_running or not self.is_possible)

    def _leave(self) -> None:
        """The clip will lack the rest of this episode."""
        if self._is_whole and self._has_steps and not self.fields:
            self.rule_out()
        self._is_whole = False
