"""Puts images of different sizes into one picture, each under its name."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.media import lettering
from torchrl_video.media.encoding import Size, check_size

_LABEL = 15
_GAP = 2
_PLAIN_SIDE = 260  # Larger images get larger labels.
_LEAST_SIDE = 64
_MOST_IN_ONE_ROW = 3


class Mosaic:
    """An image is enlarged by the whole number that brings it nearest to the tallest."""

    def __init__(self, names: Sequence[str], sizes: Sequence[Size], font: str | None) -> None:
        self.sizes = list(sizes)
        tallest = max(_LEAST_SIDE, *(height for height, _ in sizes))
        widest = max(tallest, *(width for _, width in sizes))
        zooms = [
            max(1, min(round(tallest / height), 2 * widest // width)) for height, width in sizes
        ]
        label = round(_LABEL * max(1, tallest / _PLAIN_SIDE))
        count = len(sizes)
        columns = count if count <= _MOST_IN_ONE_ROW else math.ceil(math.sqrt(count))
        self._places: list[tuple[int, int, int]] = []
        top = right = 0
        for first in range(0, count, columns):
            line, left = list(zip(sizes, zooms, strict=True))[first : first + columns], 0
            for (_, width), zoom in line:
                self._places.append((top + label, left, zoom))
                right, left = max(right, left + width * zoom), left + width * zoom + _GAP
            top += label + max(height * zoom for (height, _), zoom in line)
        size = (top + top % 2, right + right % 2)
        check_size(size, "Put fewer images into the mosaic, or smaller ones with resize.")
        self._ground = np.full((*size, 3), lettering.BACKGROUND, np.uint8)
        face = lettering.font(label - 3, font)
        for name, (_, width), (top, left, zoom) in zip(names, sizes, self._places, strict=True):
            name = lettering.shorten_key(name, face, width * zoom - _GAP)
            text = lettering.draw([name], face, label, lettering.BRIGHT)[:, : width * zoom - _GAP]
            self._ground[top - label : top, left + _GAP : left + _GAP + text.shape[1]] = text
        self._canvas: Array = None

    def join(self, parts: Sequence[Array]) -> Array:
        """Of uint8 ``(N, H, W, 3)`` each. The result is valid until the next call."""
        parts = [host.as_array(part) if isinstance(part, Tensor) else part for part in parts]
        device = next((part.device for part in parts if isinstance(part, Tensor)), None)
        canvas = self._canvas_for(len(parts[0]), device)
        for part, (top, left, zoom) in zip(parts, self._places, strict=True):
            count, height, width, _ = part.shape
            target = canvas[:, top : top + height * zoom, left : left + width * zoom]
            if device is not None:
                part = host.upload(part, device)
            if zoom == 1:
                target[...] = part
            else:
                wide = part.repeat(zoom, 2) if device is None else part.repeat_interleave(zoom, 2)
                target.reshape(count, height, zoom, width * zoom, 3)[...] = wide[:, :, None]
        return canvas

    def _canvas_for(self, count: int, device: torch.device | None) -> Array:
        canvas = self._canvas
        if canvas is None or len(canvas) < count or isinstance(canvas, Tensor) != bool(device):
            canvas = np.repeat(self._ground[None], count, 0)
            with torch.inference_mode(False):
                canvas = self._canvas = canvas if device is None else host.upload(canvas, device)
        return canvas[:count]
