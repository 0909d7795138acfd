"""The one event into which an adapter turns whatever its envs do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.masks import all_of, any_of
from torchrl_video.core.columns import Columns
from torchrl_video.core.readings import Readable
from torchrl_video.core.values import NOTHING, Values


@dataclass(slots=True)
class Step:
    """Some envs move, then some episodes end, and then some begin.

    Each flag is a bool array with a value for each watched env, or ``None`` for no env. It may be
    on a device until the step has passed the `Delay`. A reset is ``first``, and a reset in
    mid-episode is ``done`` as well. A late truncation is ``done`` without ``moved``.

    Attributes:
        frames: What the envs show afterwards, or ``None`` while the recorder is paused.
        has_frame: Its image in ``frames`` is a true one.
        reward: A number for each env, or one for all, if that is known.
        info: What the envs say of their move.
        inputs: What the policy gave them. A step with nothing else shows that in advance.
        first_info: What the envs say of their new episodes.
        reset_options: For each watched env, what its reset was given beside a seed, as JSON.
        is_restart: The loop resets all envs of its own accord, and not because they are done.
        gap: Steps have been missed. With ``first``, they were the beginning of that episode.
        columns, first_columns: What has been read from the infos, for the tracker.
        extras: What the sink has read, in the same form.
        training_step: What ``step_fn`` gave at the time, if the step was delayed.
    """

    frames: Values | None = None
    has_frame: Array = None
    moved: Array = None
    done: Array = None
    terminated: Array = None
    reward: Array = None
    info: Readable | None = None
    inputs: Values | None = None
    first: Array = None
    first_info: Readable | None = None
    reset_options: Sequence[Any] = ()
    is_restart: bool = False
    gap: Array = None
    columns: Columns = ()
    first_columns: Columns = ()
    extras: Sequence[tuple[Any, Array, Array]] = ()
    training_step: int | None = None

    @classmethod
    def reset(
        cls,
        rows: Array,
        frames: Values | None,
        info: Readable | None,
        is_paused: bool,
        is_masked: bool,
    ) -> "Step":
        """``frames`` are those of all envs, if they are known. A mask truncates what it resets."""
        has_frame = np.zeros(len(rows), bool) | (frames is not None)
        done = rows if is_masked else None
        frames = None if is_paused else frames or NOTHING
        return cls(
            frames, has_frame, done=done, first=rows, first_info=info, is_restart=not is_masked
        )

    @property
    def is_full_reset(self) -> bool:
        """After a partial reset the other envs' images are stale. The next move shows them all."""
        is_reset = self.moved is None and self.first is not None and self.frames is not None
        return is_reset and all_of(self.first) and any_of(self.has_frame)
