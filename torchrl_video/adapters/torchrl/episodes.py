"""The EpisodeRecorder transform."""

import os
from collections.abc import Sequence
from pathlib import Path

from tensordict.utils import NestedKey

from torchrl_video.adapters.torchrl.base import Recorder
from torchrl_video.core.keep import Keep, parse_keep
from torchrl_video.core.options import Trigger, parse_env_indices, parse_keys, parse_trigger
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.data.episodes import EpisodeOptions, EpisodeSink
from torchrl_video.episodes.dataset import FOLDER
from torchrl_video.runs.folder import make_run_folder


class EpisodeRecorder(Recorder):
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
        options = EpisodeOptions(
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            env_indices=parse_env_indices(env_indices),
            trigger=parse_trigger("episode_trigger", episode_trigger),
            keep=parse_keep(keep),
            folder=make_run_folder(Path(directory, FOLDER)),
        )
        self._start(RecorderCore(EpisodeSink, options))

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """End the ``keep`` contest, and store the running episodes as far as they have come.

        Each is replaced by the whole episode when that ends. With ``split=False`` they are not
        stored until then. Episodes have no name or step; those arguments are for ``Compose.dump``.
        """
        self._handle.core.dump(waits=wait, splits=split)

    def flush(self) -> None:
        """Return once the episodes that have ended are on disk."""
        self._handle.core.flush()
