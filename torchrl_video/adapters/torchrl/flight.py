"""The FlightRecorder transform."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensordict import TensorDictBase
from tensordict.utils import NestedKey

from torchrl_video._checks import optional_whole_number, whole_number
from torchrl_video._warnings import warn
from torchrl_video.adapters.torchrl.base import RecorderTransform
from torchrl_video.adapters.torchrl.faults import find_faults
from torchrl_video.adapters.torchrl.saving import save_entries
from torchrl_video.arrays.keys import parse_keys
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.sinks.flight import FlightOptions, FlightSink, SaveRequest
from torchrl_video.sinks.video.options import Later, parse_later


class FlightRecorder(RecorderTransform):
    """Keeps the last steps of every env, and saves them when something goes wrong.

    That is a NaN or infinity in an observation, action or reward; a NaN in anything else that the
    policy wrote; ``when``; an exception that ends the program or leaves its ``with`` block; or
    `save`. A fault that persists is saved once.

    Args:
        directory: A run folder. It gets ``data/flight_env<i>_<step>.pt`` and, if the observation
            has an image, a clip of the same name.
        last: How many steps to keep.
        when: Takes a transition, and returns a bool or one for each env.
        in_keys: Keep only these entries, with the actions, rewards and done flags.
        max_saves: After so many faults it warns, and saves no more by itself. ``None`` is no limit.
        render_later: Draws the clip from states, as for `VideoRecorder`. A function gets the
            env's one observation, or else a dict of them all.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        last: int = 200,
        when: Callable[[TensorDictBase], Any] | None = None,
        in_keys: Sequence[NestedKey] | None = None,
        max_saves: int | None = 64,
        render_later: Later | None = None,
    ) -> None:
        super().__init__()
        if when is not None and not callable(when):
            raise TypeError(f"when must be a function of a tensordict, got {when!r}.")
        options = FlightOptions(
            last=whole_number("last", last, 1),
            max_saves=optional_whole_number("max_saves", max_saves, 0),
            find_faults=partial(find_faults, when),
            save=partial(save_entries, dim_name="time"),
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            run=make_run_folder(directory),
            later=parse_later(render_later),
        )
        self._start(RecorderCore(FlightSink, options))

    def save(self) -> list[Path]:
        """Save the last steps of every env now, and return the data files."""
        return self._save(SaveRequest("save() was called", None))

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """Save the faults that an accelerator has not reported yet, and nothing else."""
        self._handle.core.dump(waits=wait)

    def __exit__(self, *exception: object) -> None:
        error = exception[1]
        if not isinstance(error, BaseException):
            self.close()
            return
        try:
            self._save(SaveRequest.after(error))
        except Exception as failure:  # It must not hide the exception that is on its way.
            warn(f"The last steps could not be saved: {failure}", RuntimeWarning)

    def _check_batched_worker_compat(self) -> None:
        warn(
            "A FlightRecorder inside the workers of a batched env sees only the action of what the "
            "policy writes, and in a ParallelEnv no exception of the training process. To catch "
            "those faults too, append it to the batched env."
        )

    def _save(self, request: SaveRequest) -> list[Path]:
        saved = self._handle.core.dump(request=request)
        return [file for file in saved if not isinstance(file, Clip)]
