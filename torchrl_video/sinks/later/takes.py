"""The open takes of many envs as arrays, since few of them ever become a clip."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.core.tracker import Counts
from torchrl_video.sinks.video.film import Returns
from torchrl_video.sinks.video.takes import Take


class Takes(Mapping[int, Take]):
    """A `Take` is made when it is first asked for.

    Args:
        envs: The env of each slot, or ``None`` for the one slot of a grid.

    Attributes:
        made: Those that have been. From then on, they have the last word.
    """

    def __init__(self, envs: Sequence[int | None]) -> None:
        self.made: dict[int, Take] = {}
        self.is_open = np.zeros(len(envs), bool)
        self.is_whole = np.zeros(len(envs), bool)
        self._envs = envs
        self._episodes, self._earned = np.zeros(len(envs), np.int64), np.zeros(len(envs))
        self._has_episodes = self._has_returns = False

    def begin(
        self, slots: Mask, episodes: Counts | None, earned: Returns | None, is_whole: bool
    ) -> None:
        found = slots.nonzero()[0]
        self._has_episodes, self._has_returns = episodes is not None, earned is not None
        if episodes is not None:
            self._episodes[found] = episodes[found]
        if earned is not None:
            self._earned[found] = earned[found]
        self.is_whole[found], self.is_open[found] = is_whole, True

    def broken(self) -> Mask:
        """Of those that have been made, the ones that show only a part of their episode."""
        is_broken = np.zeros_like(self.is_open)
        is_broken[[slot for slot, take in self.made.items() if not take.is_whole]] = True
        return is_broken

    def forget(self, slots: Mask) -> None:
        self.is_open &= ~slots
        for slot in [*filter(slots.item, self.made)]:
            del self.made[slot]

    def __getitem__(self, slot: int) -> Take:
        if not self.is_open[slot]:
            raise KeyError(slot)
        if slot not in self.made:
            episode = self._episodes.item(slot) if self._has_episodes else None
            returns = [self._earned[slot : slot + 1].copy()] if self._has_returns else None
            whole = self.is_whole.item(slot)
            self.made[slot] = Take(slot, self._envs[slot], episode, returns, whole, 0)
        return self.made[slot]

    def __iter__(self) -> Iterator[int]:
        return iter(self.is_open.nonzero()[0].tolist())

    def __len__(self) -> int:
        return self.is_open.tobytes().count(1)

    def __bool__(self) -> bool:
        return 1 in self.is_open.tobytes()
