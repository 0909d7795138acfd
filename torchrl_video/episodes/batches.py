"""Reads steps of any stored episodes into one batch, on several threads."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video import system
from torchrl_video._checks import check_read_size
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.host import common_dtype
from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.layout import Column, Layout, Series
from torchrl_video.episode_files.manifest import NAME
from torchrl_video.episodes.columns import from_bytes
from torchrl_video.episodes.kinds import widened
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.media.pixels import Pixels

Steps = NDArray[np.int64]

HAS_OBSERVATION = ("next", "has_observation")

_MAX_THREADS = 8
_STEPS_IN_A_TASK = 64
_LEAST_FOR_THREADS = 1 << 20  # Bytes.


class _Part(NamedTuple):
    """Rising steps of one episode, and their places in the batch."""

    episode: StoredEpisode
    steps: list[int]
    places: list[int]

    def places_of_last_step(self) -> list[int]:
        return self.places[bisect_left(self.steps, self.episode.manifest.steps - 1) :]


def read_steps(
    episodes: Sequence[StoredEpisode],
    owners: Steps,
    steps: Steps,
    decodes: Callable[[Key], bool] = lambda key: True,
    cache: Path | None = None,
) -> Entries:
    """Row i is step ``steps[i]`` of episode ``owners[i]``. What an episode lacks is zero.

    The episodes must agree in their shapes, as `all_kinds` checks.

    Args:
        decodes: Says which images and compressed arrays are wanted.
    """
    order = np.lexsort((steps, owners))
    asked, starts = np.unique(owners[order], return_index=True)
    bounds, places, rising = [*starts.tolist(), len(order)], order.tolist(), steps[order].tolist()
    parts = [
        _Part(episodes[owner], rising[start:end], places[start:end])
        for owner, start, end in zip(asked.tolist(), bounds, bounds[1:], strict=False)
    ] or [_Part(episodes[0], [], [])]

    def layouts() -> list[Layout]:
        return [part.episode.manifest.layout for part in parts]

    while True:  # Again if a running episode has got another layout meanwhile.
        batch, before = _Batch(len(steps), decodes, cache), layouts()
        try:
            for part in parts:
                batch.add(part)
            entries = batch.finish()
        except (KeyError, ValueError):
            if layouts() == before:
                raise
        if layouts() == before:
            return entries


def read_episode(
    episode: StoredEpisode, steps: Steps, decodes: Callable[[Key], bool] = lambda key: True
) -> Entries:
    with episode.blamed():
        return read_steps([episode], np.zeros_like(steps), steps, decodes)


def in_pieces(
    episode: StoredEpisode, decodes: Callable[[Key], bool] = lambda key: True
) -> Iterator[tuple[Steps, Entries]]:
    """All steps, a few at a time."""
    count, size = episode.manifest.steps, piece_size(episode)
    for start in range(0, count, size):
        steps = np.arange(start, min(count, start + size), dtype=np.int64)
        yield steps, read_episode(episode, steps, decodes)


def piece_size(episode: StoredEpisode) -> int:
    return max(1, min(4096, (16 << 20) // episode.manifest.layout.record_width))


def done_keys(keys: Iterable[Key]) -> list[Key]:
    """The env's, and those of its groups."""
    return [key for key in keys if key[0] == "next" and key[-1] == "done"]


def truncation_of(done_key: Key) -> Key:
    return (*done_key[:-1], "truncated")


class _Batch:
    def __init__(self, count: int, decodes: Callable[[Key], bool], cache: Path | None) -> None:
        self._count, self._decodes, self._cache = count, decodes, cache
        self._rows: dict[int, tuple[Layout, Pixels, list[int]]] = {}
        self._series: dict[Column, tuple[Pixels, list[int]]] = {}
        self._tasks: list[Callable[[], None]] = []
        self._entries = Entries()
        self._bytes = 0
        self._truncated: list[int] | None = None
        self._fillers: list[int] | None = None

    def add(self, part: _Part) -> None:
        episode, manifest = part.episode, part.episode.manifest
        layout, objects = manifest.layout, self._entries.objects
        if id(layout) not in self._rows:
            self._reserve(layout.row_width, episode)
            self._rows[id(layout)] = layout, np.zeros((self._count, layout.row_width), np.uint8), []
        _, rows, places = self._rows[id(layout)]
        places += part.places
        episode.latest(lambda latest: latest.read_rows(part.steps, rows, part.places))
        for name, series in layout.files.items():
            self._add_series(part, name, series)
        for key, changes in manifest.objects.items():
            values = objects.setdefault(key, [None] * self._count)
            for place, value in zip(part.places, changes.at(part.steps), strict=True):
                values[place] = value
        self._entries.groups |= manifest.groups
        if manifest.truncated:
            self._truncated = (self._truncated or []) + part.places_of_last_step()
        if not manifest.has_last_observation:
            self._fillers = (self._fillers or []) + part.places_of_last_step()

    def finish(self) -> Entries:
        self._run_tasks()
        tensors = self._entries.tensors
        for layout, rows, places in self._rows.values():
            for column, place in layout.places[: len(layout.columns)]:
                _merge(tensors, column.key, from_bytes(column, rows[:, place]), places)
        for column, (content, places) in self._series.items():
            _merge(tensors, column.key, from_bytes(column, content), places)
        for key in [] if self._truncated is None else done_keys(tensors):
            truncated = tensors.setdefault(truncation_of(key), torch.zeros_like(tensors[key]))
            tensors[key][self._truncated] = truncated[self._truncated] = True
        if self._fillers is not None:
            tensors[HAS_OBSERVATION] = torch.ones(self._count, 1, dtype=torch.bool)
            tensors[HAS_OBSERVATION][self._fillers] = False
        return self._entries

    def _reserve(self, width: int, episode: StoredEpisode) -> None:
        self._bytes += self._count * width
        what = f"{self._count:,} steps, with those of {episode.folder / NAME},"
        check_read_size(self._bytes, what, "Read fewer at once, as in dataset[i, :100]")

    def _add_series(self, part: _Part, name: str, series: Series) -> None:
        """The value after a step is the one before the next, so each key has an offset."""
        targets = []
        for offset, key in enumerate(series.keys):
            if self._decodes(key):
                if (column := series.column._replace(key=key)) not in self._series:
                    self._reserve(column.width, part.episode)
                    self._series[column] = np.zeros((self._count, column.width), np.uint8), []
                content, places = self._series[column]
                places += part.places
                targets.append((offset, content))
        size = _STEPS_IN_A_TASK if self._cache is None else self._count
        for start in range(0, len(part.steps), size) if targets else ():
            steps, places = part.steps[start : start + size], part.places[start : start + size]
            read = partial(self._read, name, steps, places, targets)
            self._tasks.append(partial(part.episode.latest, read))

    def _read(
        self,
        name: str,
        steps: list[int],
        places: list[int],
        targets: list[tuple[int, Pixels]],
        episode: StoredEpisode,
    ) -> None:
        rows: dict[int, list[Pixels]] = {}
        for offset, content in targets:
            indices = [step + offset for step in steps]
            if self._cache is not None:
                episode.read_cached(self._cache, name, indices, content, places)
                continue
            for index, place in zip(indices, places, strict=True):
                rows.setdefault(index, []).append(content[place])
        if indices := sorted(rows):
            decoded = episode.decode(name, indices, (rows[index][0] for index in indices))
            for number, value in enumerate(decoded):
                for other in rows[indices[number]][1:]:
                    other[...] = value

    def _run_tasks(self) -> None:
        """The threads end with the batch, so that the process can be forked."""
        is_large = sum(content.size for content, _ in self._series.values()) > _LEAST_FOR_THREADS
        is_alone = torch.utils.data.get_worker_info() is None
        threads = min(_MAX_THREADS, system.usable_cores()) if is_large and is_alone else 1
        tasks, errors = iter(self._tasks), list[Exception]()

        def work() -> None:
            try:
                for task in tasks:
                    task()
            except Exception as error:
                errors.append(error)

        others = [system.start_thread("batch", work) for _ in self._tasks[1:threads]]
        work()
        for other in others:
            other.join()
        if errors:
            raise errors[0]
        self._tasks = []  # They refer to this object, and would keep its memory.


def _merge(tensors: dict[Key, Tensor], key: Key, values: Tensor, places: Any) -> None:
    """``values`` has a row for each place of the batch, and is zero outside ``places``."""
    if (known := tensors.setdefault(key, values)) is not values:
        known = tensors[key] = widened(key, known, common_dtype(known.dtype, values.dtype))
        known[places] = widened(key, values[places], known.dtype)
