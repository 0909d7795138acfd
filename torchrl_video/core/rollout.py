"""Many moves at once, and the episodes that end in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.columns import Field, RunningValue
from torchrl_video.core.values import Copies, Values
from torchrl_video.runs.ledger_format import InfoColumns, Rows

Places = NDArray[np.intp]


@dataclass
class Rollout:
    """All envs move in each step, and one that is done shows its next episode's first frame.

    Each array is ``(steps, watched envs, ...)``. Only the frames may be on a device. An *end* is a
    flag of ``done`` that is set, and the ends are in the order of their steps.
    """

    frames: Mapping[Key, Array]
    reward: Array
    done: Mask
    terminated: Mask
    columns: Mapping[Field, Array]

    def __post_init__(self) -> None:
        self.times, self.rows = np.divmod(np.flatnonzero(self.done), self.done.shape[1])
        self._bounds: list[int] = self.times.searchsorted(np.arange(len(self.done) + 1)).tolist()

    def ends(self, start: int, stop: int) -> slice:
        """Those in these steps."""
        return slice(self._bounds[start], self._bounds[stop])

    def last_ends(self, start: int, stop: int) -> Places:
        """Each env's last end in these steps, or -1."""
        ends, last = self.ends(start, stop), np.full(self.done.shape[1], -1)
        last[self.rows[ends]] = np.arange(ends.start, ends.stop)
        return last

    @cached_property
    def earlier(self) -> tuple[Places, Places]:
        """For each end, how many its env has had before, and the last of those or else -1."""
        narrow = self.rows.astype(np.min_scalar_type(self.done.shape[1]))  # It sorts much faster.
        order, places = narrow.argsort(kind="stable"), np.arange(len(self.rows))
        is_first = np.diff(self.rows[order], prepend=-1) != 0
        counts, previous = np.empty_like(order), np.empty_like(order)
        counts[order] = places - np.maximum.accumulate(places * is_first)
        previous[order] = np.where(is_first, -1, order[places - 1])
        return counts, previous

    def frames_at(self, time: int) -> Values:
        return Copies(images={key: frames[time] for key, frames in self.frames.items()})

    def pick(self, key: Key, times: Places, rows: Places) -> Array:
        frames, places = self.frames[key], times * self.done.shape[1] + rows
        flat = frames.reshape(-1, *frames.shape[2:])
        return flat.take(places, 0) if type(flat) is np.ndarray else host.take(flat, places)

    @np.errstate(invalid="ignore", over="ignore")
    def add_up(self, earned: NDArray[np.float64]) -> tuple[Array, Array]:
        """The running episodes' returns after each step, and the return at each end.

        Rewards are added one by one, so the sums are those of single steps to the last bit.
        """
        returns, totals, start = self.reward.astype(float), np.empty(len(self.rows)), 0
        for time in np.flatnonzero(np.diff([*self._bounds[:-1], -1])).tolist():
            returns[start] += earned
            if time > start:
                np.cumsum(returns[start : time + 1], 0, out=returns[start : time + 1])
            earned, start = returns[time], time + 1
            rows = self.rows[ends := self.ends(time, start)]
            totals[ends], earned[rows] = earned[rows], 0
        return returns, totals

    def run(self, field: Field, value: RunningValue, start: int, stop: int) -> Iterator[Places]:
        """Give it the values of these steps, and yield the envs that end before they are reset."""
        for time in range(start, stop):
            if field in self.columns:
                value.add(self.columns[field][time], None)
            if len(rows := self.rows[self.ends(time, time + 1)]):
                yield rows
                value.reset(self.done[time])


class Outlook(NamedTuple):
    """What a tracker will have made of a rollout.

    Attributes:
        returns: Those of the running episodes after each step.
        outcomes, info: Those of the episode at each end.
        next_numbers: That of the episode which begins at each end.
    """

    rollout: Rollout
    returns: NDArray[np.float64]
    outcomes: Rows
    info: InfoColumns
    next_numbers: NDArray[np.int64]

    def of(self, ends: slice | Places) -> tuple[Rows, InfoColumns]:
        columns = {name: np.array(values, object) for name, values in self.info.items()}
        return self.outcomes[ends], {name: each[ends].tolist() for name, each in columns.items()}
