"""What is known of some images, apart from their values."""

from typing import NamedTuple

from torchrl_video.frames.layout import Stack

Bounds = tuple[float, float]


class Origin(NamedTuple):
    """
    Attributes:
        bounds: Those in the env's spec, if it has real ones.
        is_depth: Their key says that they are distances.
        is_standardised: A transform has given each pixel a mean of 0 and a variance of 1.
        stack: A transform has joined several frames into each.
    """

    bounds: Bounds | None = None
    is_depth: bool = False
    is_standardised: bool = False
    stack: Stack | None = None


UNKNOWN = Origin()


def names_depth(key: tuple[str, ...]) -> bool:
    return any(word in "/".join(key).lower() for word in ("depth", "distance"))
