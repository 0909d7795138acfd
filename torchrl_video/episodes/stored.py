"""Reads steps of one stored episode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDict

from torchrl_video.episodes.columns import Image, row_width, to_pictures, unpack_rows
from torchrl_video.episodes.entries import Entries, Key, outside_next
from torchrl_video.episodes.manifest import NAME, ROWS, Manifest, fingerprint, video_name
from torchrl_video.episodes.names import successor
from torchrl_video.episodes.tensordicts import to_tensordict
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.reader import read_at
from torchrl_video.runs.clip import Clip

Steps = NDArray[np.int64]
T = TypeVar("T")


class StoredEpisode:
    """One that is damaged can be listed, and raises when it is read.

    The copy of a running episode may be replaced at any time, and is then read from its successor.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._damage: str | None = None
        self._checked: set[str] = set()
        self._successor: StoredEpisode | None = None
        while True:
            try:
                self._manifest = Manifest.read(self.folder)
                return
            except ValueError as error:
                if (newer := successor(self.folder)) is None:
                    self._damage = str(error)
                    return
                self.folder = newer

    @property
    def manifest(self) -> Manifest:
        if self._damage is not None:
            raise ValueError(self._damage)
        return self._manifest

    @property
    def clip(self) -> Clip:
        path = self.folder / video_name(0) if self.manifest.images else None
        return replace(self.manifest.clip, path=path)

    def read(self, steps: Steps, only: Key | None = None) -> Entries:
        """The transitions at ``steps``, in any order. With ``only``, no other image is decoded."""
        with self._blamed():
            return self._latest(lambda episode: episode._read(steps, only))

    def rollout(self, steps: Steps) -> TensorDict:
        """The same, as ``env.rollout`` gives them."""
        with self._blamed():
            return to_tensordict(self.read(steps), len(steps)).refine_names("time")

    def picture_keys(self) -> list[Key]:
        """The entries that are images. The smaller ones among them are stored as columns."""
        columns = {column.key: column for column in self.manifest.columns}
        small = [
            key
            for key, dtype, shape in columns.values()
            if ("next", *key) in columns
            and (dtype, len(shape)) == (torch.uint8, 3)
            and to_pictures(torch.zeros(1, *shape, dtype=dtype)) is not None
        ]
        return [*(image.key for image in self.manifest.images), *small]

    def pictures(self, key: Key) -> Iterator[Pixels]:
        """The image before the first step and after each, for a person to look at."""
        for steps in np.array_split(np.arange(self.manifest.steps), -(-self.manifest.steps // 64)):
            values = self.read(steps, key).tensors
            images = torch.cat([values[key][: int(steps[0] == 0)], values["next", *key]])
            pictures = to_pictures(images)
            assert pictures is not None
            yield from pictures.numpy()

    def _latest(self, read: Callable[["StoredEpisode"], T]) -> T:
        try:
            return read(self._successor or self)
        except (OSError, ValueError):
            folder = successor((self._successor or self).folder)
            if folder is None:
                raise
        self._successor = StoredEpisode(folder)
        return self._latest(read)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise ValueError(
                f"{self.folder / NAME} does not describe its episode's files ({error!r:.200}). "
                "Restore it, or delete its folder."
            ) from error

    def _read(self, steps: Steps, only: Key | None) -> Entries:
        manifest = self.manifest
        shape = (manifest.steps, row_width(manifest.columns))
        rows = np.memmap(self.file(ROWS), np.uint8, "r", shape=shape)[steps]
        values = unpack_rows(manifest.columns, torch.from_numpy(rows))
        if manifest.truncated:
            _mark_truncation(values, torch.from_numpy(steps == manifest.steps - 1))
        # Frame t is the image before step t, and also the one after step t - 1.
        frames, places = np.unique(np.concatenate([steps, steps + 1]), return_inverse=True)
        before, after = torch.from_numpy(places).view(2, -1)
        for number, image in enumerate(manifest.images):
            if only is not None and outside_next(only) != image.key:
                continue
            decoded = self._decode(number, image, frames)
            values[image.key], values["next", *image.key] = decoded[before], decoded[after]
        objects = {key: [kept[step] for step in steps] for key, kept in manifest.objects.items()}
        return Entries(values, objects, manifest.groups)

    def check_sizes(self) -> None:
        """Raise for the damage that shows without reading a file."""
        self._latest(lambda e: [e.file(name, thorough=False) for name in e.manifest.files])

    def file(self, name: str, thorough: bool = True) -> Path:
        """The path of one of the episode's files, which is checked on first use."""
        path = self.folder / name
        size, crc = self.manifest.files[name]
        is_whole = path.is_file() and path.stat().st_size == size
        if is_whole and thorough and name not in self._checked:
            is_whole = fingerprint(path) == (size, crc)
            self._checked |= {name} if is_whole else set()
        if not is_whole:
            raise ValueError(
                f"{path} is missing, cut or damaged. Restore it, or delete its episode's folder."
            )
        return path

    def _decode(self, number: int, image: Image, indices: Steps) -> torch.Tensor:
        path = self.file(video_name(number))
        frames = np.empty((0, *image.size, 3), np.uint8)
        for place, frame in enumerate(read_at(path, indices.tolist())):
            if frame.shape != frames.shape[1:]:
                raise ValueError(f"{path} does not hold images of shape {image.shape}.")
            if not place:  # Only now is it known that the size is true.
                frames = np.empty((len(indices), *frame.shape), np.uint8)
            frames[place] = frame
        return image.from_frames(torch.from_numpy(frames))


def _mark_truncation(values: dict[Key, torch.Tensor], is_last: torch.Tensor) -> None:
    for key, done in list(values.items()):
        if key[0] == "next" and key[-1] == "done":
            done[is_last] = True
            values.setdefault((*key[:-1], "truncated"), torch.zeros_like(done))[is_last] = True
