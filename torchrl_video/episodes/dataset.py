"""The episodes that an EpisodeRecorder has stored."""

import copy
import operator
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensordict import TensorDict
from tensordict.utils import NestedKey

from torchrl_video.episodes.entries import as_key
from torchrl_video.episodes.names import episode_folders
from torchrl_video.episodes.storage import EpisodeStorage
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.runs.clip import Clip
from torchrl_video.video import write_video

FOLDER = "episodes"


class EpisodeDataset:
    """Episodes in the order in which they ended. Opening reads no frame and no pickle.

    ``dataset[i]`` is episode ``i`` as ``env.rollout`` gives it, and ``dataset[i, a:b]`` decodes
    only those steps. A damaged episode raises when it is read, and leaves the others alone.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        folder = Path(directory).expanduser().absolute() / FOLDER
        if not folder.is_dir():
            raise FileNotFoundError(
                f"{folder.parent} holds no stored episodes. Pass the directory that an "
                "EpisodeRecorder was given."
            )
        self._episodes = [StoredEpisode(path) for path in episode_folders(folder)]

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[TensorDict]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int | tuple[int, int | slice]) -> TensorDict:
        number, steps = index if isinstance(index, tuple) else (index, slice(None))
        episode = self._episode(number)
        try:
            wanted = range(episode.manifest.steps)[steps]
        except IndexError:
            raise IndexError(f"Episode {number} has {episode.manifest.steps} steps.") from None
        td = episode.rollout(np.array(wanted, np.int64, ndmin=1))
        return td[0] if isinstance(wanted, int) else td

    def filter(self, predicate: Callable[[Clip], bool]) -> Self:
        """The episodes whose `Clip` passes, as in ``lambda e: e.episode_return > 100``."""
        chosen = copy.copy(self)
        chosen._episodes = [episode for episode in self._readable() if predicate(episode.clip)]
        return chosen

    def storage(self) -> EpisodeStorage:
        """All steps, for a TorchRL ``ReplayBuffer`` with any sampler that only reads."""
        episodes = self._readable()
        if not episodes:
            raise ValueError("The dataset is empty, so there is nothing to sample.")
        return EpisodeStorage(episodes)

    def write_video(
        self,
        index: int,
        path: str | os.PathLike[str],
        *,
        key: NestedKey | None = None,
        fps: float | None = None,
        **options: Any,
    ) -> Path:
        """Write an episode's images under ``key``, by default the first, as a playable video."""
        episode = self._episode(index)
        keys, wanted = episode.picture_keys(), None if key is None else as_key(key)
        if not keys or (wanted is not None and wanted not in keys):
            raise KeyError(
                f"Episode {index} has uint8 images under {keys}, and none under {key!r}."
            )
        rate = episode.clip.fps if fps is None else fps
        return write_video(path, episode.pictures(wanted or keys[0]), rate, layout="hwc", **options)

    def __repr__(self) -> str:
        return f"EpisodeDataset({len(self)} episodes)"

    def _episode(self, index: int) -> StoredEpisode:
        if not hasattr(index, "__index__"):
            raise TypeError(f"Index one episode, as in [3] or [3, 10:20], got {index!r}.")
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no episode {index}; the dataset has {len(self)}.")
        return self._episodes[index]

    def _readable(self) -> list[StoredEpisode]:
        readable = []
        for episode in self._episodes:
            try:
                episode.check_sizes()
            except ValueError as error:
                warnings.warn(f"An episode is left out: {error}", stacklevel=3)
            else:
                readable.append(episode)
        return readable
