"""The EpisodeRecorder transform."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from tensordict.utils import NestedKey
from torchrl.envs import Transform

from torchrl_video.episodes.dataset import FOLDER
from torchrl_video.recorders.archive import Archive
from torchrl_video.recorders.base import DataRecorder, Handle
from torchrl_video.recorders.interrupts import between_steps
from torchrl_video.recorders.keep import Keep, parse_keep
from torchrl_video.recorders.schedule import Trigger, parse_trigger
from torchrl_video.recorders.settings import parse_env_indices, parse_keys
from torchrl_video.recorders.shared import SharedState
from torchrl_video.recorders.survey import survey
from torchrl_video.recorders.transitions import TransitionStream
from torchrl_video.runs.folder import make_run_folder


@dataclass(frozen=True)
class _Settings:
    folder: Path
    in_keys: tuple[NestedKey, ...] | None
    env_indices: tuple[int, ...] | None
    trigger: Trigger | None
    keep: Keep


class _State(SharedState[_Settings, TransitionStream]):
    def start_over(self) -> None:
        super().start_over()
        self.archive = Archive(self.settings.folder, self.settings.keep)
        self.dispatch = self.archive.dispatch

    def close(self, transform: Transform | None = None, wait: bool = True) -> None:
        self.end(self.closed_by(transform), closing=True, wait=wait)

    def end(self, streams: list[TransitionStream], closing: bool, wait: bool = True) -> None:
        with self.lock:
            for stream in streams:
                stream.end(closing)
            self.archive.deliver(end_contest=True, wait=wait)

    def _new_observer(self, transform: Transform | None) -> TransitionStream:
        settings, facts = self.settings, survey(transform, rendered=False)
        return TransitionStream(
            self.archive, facts, settings.in_keys, settings.env_indices, settings.trigger
        )


class EpisodeRecorder(DataRecorder):
    """Stores each episode of each env as whole transitions, for an `EpisodeDataset`.

    uint8 images are stored once, as lossless video. Other tensors keep their dtype and bits.
    Put it after the transforms whose results should be stored.

    Args:
        directory: Any number of processes may write into one.
        in_keys: Store only these entries, with the actions, rewards and done flags.
        env_indices: Store only these envs, by their flat index in the batch.
        episode_trigger: Says from its number whether to store an episode; an int is every n-th.
        keep: `Best` or `Worst` between two dumps, or a function of the episode's `Clip`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        in_keys: Sequence[NestedKey] | None = None,
        env_indices: Sequence[int] | None = None,
        episode_trigger: Trigger | int | None = None,
        keep: Keep = None,
    ) -> None:
        super().__init__()
        settings = _Settings(
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            env_indices=parse_env_indices(env_indices),
            trigger=parse_trigger("episode_trigger", episode_trigger),
            keep=parse_keep(keep),
            folder=make_run_folder(Path(directory, FOLDER)),
        )
        self._handle = Handle(_State(settings))

    @between_steps()
    def dump(self, suffix: str | None = None, step: int | None = None) -> None:
        """Store the unfinished episodes, marked so, and end the ``keep`` contest.

        Episodes have no name or step; the arguments are for ``Compose.dump``.
        """
        state = cast(_State, self._handle.state)
        state.end(state.observers, closing=False)

    @between_steps()
    def flush(self) -> None:
        """Return once the episodes that have ended are on disk."""
        state = cast(_State, self._handle.state)
        with state.lock:
            state.archive.deliver(end_contest=False, wait=True)
