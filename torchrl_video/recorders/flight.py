"""The FlightRecorder transform."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import NestedKey
from torchrl.envs import Transform

from torchrl_video._checks import whole_number
from torchrl_video.episodes.columns import Image
from torchrl_video.frames.levels import Levels
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.sending import send_frames
from torchrl_video.media.encoding import Encoding
from torchrl_video.recorders.base import DataRecorder, Handle
from torchrl_video.recorders.blackbox import BlackBox, Incident
from torchrl_video.recorders.interrupts import between_steps
from torchrl_video.recorders.leaves import as_key
from torchrl_video.recorders.saving import save_tensordict
from torchrl_video.recorders.settings import parse_keys
from torchrl_video.recorders.shared import SharedState
from torchrl_video.recorders.survey import survey
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.source import current_source

MAX_AT_ONCE = 16
"""How many envs are saved when many fail together, as they do when the policy is the cause."""


@dataclass(frozen=True)
class _Settings:
    run: Path
    last: int
    when: Callable[[TensorDictBase], Any] | None
    in_keys: tuple[NestedKey, ...] | None


@dataclass
class _Save:
    clip: Clip
    data: TensorDict
    path: Path | None = None


class _State(SharedState[_Settings, BlackBox]):
    def start_over(self) -> None:
        super().start_over()
        self._unsaved: list[_Save] = []

    def close(self, transform: Transform | None = None, wait: bool = True) -> None:
        with self.lock:
            for box in self.observers:
                box.check()
            self._write()

    def save(self, reason: str, limit: int | None = None) -> list[Path]:
        with self.lock:
            for box in self.observers:
                box.check()
                incidents = box.now(reason)
                self._queue(box, incidents[:limit])
                if limit is not None and len(incidents) > limit:
                    warnings.warn(
                        f"Only {limit} of {len(incidents)} envs are saved for the exception. "
                        "The recorder's save() saves them all.",
                        RuntimeWarning,
                        stacklevel=3,
                    )
            return self._write()

    def _new_observer(self, transform: Transform | None) -> BlackBox:
        settings, facts = self.settings, survey(transform, rendered=False)
        return BlackBox(facts, settings.last, settings.when, settings.in_keys, self._on_faults)

    def _on_faults(self, box: BlackBox, incidents: list[Incident]) -> None:
        # What could not be saved stays in memory, so that has the same limit.
        self._queue(box, incidents[: max(0, MAX_AT_ONCE - len(self._unsaved))])
        first = incidents[0]
        others = f" and in {len(incidents) - 1} more" if incidents[1:] else ""
        try:
            outcome = f"Saved {', '.join(map(str, self._write()))}."
        except Exception as error:
            outcome = f"Saving failed ({error}); save() and close() try again."
        warnings.warn(
            f"{first.reason} at step {first.step} in env {first.row}{others}. {outcome}",
            RuntimeWarning,
            stacklevel=2,
        )

    def _queue(self, box: BlackBox, incidents: list[Incident]) -> None:
        for incident in incidents:
            clip = Clip(
                tag=f"flight_env{incident.row}",
                step=incident.step,
                fps=box.facts.frame_rate or Encoding.fps,
                caption=incident.reason,
                env_index=incident.row,
                source=current_source(box.facts.worker),
            )
            if len(data := box.history(incident)):
                self._unsaved.append(_Save(clip, data))

    def _write(self) -> list[Path]:
        run, paths = self.settings.run, []
        while self._unsaved:
            save = self._unsaved[0]
            wanted = run / "data" / f"{save.clip.tag}_{save.clip.step}.pt"
            save.path = save.path or save_tensordict(save.data, wanted)
            if (frames := _frames(save.data)) is not None:
                send_frames(Destination("mp4", run), save.clip, frames.numpy())
            paths.append(save.path)
            del self._unsaved[0]
        return paths


class FlightRecorder(DataRecorder):
    """Keeps the last steps of every env on their device, and saves them when something goes wrong.

    That is a NaN or infinity in an observation, action or reward; ``when``; an exception that
    leaves its ``with`` block; or `save`. A fault that persists is saved once.

    Args:
        directory: A run folder. It gets ``data/flight_env<i>_<step>.pt`` and, if the observation
            has an image, a clip of the same name.
        last: How many steps to keep.
        when: Takes a transition, and returns a bool or one for each env.
        in_keys: Keep only these entries, with the actions, rewards and done flags.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        last: int = 200,
        when: Callable[[TensorDictBase], Any] | None = None,
        in_keys: Sequence[NestedKey] | None = None,
    ) -> None:
        super().__init__()
        if when is not None and not callable(when):
            raise TypeError(f"when must be a function of a tensordict, got {when!r}.")
        settings = _Settings(
            last=whole_number("last", last, 1),
            when=when,
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            run=make_run_folder(directory),
        )
        self._handle = Handle(_State(settings))

    @between_steps(list)
    def save(self) -> list[Path]:
        """Save the last steps of every env now, and return the data files."""
        return cast(_State, self._handle.state).save("save() was called")

    def dump(self, suffix: str | None = None, step: int | None = None) -> None:
        """Save the faults that an accelerator has not reported yet, and nothing else."""
        self.close()

    def __exit__(self, *exception: object) -> None:
        error = exception[1]
        if error is None:
            self.close()
            return
        try:
            cast(_State, self._handle.state).save(f"{type(error).__name__}: {error}", MAX_AT_ONCE)
        except Exception as failure:  # It must not hide the exception that is on its way.
            warnings.warn(f"The last steps could not be saved: {failure}", RuntimeWarning, 2)


def _frames(data: TensorDict) -> torch.Tensor | None:
    """The image after each step: ``"pixels"``, or else the first uint8 image."""
    if "completed" in data:
        data = data[data["completed"]]
    result = data.get("next", None)
    if result is None or not len(data):
        return None
    entries = sorted(result.items(True, True), key=lambda item: as_key(item[0])[-1] != "pixels")
    for key, values in entries:
        if values.dtype != torch.uint8 and as_key(key)[-1] == "pixels":
            values = _to_uint8(values)
        if (image := Image.of(as_key(key), values.dtype, values.shape[1:])) is not None:
            return image.to_frames(values)
    return None


def _to_uint8(values: torch.Tensor) -> torch.Tensor:
    """A fault may have put anything in the last frames, so the first one sets the range."""
    try:
        return torch.stack(list(map(Levels(None, None, "pixels"), values)))
    except ValueError:
        return torch.stack(list(map(Levels("auto", None, "pixels"), values)))
