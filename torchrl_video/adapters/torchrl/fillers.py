"""Tells the filler that TorchRL puts in place of a lost observation from a true image."""

import torch

from torchrl_video.core.envs import Mask
from torchrl_video.core.options import VideoOptions
from torchrl_video.core.step import Values
from torchrl_video.episodes.entries import quoted
from torchrl_video.frames.layout import as_views, find_layout


def filler_rows(values: Values, done: Mask, options: VideoOptions) -> Mask:
    """Which of the envs that are done have 0, -1 or NaN in place of some camera's image."""
    fillers = done & False
    for key in options.keys:
        if (images := values.images(key)) is None:
            continue
        layout = find_layout(images.rows.shape[1:], options.style.layout, quoted(key))
        views = as_views(torch.as_tensor(images.rows), layout)
        if len(views) > 1:
            views = views[torch.from_numpy(done.nonzero()[0]).to(views.device)]
        if views.is_floating_point():
            # Transforms may have shifted each channel, or stacked the filler on earlier frames.
            least, most = torch.aminmax(views.flatten(2, 3), dim=2)
            is_filler = ~(least < most).flatten(1).all(dim=1)
        else:
            least, most = torch.aminmax(views.flatten(2), dim=2)
            is_filler = ((least == most) & (most <= 0)).any(dim=1)
        fillers[done] |= is_filler.cpu().numpy()
    return fillers
