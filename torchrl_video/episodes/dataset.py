"""The episodes that an EpisodeRecorder has stored.

Only what returns their objects imports tensordict or TorchRL, which do things to a process.
"""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from typing_extensions import Self, Unpack

from torchrl_video._checks import check_path
from torchrl_video._warnings import warn
from torchrl_video.arrays.keys import as_key, parse_keys
from torchrl_video.compat.start_method import same_start_method
from torchrl_video.episode_files.manifest import NAME
from torchrl_video.episode_files.names import FOLDER, episode_folders
from torchrl_video.episodes.annotating import annotated
from torchrl_video.episodes.batches import Steps, read_episode
from torchrl_video.episodes.endings import Endings
from torchrl_video.episodes.export.lerobot import Task, write_lerobot
from torchrl_video.episodes.export.minari import write_minari
from torchrl_video.episodes.export.source import Source
from torchrl_video.episodes.filming import chosen_images, frames, mosaic_frames
from torchrl_video.episodes.joined import JoinedEpisodes
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.frames.levels import ValueRange
from torchrl_video.frames.styles import KeyStyles
from torchrl_video.media.encoding import EncodingKeywords
from torchrl_video.media.lettering import check_font
from torchrl_video.overlays.keys import parse_overlay
from torchrl_video.paths import AnyPath, fetch_all
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.folder import make_local_folder
from torchrl_video.runs.outcomes import Outcomes
from torchrl_video.stores.reading import readable
from torchrl_video.video import write_video

if TYPE_CHECKING:
    from tensordict import TensorDictBase
    from tensordict.utils import NestedKey

    from torchrl_video.episodes.storage import EpisodeStorage

Directory = str | os.PathLike[str]


class EpisodeDataset:
    """Episodes in the order in which they ended. Opening reads no frame and no pickle.

    ``dataset[i]`` is episode ``i`` as ``env.rollout`` gives it, and ``dataset[i, a:b]`` decodes
    only those steps. ``dataset[a:b]`` and ``dataset[[i, j]]`` are smaller datasets. A damaged
    episode raises when it is read, and leaves the others alone. Iteration gives episodes for a
    replay buffer, with the steps and endings that they have in `storage`.

    Discarded episodes are left out. One that is discarded later keeps its number here, and is in no
    filter, iteration, new storage or export.

    Args:
        directory: One that a recorder was given, or a list of them, which follow each other.
    """

    def __init__(self, directory: Directory | Sequence[Directory]) -> None:
        self._episodes: list[StoredEpisode] = []
        for given in [directory] if isinstance(directory, str | os.PathLike) else directory:
            if not (folder := readable(given) / FOLDER).is_dir():
                raise FileNotFoundError(
                    f"{folder.parent} holds no stored episodes. Pass the directory that an "
                    "EpisodeRecorder, RecordEpisodes or EpisodeWriter was given, or a list of "
                    "those. For the run of a video recorder, use list_clips."
                )
            if not (folders := episode_folders(folder)):
                warn(f"{folder.parent} has no episodes yet. Close or flush its recorder first.")
            fetch_all(episode / NAME for episode in folders)
            self._episodes += _with_outcomes(folder.parent, list(map(StoredEpisode, folders)))

    @property
    def episodes(self) -> list[Clip]:
        """What each episode says of itself, without decoding any."""
        self._read_labels()
        return [episode.clip for episode in self._episodes]

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[TensorDictBase]:
        episodes = self._kept()
        endings = Endings(episode.manifest for episode in episodes if episode.is_sound)
        return filter(len, map(partial(_read_usable, endings), episodes))

    @overload
    def __getitem__(self, index: int | tuple[int, int | slice]) -> TensorDictBase: ...

    @overload
    def __getitem__(self, index: slice | list[int]) -> Self: ...

    def __getitem__(self, index: Any) -> TensorDictBase | Self:
        if isinstance(index, slice):
            return self._with(self._episodes[index])
        if isinstance(index, list | range) or getattr(index, "ndim", 0) > 0:
            if (numbers := np.asarray(index)).dtype == bool:
                numbers = np.arange(len(self))[numbers]
            return self._with([self._episode(number) for number in numbers.tolist()])
        number, steps = index if isinstance(index, tuple) else (index, slice(None))
        episode = self._episode(number)
        try:
            wanted = range(episode.manifest.steps)[steps]
        except IndexError:
            raise IndexError(f"Episode {number} has {episode.manifest.steps} steps.") from None
        episode.check_sizes()
        td = _read(episode, np.array(wanted, np.int64, ndmin=1))
        return td[0] if isinstance(wanted, int) else td

    def filter(self, predicate: Callable[[Clip], bool]) -> Self:
        """The episodes whose `Clip` passes, as in ``lambda e: e.episode_return > 100``."""
        return self._with([episode for episode in self._readable() if predicate(episode.clip)])

    def storage(
        self, *, cache: Directory | None = None, episode_key: NestedKey | None = None
    ) -> EpisodeStorage:
        """All steps, for a TorchRL ``ReplayBuffer`` with any sampler that only reads.

        Args:
            cache: A folder in which each episode is decoded once, when it is first sampled.
            episode_key: Where each sampled step is to have its episode's place among those sampled.
        """
        episodes = self._readable()
        if not any(episode.manifest.usable_steps for episode in episodes):
            lack = "has no step with its next observation" if episodes else "is empty"
            raise ValueError(f"The dataset {lack}, so there is nothing to sample.")
        label = None if episode_key is None else as_key(episode_key)
        folder = None if cache is None else make_local_folder(cache, "cache")
        with same_start_method():
            from torchrl_video.episodes.storage import EpisodeStorage

            return EpisodeStorage(JoinedEpisodes(episodes, folder), label)

    def write_video(
        self,
        index: int,
        path: str | os.PathLike[str],
        *,
        key: NestedKey | None = None,
        in_keys: Sequence[NestedKey] | None = None,
        mosaic: bool = False,
        fps: float | None = None,
        layout: str | Mapping[NestedKey, str] | None = None,
        value_range: ValueRange | Mapping[NestedKey, ValueRange] = None,
        colormap: str | Mapping[NestedKey, str] | None = None,
        overlay: Sequence[NestedKey] | bool | None = None,
        resize: tuple[int, int] | float | None = None,
        font: str | os.PathLike[str] | None = None,
        **options: Unpack[EncodingKeywords],
    ) -> Any:
        """Write an episode's images under ``key``, by default the first, as a playable video.

        The other arguments are as for `VideoRecorder`. A mosaic without ``in_keys`` has all images.
        The overlay may also name what is in the episode's ``info``.
        """
        check_path("path", path, "The episode's number comes first, and then the path.")
        if key is not None and in_keys is not None:
            raise ValueError("Pass either key or in_keys.")
        named = in_keys if key is None else [key]
        episode, face = self._episode(index), check_font(font)
        episode.check_sizes()
        asked = () if named is None else parse_keys("in_keys", named)
        keys = chosen_images(episode.manifest, asked, mosaic)
        styles = KeyStyles.parse(
            layout=layout, value_range=value_range, colormap=colormap, resize=resize
        )
        styles.check(keys)
        if mosaic:
            video = mosaic_frames(episode, keys, styles, face)
        else:
            video = frames(episode, keys[0], styles.of(keys[0]))
        if drawn := parse_overlay(overlay):
            video = annotated(episode, video, drawn, face)
        rate = episode.clip.fps if fps is None else fps
        return write_video(path, video, rate, layout="hwc", **options)

    def to_lerobot(
        self,
        directory: Directory,
        *,
        fps: int | None = None,
        task: Task = None,
        keys: Sequence[NestedKey] | Mapping[NestedKey, str | None] | None = None,
        lossless: bool = True,
        overwrite: bool = False,
    ) -> Path:
        """Write a LeRobot dataset of format v3.0, and return its folder. It needs pyarrow.

        Args:
            fps: The steps in a second. It is needed if the episodes do not know theirs.
            task: A text, or a function of an episode's `Clip`. By default a stored instruction.
            keys: The entries to export beside the action, by default all that was stored. A dict
                also names their features. Entries with one name are joined.
            lossless: Keep every bit of pictures and depth. Otherwise both become small videos.
            overwrite: Replace an earlier export, once the new one is whole.
        """
        source = Source(self._kept())
        return write_lerobot(source, Path(directory), fps, task, keys, lossless, overwrite)

    def to_minari(
        self, dataset_id: str, *, root: Directory | None = None, overwrite: bool = False
    ) -> Path:
        """Write a Minari dataset with exact pixels, and return its folder. It needs h5py.

        Args:
            root: By default where Minari looks: ``MINARI_DATASETS_PATH`` or ``~/.minari/datasets``.
            overwrite: Replace an earlier export, once the new one is whole.
        """
        return write_minari(Source(self._kept()), dataset_id, root, overwrite)

    def __repr__(self) -> str:
        return f"EpisodeDataset({len(self)} episodes)"

    def _with(self, episodes: list[StoredEpisode]) -> Self:
        chosen = copy.copy(self)
        chosen._episodes = episodes
        return chosen

    def _episode(self, index: int) -> StoredEpisode:
        if not hasattr(index, "__index__"):
            raise TypeError(
                f"Index episodes as in [3], [3, 10:20], [:5] or [[1, 4]], got {index!r}."
            )
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no episode {index}; the dataset has {len(self)}.")
        return self._episodes[index]

    def _read_labels(self) -> None:
        for labels in filter(None, {episode.labels for episode in self._episodes}):
            labels.refresh()

    def _kept(self) -> list[StoredEpisode]:
        self._read_labels()
        return [episode for episode in self._episodes if not episode.is_discarded]

    def _readable(self) -> list[StoredEpisode]:
        readable = []
        for episode in self._kept():
            try:
                episode.check_sizes()
            except ValueError as error:
                warn(f"An episode is left out: {error}")
            else:
                readable.append(episode)
        return readable


def _read_usable(endings: Endings, episode: StoredEpisode) -> TensorDictBase:
    episode.check_sizes()
    return _read(episode, np.arange(episode.manifest.usable_steps), endings)


def _read(episode: StoredEpisode, steps: Steps, endings: Endings | None = None) -> TensorDictBase:
    from torchrl_video.episodes.tensordicts import to_tensordict

    with episode.blamed():
        entries = read_episode(episode, steps)
        if endings is not None:
            endings.mark(entries.tensors, torch.from_numpy(steps == len(steps) - 1))
        return to_tensordict(entries, len(steps)).refine_names("time")


def _with_outcomes(run: AnyPath, episodes: list[StoredEpisode]) -> list[StoredEpisode]:
    """The step of a later dump is only in the ledger, since an episode is never rewritten."""
    sound = [episode for episode in episodes if episode.is_sound]
    clips = [episode.clip for episode in sound]
    outcomes = Outcomes(run, clips)
    for problem in outcomes.labels.problems:
        warn(problem)
    for episode, clip in zip(sound, outcomes.judge(clips), strict=True):
        episode.labels = outcomes.labels
        episode.outcome = {
            "step": clip.step,
            "counted": clip.counted,
            "pending": clip.pending,
            "_goes_on": clip._goes_on,
        }
    return [episode for episode in episodes if not episode.is_discarded]
