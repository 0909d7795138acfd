"""The episodes between two dumps that ``keep`` ranks."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from torchrl_video.delivery.keep import Ranking, Score, unranked
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.rules import clip_counts

Group = tuple[Parcel, ...]
"""What has ended together, such as the clips of several cameras."""


class Contest:
    """Holds only those that may still win. Of two equals, the earlier does.

    A leftover wins nothing while another episode counts. An episode that was cut may turn out to
    be one when a longer one comes, so it puts out no episode that is sure to count.

    Args:
        reporting: Calls the user's code, and gives ``None`` if that fails.
    """

    def __init__(self, rankings: tuple[Ranking, ...], reporting: Callable[[Any], Any]) -> None:
        self.entries: dict[Group, list[Score]] = {}
        self._rankings, self._reporting = rankings, reporting
        self._longest = 0

    def see_length(self, length: int) -> None:
        """That of an episode, filmed or not."""
        self._longest = max(self._longest, length)

    def enter(self, group: Group) -> None:
        clip = _clip_of(group)
        self.see_length(clip.episode_length or 0)
        self.entries[group] = [
            self._reporting(partial(ranking._score, clip)) or unranked(clip)
            for ranking in self._rankings
        ]

    def losers(self) -> list[Group]:
        """Those that cannot win, whatever comes."""
        sure, so_far = self._counted(math.inf), self._counted(self._longest)
        cut = [group for group in so_far if group not in sure]
        hopeful = [*self._leaders(sure), *self._leaders(cut)] or self._leaders(self.entries)
        return [group for group in self.entries if group not in hopeful]

    def winners(self) -> list[Group]:
        """By the first ranking, best first, and then by the next."""
        return self._leaders(self._counted(self._longest) or self.entries)

    def start_over(self) -> None:
        self.entries, self._longest = {}, 0

    def _counted(self, longest: float) -> list[Group]:
        return [group for group in self.entries if clip_counts(_clip_of(group), longest)]

    def _leaders(self, groups: Iterable[Group]) -> list[Group]:
        leaders: list[Group] = []
        for place, ranking in enumerate(self._rankings):
            scores = {group: self.entries[group][place] for group in groups}
            leaders += sorted(scores, key=scores.__getitem__, reverse=True)[: ranking.k]
        return list(dict.fromkeys(leaders))


def _clip_of(group: Group) -> Clip:
    assert group[0].clip is not None
    return group[0].clip
