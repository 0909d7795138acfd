"""TorchRL's specs as the spaces that a stored episode keeps."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torchrl.data import Binary, Categorical, MultiCategorical, OneHot

from torchrl_video.arrays.keys import Key, as_key
from torchrl_video.episode_files.spaces import Space, box, space


def describe_specs(specs: Any) -> Iterator[Space]:
    """Of a ``Composite``, for one env of its batch."""
    for name in specs.keys(True, True):
        described = space(key := as_key(name), "Box")
        with suppress(RuntimeError, TypeError, IndexError):  # As for agents that differ.
            described = _describe(key, specs[name], specs.ndim)
        yield described


def _describe(key: Key, spec: Any, batch_dims: int) -> Space:
    shape = spec.shape[batch_dims:]
    limits: Any = getattr(spec, "space", None)
    if type(spec) is OneHot and len(shape) == 1:
        return space(key, "OneHot", n=limits.n)
    if type(spec) is Binary:
        return space(key, "MultiBinary")
    if type(spec) is Categorical and limits.n > 0:
        if shape.numel() == 1:
            return space(key, "Discrete", n=limits.n, start=0)
        return space(key, "MultiDiscrete", nvec=limits.n, start=0)
    if type(spec) is MultiCategorical:
        return space(key, "MultiDiscrete", nvec=_of_one(spec.nvec, spec, batch_dims), start=0)
    if not hasattr(limits, "low"):
        return space(key, "Box")
    return box(key, *(_of_one(bound, spec, batch_dims) for bound in (limits.low, limits.high)))


def _of_one(values: Any, spec: Any, batch_dims: int) -> Any:
    return values.expand(spec.shape)[(0,) * batch_dims].cpu().numpy()
