"""The usable steps of some episodes, end to end, and each with the same entries."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import Key, outside_next
from torchrl_video.episode_files.manifest import Changes
from torchrl_video.episodes.batches import HAS_OBSERVATION, Steps, piece_size, read_steps
from torchrl_video.episodes.endings import Endings
from torchrl_video.episodes.kinds import Kind, all_kinds, check_nesting, widened
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.episodes.table import Table

_WIDEST_STATE = 8192  # Bytes. What is wider stays compressed.


class JoinedEpisodes:
    """A batch of states touches hundreds of files, so they are copied into one `Table`.

    That happens for each episode when it is first asked for.

    Attributes:
        starts: Each episode's first step, and the number of all.
        kinds: Of every tensor that a step has.
    """

    def __init__(self, episodes: Sequence[StoredEpisode], cache: Path | None) -> None:
        check_nesting(episodes)
        self.episodes, self._cache = list(episodes), cache
        manifests = [episode.manifest for episode in episodes]
        self.starts = np.cumsum([0, *(manifest.usable_steps for manifest in manifests)])
        self._endings = Endings(manifests)
        empty = {key: kind.full(0, False) for key, kind in all_kinds(episodes).items()}
        self._endings.mark(empty, torch.zeros(0, dtype=torch.bool))
        self.kinds = {key: Kind(each.dtype, tuple(each.shape[1:])) for key, each in empty.items()}
        self._groups = {key: shape for each in manifests for key, shape in each.groups.items()}
        keys = dict.fromkeys(key for manifest in manifests for key in manifest.objects)
        self._objects = {key: self._changes(key) for key in keys}
        images = {image.key for manifest in manifests for image in manifest.layout.images}
        states = {
            key: kind
            for key, kind in self.kinds.items()
            if 0 < kind.width <= _WIDEST_STATE and outside_next(key) not in images
        }
        self._table = Table(states, len(self), len(episodes))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def owners(self, steps: Steps) -> Steps:
        return self.starts.searchsorted(steps, side="right") - 1

    def entries(self, steps: Steps, keys: Collection[Key]) -> Entries:
        """The tensors under ``keys``, and all that is no tensor."""
        objects = {key: changes.at(steps.tolist()) for key, changes in self._objects.items()}
        for key in objects.keys() & self.kinds.keys():  # Only some episodes have it as a tensor.
            owners, values = self.owners(steps).tolist(), self.tensors(steps, [key])[key].tolist()
            for row, owner in enumerate(owners):
                if key in self.episodes[owner].manifest.layout.entries:
                    objects[key][row] = values[row]
        return Entries(self.tensors(steps, keys), objects, self._groups)

    def tensors(self, steps: Steps, keys: Collection[Key]) -> dict[Key, Tensor]:
        table = self._table
        others = [key for key in keys if key not in table.kinds]
        if len(others) < len(keys):
            owners = self.owners(steps)
            for number in set(owners[~table.is_filled[owners]].tolist()):
                self._fill(number)
        decoded = self._decode(steps, others) if others else {}
        return {key: decoded[key] if key in decoded else table.read(key, steps) for key in keys}

    def _fill(self, number: int) -> None:
        first, end = self.starts[number : number + 2].tolist()
        size = piece_size(self.episodes[number])
        for start in range(first, end, size):
            steps = np.arange(start, min(end, start + size))
            self._table.write(start, self._decode(steps, self._table.kinds))
        self._table.is_filled[number] = True

    def _decode(self, steps: Steps, keys: Collection[Key]) -> dict[Key, Tensor]:
        """From the episodes' own files. What an episode lacks is zero."""
        owners = self.owners(steps)
        own = steps - self.starts[owners]
        found = read_steps(self.episodes, owners, own, keys.__contains__, self._cache).tensors
        for key in keys:
            kind, usual = self.kinds[key], key == HAS_OBSERVATION
            found[key] = (
                widened(key, found[key], kind.dtype)
                if key in found
                else kind.full(len(steps), usual)
            )
        self._endings.mark(found, torch.from_numpy(steps + 1 == self.starts[owners + 1]))
        return {key: found[key] for key in keys}

    def _changes(self, key: Key) -> Changes:
        steps, values = [], []
        for episode, start in zip(self.episodes, self.starts.tolist(), strict=False):
            own = episode.manifest.objects.get(key, Changes((), ()))
            steps += [start, *(start + step for step in own.steps)]
            values += [None, *own.values]
        return Changes(steps, values)
