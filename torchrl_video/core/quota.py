"""The episodes of each env that belong to an evaluation of a fixed size."""

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.tracker import Tracker


class Quota:
    """Each env gives its share. The first to end would be the short ones, more often than not."""

    def __init__(self, episodes: int, tracker: Tracker) -> None:
        self._episodes, self._tracker = episodes, tracker
        self.start_over()

    def start_over(self) -> None:
        """For the tracker's new batch."""
        self._first = self._tracker.begun
        self._shares = (self._episodes + np.arange(size := len(self._first))) // max(1, size)

    @property
    def is_within(self) -> Mask:
        """The envs whose present episode belongs to the evaluation."""
        place = self._tracker.number - self._first
        return (place >= 0) & (place < self._shares)

    @property
    def is_used_up(self) -> bool:
        return bool((self._tracker.begun - self._first >= self._shares).all())

    def renew(self, keeps_running: bool) -> None:
        """The next evaluation begins. The episodes that a dump leaves running may be its first."""
        tracker = self._tracker
        self._first = tracker.begun - (tracker.is_running & self.is_within & keeps_running)

    def excuse(self, row: int) -> None:
        """This env's present episode is thrown away, so it gives one more."""
        self._first[row] += self.is_within[row]

    def follow(self, renumbered: Mask) -> None:
        """A checkpoint has given these episodes other numbers."""
        self._first[renumbered] = self._tracker.number[renumbered]
