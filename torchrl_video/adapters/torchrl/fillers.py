"""Tells the filler that stands for a lost observation from a true image."""

from collections.abc import Collection

import torch
from torch import Tensor

from torchrl_video.core.envs import Mask
from torchrl_video.core.options import VideoOptions
from torchrl_video.core.step import Values
from torchrl_video.episodes.entries import Key, quoted
from torchrl_video.frames.layout import as_views, find_layout


def filler_rows(values: Values, done: Mask, options: VideoOptions) -> Mask:
    """Which of the envs that are done have 0, -1 or NaN in place of some camera's image."""
    fillers = done & False
    for key in options.keys:
        if (images := values.images(key)) is None:
            continue
        layout = find_layout(images.rows.shape[1:], options.style.layout, quoted(key))
        views = _rows(as_views(torch.as_tensor(images.rows), layout), done)
        if views.is_floating_point():
            # Transforms may have shifted each channel, or stacked the filler on earlier frames.
            least, most = torch.aminmax(views.float().flatten(2, 3), dim=2)
            is_filler = ~(least < most).flatten(1).all(dim=1)
        else:
            least, most = torch.aminmax(views.float().flatten(2), dim=2)
            is_filler = ((least == most) & (most <= 0)).any(dim=1)
        fillers[done] |= is_filler.cpu().numpy()
    return fillers


def unmarked_filler_rows(
    values: Values, done: Mask, options: VideoOptions, untouched: Collection[Key]
) -> Mask:
    """The same for an env that does not say that it resets itself, where black may be true.

    It is a filler only if the observations that no transform has changed are all 0 or NaN.
    """
    found = (values.get(key) for key in untouched)
    witnesses = [value for value in found if isinstance(value, Tensor) and value.numel()]
    blank = done.copy()
    for value in sorted(witnesses or _images(values, options), key=Tensor.numel):
        rows = _rows(value, blank)
        rows = rows.reshape(len(rows), -1)
        blank[blank.copy()] = ((rows == 0) | (rows != rows)).all(dim=1).cpu().numpy()
        if not blank.any():
            return blank
    return filler_rows(values, blank, options)


def _images(values: Values, options: VideoOptions) -> list[Tensor]:
    found = (values.images(key) for key in options.keys)
    return [torch.as_tensor(images.rows) for images in found if images is not None]


def _rows(values: Tensor, mask: Mask) -> Tensor:
    """A scene has one row, for all envs."""
    return values if len(values) == 1 else values[mask.nonzero()[0].tolist()]
