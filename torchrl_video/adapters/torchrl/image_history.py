"""Reads from the transforms before a recorder what they have made of each image."""

from collections.abc import Iterable, Mapping

from torchrl.envs import CatFrames, ToTensorImage, Transform, VecNorm, VecNormV2

from torchrl_video.arrays.keys import Key, as_key
from torchrl_video.frames.layout import Stack
from torchrl_video.frames.origin import UNKNOWN, Origin


def trace_origins(
    transforms: Iterable[Transform], given: Mapping[Key, Origin]
) -> dict[Key, Origin]:
    """``given`` describes what the first transform gets."""
    origins = dict(given)
    for transform in transforms:
        for source, target in zip(transform.in_keys or (), transform.out_keys or (), strict=False):
            origins[as_key(target)] = _after(transform, origins.get(as_key(source), UNKNOWN))
    return {key: origin for key, origin in origins.items() if origin != UNKNOWN}


def _after(transform: Transform, origin: Origin) -> Origin:
    if isinstance(transform, VecNorm | VecNormV2):
        return origin._replace(is_standardised=True)
    if isinstance(transform, CatFrames) and transform.dim in (-3, -1):
        return origin._replace(stack=Stack(transform.N, transform.dim))
    moves_channels = isinstance(transform, ToTensorImage) and not transform.shape_tolerant
    if moves_channels and origin.stack is not None and origin.stack.dim == -1:
        return origin._replace(stack=origin.stack._replace(dim=-3))
    return origin
