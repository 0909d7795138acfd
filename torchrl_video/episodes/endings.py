"""Makes the episodes of a dataset fit to follow each other, as they do in a replay buffer."""

from collections.abc import Iterable

import torch
from torch import Tensor

from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episodes.batches import HAS_OBSERVATION, done_keys, truncation_of


class Endings:
    """A buffer takes the same keys from each episode, so all get the marks that one has."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._has_filler = self._has_truncation = False
        for manifest in manifests:
            self._has_filler |= not manifest.has_last_observation
            self._has_truncation |= manifest.truncated

    def mark(self, tensors: dict[Key, Tensor], is_last: Tensor) -> None:
        """A last step that is not done becomes truncated, so that nothing reaches past it."""
        if self._has_filler:
            tensors.setdefault(HAS_OBSERVATION, torch.ones(len(is_last), 1, dtype=torch.bool))
        for key in done_keys(tensors):
            done, truncated = tensors[key], truncation_of(key)
            if self._has_truncation:
                tensors.setdefault(truncated, torch.zeros_like(done))
            is_cut = is_last.view(-1, *[1] * (done.ndim - 1)) & (done == 0)
            done[is_cut] = True
            if truncated in tensors and tensors[truncated].shape == done.shape:
                tensors[truncated][is_cut] = True
