"""The episodes between two dumps that ``keep`` ranks."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from torchrl_video.arrays.masks import Mask
from torchrl_video.delivery.keep import Ranking, Score, unranked
from torchrl_video.delivery.parcel import Parcel
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.ledger_format import UNKNOWN, Ending, InfoColumns, Rows
from torchrl_video.runs.rules import clip_counts, counts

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
        # For each ranking, the value to beat once k whole episodes are sure to count.
        self._bars: list[float | None] = [None] * len(rankings)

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
        for place, ranking in enumerate(self._rankings):
            scores = sorted(self.entries[sure][place] for sure in self._counted(math.inf))
            if len(scores) >= ranking.k and all(scores[-ranking.k][:2]):
                self._bars[place] = scores[-ranking.k][2]

    def shortlist(self, rows: Rows, info: InfoColumns, is_whole: Mask) -> Mask:
        """Those of many episodes that are worth entering. None that it leaves out could win."""
        is_cut, has_won, length = rows["ending"] == Ending.CUT, rows["success"] == 1, rows["length"]
        is_sure = counts(is_cut, has_won, length, math.inf) & is_whole
        wanted = np.zeros(len(rows), bool)
        for ranking, bar in zip(self._rankings, self._bars, strict=True):
            if (values := ranking._values(rows, info)) is None:
                return ~wanted
            if bar is not None and 1 not in (is_above := values > bar).tobytes():
                continue
            may_count = counts(is_cut, has_won, length, max(self._longest, length.max(initial=0)))
            # Within a tier, only the value decides.
            tiers = is_sure + 2 * may_count + 4 * (is_whole | is_cut) + 8 * (length != UNKNOWN)
            for tier in np.unique(tiers).tolist():
                places = (tiers == tier if bar is None else (tiers == tier) & is_above).nonzero()[0]
                wanted[places[(-values[places]).argsort(kind="stable")[: ranking.k]]] = True
        return wanted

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
        self.entries, self._longest, self._bars = {}, 0, [None] * len(self._rankings)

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
