"""Tells the filler that stands for a lost observation from a true image."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import may_be_set, on_host
from torchrl_video.core.step import Values
from torchrl_video.frames.layout import as_views, find_layout
from torchrl_video.sinks.video.options import VideoOptions


def filler_rows(values: Values, done: Array, options: VideoOptions) -> Array:
    """Which of the envs that are done have 0, -1 or NaN in place of some camera's image."""
    fillers = done & False
    for key in options.keys:
        if (images := values.images(key)) is not None:
            layout = find_layout(images.rows.shape[1:], options.styles.of(key).layout, quoted(key))
            fillers = fillers | _among(
                done, as_views(torch.as_tensor(images.rows), layout), _is_filler
            )
    return fillers


def unmarked_filler_rows(
    values: Values, done: Array, options: VideoOptions, untouched: Collection[Key]
) -> Array:
    """The same for an env that does not say that it resets itself, where black may be true.

    It is a filler only if the observations that no transform has changed are all 0 or NaN.
    """
    found = (values.get(key) for key in untouched)
    witnesses = [value for value in found if isinstance(value, Tensor) and value.numel()]
    for value in sorted(witnesses or _images(values, options), key=Tensor.numel):
        if not may_be_set(done := _among(done, value, _is_blank)):
            return done
    return filler_rows(values, done, options)


def _among(done: Array, values: Tensor, test: Callable[[Array], Array]) -> Array:
    """Which of the envs that are done pass a test. On an accelerator, all are put to it."""
    if isinstance(done, Tensor):
        return done & host.upload(test(values), done.device)
    # A scene has one row, for all envs.
    rows = host.as_numbers(values) if len(values) == 1 else host.take(host.as_numbers(values), done)
    passed = done.copy()
    passed[done] = on_host(test(rows))
    return passed


def _is_blank(rows: Array) -> Array:
    rows = rows.reshape(len(rows), -1)
    if isinstance(rows, Tensor):
        return ~(rows.nan_to_num() if rows.is_floating_point() else rows).any(1).bool()
    return ~(np.nan_to_num(rows) if rows.dtype.kind == "f" else rows).any(1)


def _is_filler(rows: Array) -> Tensor:
    views = torch.as_tensor(rows)
    if views.is_floating_point():
        # Transforms may have shifted each channel, or stacked the filler on earlier frames.
        least, most = torch.aminmax(views.flatten(2, 3), dim=2)
        return ~(least < most).flatten(1).all(dim=1)
    views = views if views.dtype is torch.uint8 else views.float()
    least, most = torch.aminmax(views.flatten(2), dim=2)
    return ((least == most) & (most <= 0)).any(dim=1)


def _images(values: Values, options: VideoOptions) -> list[Tensor]:
    found = (values.images(key) for key in options.keys)
    return [torch.as_tensor(images.rows) for images in found if images is not None]
