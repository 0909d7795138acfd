"""The episode tracker that all recorders share: where each env's episodes begin and end."""

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_video.frames.host import Array, as_array
from torchrl_video.recorders.batch import Batch, Mask, all_of, any_of
from torchrl_video.recorders.signals import Signals, ordinary_reward
from torchrl_video.recorders.survey import EnvFacts


class Episodes:
    """The current episode of each of several envs.

    Attributes:
        number: Counts from 0. A reset that no step follows is no episode.
        over: The episode has ended, and the next has not begun.
    """

    def __init__(self, size: int) -> None:
        self.number = np.zeros(size, np.int64)
        self.length = np.zeros(size, np.int64)
        self.over = np.zeros(size, bool)
        self.terminated = np.zeros(size, bool)

    @property
    def begun(self) -> list[int]:
        """How many episodes each env has had, the current one included."""
        return list((self.number + (self.length > 0)).tolist())

    def restart(self, rows: Mask) -> None:
        self.number += rows & (self.length > 0)
        self.length[rows] = 0
        self.over[rows] = self.terminated[rows] = False

    def advance(self, moved: Mask) -> Mask:
        """Count a step, and return for whom: a step after the end belongs to no episode."""
        counted = moved & ~self.over if any_of(self.over) else moved
        self.length += counted
        return counted

    def end(self, rows: Mask) -> Mask | None:
        """Return the rows that had a running episode, or ``None`` if there was none."""
        ended = rows & ~self.over & (self.length > 0)
        self.over |= ended
        return ended if any_of(ended) else None


class EpisodeTracker:
    """Follows the watched envs through steps, late truncations and resets.

    The done flags are read from the device at each step. Returns add up there, and are not.
    """

    def __init__(self, facts: EnvFacts, batch: Batch) -> None:
        self.signals = Signals(facts, batch)
        self.episodes = Episodes(batch.size)
        self.returns: Array = None  # Replaced, never changed: an old one is a snapshot.
        self._reviewed = True

    def enter(self, td: TensorDictBase, next_td: TensorDictBase) -> tuple[TensorDictBase, Mask]:
        """Return a step's result with a row for every env, and the envs that moved."""
        self._reviewed = True
        next_td, moved = self.signals.widen(next_td)
        return next_td, self.signals.moved_rows(td) if moved is None else moved

    def step(self, next_td: TensorDictBase, moved: Mask, earning: bool) -> Mask | None:
        """Count a step, and its rewards if ``earning``; return the envs whose episode it ends."""
        counted = self.episodes.advance(moved)
        if earning and (reward := self.signals.reward(next_td)) is not None:
            self._earn(reward, counted)
        self._reviewed = False
        return self._end_done(next_td)

    def review(self, next_td: TensorDictBase | None = None) -> Mask | None:
        """Return the envs whose episode a later transform has truncated in the last step.

        Args:
            next_td: The step's final result, where TorchRL offers it.
        """
        if self._reviewed:
            return None
        self._reviewed = True
        if next_td is not None:
            self.signals.revise(next_td)
        return None if self.signals.last is None else self._end_done(self.signals.last)

    def step_alone(self, td: TensorDictBase, next_td: TensorDictBase, earning: bool) -> bool:
        """`enter` and `step` for a lone env in mid-episode. Any other step changes nothing."""
        if (earning and type(self.returns) is not np.ndarray) or self.episodes.over[0]:
            return False
        if (reward := ordinary_reward(td, next_td)) is None:
            return False
        self.episodes.length[0] += 1
        if earning:
            self.returns = np.array([self.returns.item() + reward])
        self.signals.last, self._reviewed = next_td, False
        return True

    def review_alone(self, td: TensorDictBase) -> bool:
        """`review` for a lone env that is not done in this whole transition."""
        next_td = td._get_str("next", None)
        done = next_td._get_str("done", None)
        if done is None or done.numel() != 1 or done.item():
            return False
        self.signals.last, self._reviewed = next_td, True
        return True

    def restart(self, rows: Mask) -> None:
        self.episodes.restart(rows)
        if self.returns is not None:
            self.returns = None if all_of(rows) else _zeroed(self.returns, rows)

    def _end_done(self, next_td: TensorDictBase) -> Mask | None:
        done = self.signals.flagged(next_td, "done")
        ended = None if done is None else self.episodes.end(done)
        if (
            ended is not None
            and (terminal := self.signals.flagged(next_td, "terminated")) is not None
        ):
            self.episodes.terminated |= ended & terminal
        return ended

    def _earn(self, reward: Tensor, counted: Mask) -> None:
        earned = as_array(reward.to(torch.float32 if reward.is_mps else torch.float64))
        if not all_of(counted):
            earned = _zeroed(earned, ~counted)
        with np.errstate(invalid="ignore", over="ignore"):
            self.returns = earned + (0 if self.returns is None else self.returns)


class RewardTrace:
    """One env's return at each frame of a clip, read from the device in blocks."""

    _BLOCK = 256

    def __init__(self, row: int, returns: Array) -> None:
        self._row = row
        self._values: list[float] = []
        self._snapshots: list[Tensor] = []
        self.mark(returns)

    def mark(self, returns: Array) -> None:
        if isinstance(returns, Tensor):
            self._snapshots.append(returns)
            if len(self._snapshots) >= self._BLOCK:
                self._read()
        else:
            self._read()
            self._values.append(0.0 if returns is None else returns.item(self._row))

    def close(self, returns: Array, shows_end: bool) -> tuple[float, bytes]:
        """Return the episode's return, and the reward at each frame as float32 bytes.

        Args:
            shows_end: Give the last frame the rewards of the steps after it, which had no frame.
        """
        self.mark(returns)
        self._read()
        *marks, total = self._values
        if shows_end:
            marks[-1] = total
        with np.errstate(invalid="ignore", over="ignore"):
            return total, np.diff(marks).astype("<f4").tobytes()

    def _read(self) -> None:
        if self._snapshots:
            self._values += torch.stack(self._snapshots)[:, self._row].tolist()
            self._snapshots.clear()


def _zeroed(values: Array, rows: Mask) -> Array:
    if isinstance(values, np.ndarray):
        return np.where(rows, 0.0, values)
    return values.masked_fill(torch.from_numpy(rows).to(values.device), 0)
