"""The images of a stored episode, for a person to look at."""

from collections.abc import Iterator

import torch

from torchrl_video.arrays.keys import Key, outside_next
from torchrl_video.episodes.batches import in_pieces
from torchrl_video.episodes.columns import to_pictures
from torchrl_video.episodes.stored import StoredEpisode
from torchrl_video.media.pixels import Pixels


def picture_keys(episode: StoredEpisode) -> list[Key]:
    """The videos come first. Very small images are stored in other ways."""
    layout = episode.manifest.layout
    small = [
        key
        for key, dtype, shape in layout.entries.values()
        if ("next", *key) in layout.entries
        and (dtype, len(shape)) == ("uint8", 3)
        and to_pictures(torch.zeros(1, *shape, dtype=torch.uint8)) is not None
    ]
    return list(dict.fromkeys([*(image.key for image in layout.images), *small]))


def pictures(episode: StoredEpisode, key: Key) -> Iterator[Pixels]:
    """The image before the first step and after each."""
    for steps, piece in in_pieces(episode, lambda other: outside_next(other) == key):
        images = torch.cat(
            [piece.tensors[key][: int(steps[0] == 0)], piece.tensors[("next", *key)]]
        )
        frames = to_pictures(images)
        assert frames is not None
        yield from frames.numpy()
