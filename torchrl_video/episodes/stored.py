"""The files of one stored episode, checked and opened when they are first needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from torchrl_video._records import changed
from torchrl_video.arrays.keys import quoted
from torchrl_video.episode_files.arrays import ArrayFile
from torchrl_video.episode_files.clips import camera_clip
from torchrl_video.episode_files.layout import ROWS
from torchrl_video.episode_files.manifest import NAME, Manifest, check_file
from torchrl_video.episode_files.names import successor
from torchrl_video.episodes.columns import dtype_of
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.seeking import IndexedVideo
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.labels import Labels

T = TypeVar("T")


class StoredEpisode:
    """One that is damaged can be listed, and raises when it is read.

    The copy of a running episode may be replaced at any time, and is then read from its successor.

    Attributes:
        outcome: The fields of its `Clip` that the run's ledger has.
        labels: Those of its run.
    """

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder
        self.outcome: dict[str, Any] = {}
        self.labels: Labels | None = None
        self._damage: str | None = None
        self._checked: dict[str, AnyPath] = {}
        self._opened: dict[str, IndexedVideo | ArrayFile] = {}
        self._successor: StoredEpisode | None = None
        while True:
            try:
                self._manifest = Manifest.read(self.folder)
                with self.blamed():
                    for column in self._manifest.layout.entries.values():
                        dtype_of(column)
                return
            except ValueError as error:
                if (newer := successor(self.folder)) is None:
                    self._damage = str(error)
                    return
                self.folder = newer

    @property
    def is_sound(self) -> bool:
        return self._damage is None

    @property
    def manifest(self) -> Manifest:
        if self._damage is not None:
            raise ValueError(self._damage)
        return self._manifest

    @property
    def clip(self) -> Clip:
        layout = self.manifest.layout
        name = next(iter(layout.files)) if layout.images else None
        clip = changed(camera_clip(self.folder, self.manifest, name), **self.outcome)
        return clip if self.labels is None else self.labels.applied(clip)

    @property
    def is_discarded(self) -> bool:
        return self.is_sound and self.clip._is_discarded

    def latest(self, read: Callable[["StoredEpisode"], T]) -> T:
        try:
            return read(self._successor or self)
        except (OSError, ValueError):
            folder = successor((self._successor or self).folder)
            if folder is None:
                raise
        self._follow(StoredEpisode(folder))
        return self.latest(read)

    def _follow(self, newer: "StoredEpisode") -> None:
        """A wider dtype has all steps laid out anew. A read that was under way must be repeated."""
        own, layout = self.manifest.layout, newer.manifest.layout
        if lost := own.entries.keys() - layout.entries.keys():
            raise ValueError(
                f"{quoted(min(lost))} of the running episode {newer.folder} is no tensor any more. "
                "Open the dataset again."
            )
        if not layout.extends(own):
            self._manifest = changed(self._manifest, layout=layout)
        self._successor = newer

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise ValueError(
                f"{self.folder / NAME} is damaged, and does not describe its episode's files "
                f"({error!r:.200}). Restore it, or delete its folder."
            ) from error

    def check_sizes(self) -> None:
        """Raise for the damage that shows without reading a file."""
        self.latest(lambda e: [e._check(name, thorough=False) for name in e.manifest.files])

    def file(self, name: str) -> AnyPath:
        """The path of one of the episode's files, which is checked on first use."""
        return self._checked.get(name) or self._checked.setdefault(name, self._check(name, True))

    def open(self, name: str) -> IndexedVideo | ArrayFile:
        """The file of a series."""
        if name not in self._opened:
            path, series = self.file(name), self.manifest.layout.files[name]
            end = self.manifest.files[name][0] if self.manifest.may_grow else None
            opened = (
                IndexedVideo(path, end) if series.image else ArrayFile(path, series.column.width)
            )
            size = series.image and series.image.size
            spare = len(opened) - self.manifest.steps - series.is_paired
            if (
                spare < 0
                or (spare and end is None)
                or (isinstance(opened, IndexedVideo) and opened.size != size)
            ):
                raise ValueError(f"{path} does not hold what {NAME} says, so one is damaged.")
            self._opened[name] = opened
        return self._opened[name]

    def read_rows(self, steps: Sequence[int], target: Pixels, places: Sequence[int]) -> None:
        _read_plain(self.file(ROWS), steps, target, places)

    def decode(
        self, name: str, indices: Sequence[int], targets: Iterable[Pixels]
    ) -> Iterator[Pixels]:
        """Write the bytes of a series' values at rising ``indices``, and yield each target."""
        image, targets = self.manifest.layout.files[name].image, iter(targets)
        for value in self.open(name).read(indices):
            target = next(targets)
            if image is None:
                target[...] = value
            else:
                planes = image.as_planes(target)
                planes[...] = value[..., : planes.shape[-1]].reshape(planes.shape)
            yield target

    def read_cached(
        self, cache: Path, name: str, indices: Sequence[int], target: Pixels, places: Sequence[int]
    ) -> None:
        """Read from a file of bare values in ``cache``, which is made if it is not whole."""
        path = cache / f"{self.folder.name}-{self.manifest.files[name][1]:08x}-{name}.raw"
        try:
            _read_plain(path, indices, target, places)
        except (FileNotFoundError, ValueError):
            count, value = len(self.open(name)), np.empty(target.shape[1], np.uint8)
            with draft_folder(cache) as folder:
                with (folder / name).open("wb") as file:
                    file.writelines(v.data for v in self.decode(name, range(count), repeat(value)))
                (folder / name).replace(path)
            _read_plain(path, indices, target, places)

    def _check(self, name: str, thorough: bool) -> AnyPath:
        return check_file(self.folder / name, self.manifest, thorough)


def _read_plain(
    path: AnyPath, indices: Sequence[int], target: Pixels, places: Sequence[int]
) -> None:
    """Value ``indices[i]`` of a file goes to row ``places[i]``. Neighbours are read together."""
    start, width = 0, target.shape[1]
    with path.open("rb") as file:
        for end in range(1, len(indices) + 1):
            count = end - start
            if (
                end < len(indices)
                and indices[end] - indices[start] == places[end] - places[start] == count
            ):
                continue
            file.seek(indices[start] * width)
            if file.readinto(target[places[start] : places[start] + count].data) != count * width:
                raise ValueError(f"{path} is cut short.")
            start = end
