"""The one way from an observation to RGB pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchrl_video._checks import optional_whole_number
from torchrl_video.arrays.foreign import borrow
from torchrl_video.frames import geometry
from torchrl_video.frames.colormap import LABELS, check_colormap, colour_table
from torchrl_video.frames.layout import check_layout
from torchrl_video.frames.levels import Levels, ValueRange, parse_value_range
from torchrl_video.frames.origin import UNKNOWN, Origin
from torchrl_video.media.encoding import Size, check_size

_PLAIN_MODES = ("RGB", "L", "I", "F")  # Those of Pillow whose arrays hold what is seen.


@dataclass(frozen=True)
class Style:
    """How a user wants each image shown."""

    layout: str | None = None
    value_range: ValueRange = None
    colormap: str | None = None
    center_crop: int | None = None
    resize: Size | float | None = None

    @classmethod
    def parse(
        cls,
        layout: Any = None,
        value_range: Any = None,
        colormap: Any = None,
        center_crop: Any = None,
        resize: Any = None,
    ) -> "Style":
        check_layout(layout)
        check_colormap(colormap)
        style = cls(
            layout,
            parse_value_range(value_range),
            colormap,
            optional_whole_number("center_crop", center_crop or None, 1),
            geometry.parse_resize(resize),
        )
        check_size((style.center_crop or 1,) * 2, "Pass a smaller center_crop.")
        if isinstance(style.resize, tuple):
            check_size(style.resize, "Pass a smaller resize.")
        return style

    def converted_size(self, size: Size) -> Size:
        if self.center_crop:
            size = (self.center_crop, self.center_crop)
        return geometry.resized_size(size, self.resize)


class RGBConverter:
    """Applies a style to the images of one source, and remembers their value range."""

    def __init__(self, style: Style, what: str, origin: Origin = UNKNOWN) -> None:
        self._style = style
        self._what = what
        self._table = None if style.colormap is None else colour_table(style.colormap)
        self._labels = style.colormap == LABELS
        self.levels = Levels(style.value_range, origin, what, is_data=self._table is not None)

    def __call__(self, images: Tensor) -> Tensor:
        """Turn ``(..., H, W, 1 or 3)`` into uint8 ``(..., H', W', 3)``, a view where possible."""
        style = self._style
        if style.center_crop:
            images = geometry.crop_center(images, style.center_crop)
        images = self.levels(images) if self._table is None else self._colour(images, self._table)
        if style.center_crop:
            images = geometry.pad_center(images, style.center_crop)
        if style.resize is not None:
            size = geometry.resized_size((images.shape[-3], images.shape[-2]), style.resize)
            images = geometry.resize_to(images, size, blend=not self._labels)
        return images if images.shape[-1] == 3 else images.expand(*images.shape[:-1], 3)

    def _colour(self, images: Tensor, table: Tensor) -> Tensor:
        if images.shape[-1] != 1:
            raise ValueError(
                f"colormap is for images of one channel, and {self._what} has colours. "
                "Leave colormap out, or give that key a recorder of its own."
            )
        if table.device != images.device:
            table = self._table = table.to(images.device)
        if self._labels and self._style.value_range is None:
            labels = images.long()
            levels = torch.where(labels > 0, (labels - 1) % 255 + 1, 0)
        else:
            levels = self.levels(images).long()
        colours = table[levels.squeeze(-1)]
        return colours.masked_fill_(images.isnan(), 0) if images.is_floating_point() else colours


def as_tensor(images: Any, what: str) -> Tensor:
    """A tensor without grad, from a tensor, an array, a PIL image or a list of those."""
    if isinstance(images, Tensor):
        return images.detach() if images.requires_grad else images
    if isinstance(images, list | tuple) and images:
        parts = [as_tensor(image, what) for image in images]
        if len(shapes := {tuple(part.shape) for part in parts}) > 1:
            raise ValueError(f"{what} holds images of shapes {sorted(shapes)}. Make them alike.")
        return torch.stack(parts)
    if hasattr(images, "__dlpack__") and not isinstance(images, np.ndarray):
        images = borrow(images, what)
        if isinstance(images, Tensor):
            return images
    if isinstance(images, Image.Image) and images.mode.partition(";")[0] not in _PLAIN_MODES:
        images = (images.convert("LA") if images.mode == "La" else images).convert("RGB")
    array = np.asarray(images)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "buifc":
        raise TypeError(f"{what} must be a tensor or an array of numbers, got {images!r:.80}.")
    # torch takes no read-only memory and no negative strides, which a flipped render has.
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
