"""The images of a stored episode, for a person to look at."""

from collections.abc import Iterator

import torch

from torchrl_video.arrays.keys import Key, outside_next
from torchrl_video.episodes.batches import in_pieces
from torchrl_video.episodes.columns import to_pictures
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.media.pixels import Pixels


def observations(episode: StoredEpisode, key: Key) -> Iterator[torch.Tensor]:
    """The value before the first step and after each, a few at a time. The last may be a filler."""
    for steps, piece in in_pieces(episode, lambda other: outside_next(other) == key):
        yield torch.cat([piece.tensors[key][: int(steps[0] == 0)], piece.tensors[("next", *key)]])


def pictures(episode: StoredEpisode, key: Key) -> Iterator[Pixels]:
    """Those `observations`, if they are uint8 images."""
    for images in observations(episode, key):
        frames = to_pictures(images)
        assert frames is not None
        yield from frames.numpy()
