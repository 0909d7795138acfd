"""How the tensors of a step are laid out: images as video frames, the rest as a row of bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchrl_video.episodes.entries import Key
from torchrl_video.frames.geometry import tile
from torchrl_video.frames.layout import guess_layout, is_stacked_last
from torchrl_video.media.encoding import MAX_SIDE, Size

_MIN_SIDE = 8  # Anything smaller is more likely a table than a picture.


class Image(NamedTuple):
    """A uint8 entry that is stored as RGB video, its planes one above the other.

    Attributes:
        channels: The axis that is moved out of the way: -1 or -3 for RGB, -1 for one or four
            channels, which become grey planes, and ``None`` for grey planes as they are.
    """

    key: Key
    shape: tuple[int, ...]
    channels: int | None

    @classmethod
    def of(cls, key: Key, dtype: torch.dtype, shape: Sequence[int]) -> "Image | None":
        if dtype != torch.uint8 or len(shape) < 2 or 0 in shape:
            return None
        layout = guess_layout(shape, "hwc")
        channels = -1 if layout == "hwc" else -3 if layout == "chw" and shape[-3] == 3 else None
        image = cls(key, tuple(shape), channels)
        fits = min(image._planes[-2:]) >= _MIN_SIDE and max(image.size) <= MAX_SIDE
        return image if fits else None

    @property
    def size(self) -> Size:
        return math.prod(self._planes[:-1]), self._planes[-1]

    def to_frames(self, values: Tensor) -> Tensor:
        """``(N, *shape)`` to ``(N, H, W, 3)``."""
        if self._is_rgb:
            return values.movedim(self.channels or 0, -1).reshape(-1, *self.size, 3)
        planes = values if self.channels is None else values.movedim(-1, -3)
        return planes.reshape(-1, *self.size, 1).expand(-1, -1, -1, 3)

    def from_frames(self, frames: Tensor) -> Tensor:
        if self._is_rgb:
            return frames.reshape(-1, *self._planes, 3).movedim(-1, self.channels or 0).contiguous()
        planes = frames[..., 0].reshape(-1, *self._planes)
        return (planes if self.channels is None else planes.movedim(-3, -1)).contiguous()

    @property
    def _is_rgb(self) -> bool:
        return self.channels is not None and self.shape[self.channels] == 3

    @property
    def _planes(self) -> tuple[int, ...]:
        """The shape ``(..., H, W)`` without RGB channels."""
        if self.channels is None:
            return self.shape
        rest = list(self.shape)
        count = rest.pop(self.channels)
        return tuple(rest) if count == 3 else (*rest[:-2], count, *rest[-2:])


def to_pictures(values: Tensor) -> Tensor | None:
    """``(N, ...)`` as ``(N, H, W, 3)`` for a person to look at, if they are uint8 images."""
    shape = values.shape[1:]
    if is_stacked_last(shape) and guess_layout(shape, "hwc") == "hw":
        # Frames that are stacked on the channels, each in colour if the count allows it.
        stack = values.unflatten(-1, (-1, 1 if shape[-1] % 3 else 3)).movedim(-2, -4)
        values = tile(stack.flatten(1, -4))
    image = Image.of((), values.dtype, values.shape[1:])
    return None if image is None else image.to_frames(values)


class Column(NamedTuple):
    key: Key
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def row_width(columns: Sequence[Column]) -> int:
    """A multiple of three, so that a row can travel as a line of RGB pixels."""
    return 3 * max(1, -(-sum(column.width for column in columns) // 3))


def pack_rows(columns: Sequence[Column], values: Mapping[Key, Tensor], count: int) -> Tensor:
    """The uint8 ``(count, row_width)`` of ``(count, ...)`` tensors. What is missing is zero."""
    device = next(iter(values.values())).device
    rows = torch.zeros(count, row_width(columns), dtype=torch.uint8, device=device)
    start = 0
    for column in columns:
        value, width = values.get(column.key), column.width
        if value is not None and width:
            if (value.dtype, value.shape[1:]) != (column.dtype, column.shape):
                raise ValueError(
                    f"{column.key} was {column.dtype} of shape {column.shape}, and now is "
                    f"{value.dtype} of shape {tuple(value.shape[1:])}. An entry must keep both "
                    "for a whole episode; cast it where it is written, as in the policy."
                )
            flat = value.flatten()
            if flat.stride(0) != 1:
                flat = flat.new_empty(len(flat)).copy_(flat)
            rows[:, start : start + width] = flat.view(torch.uint8).view(count, width)
        start += width
    return rows


def unpack_rows(columns: Sequence[Column], rows: Tensor) -> dict[Key, Tensor]:
    values, start = {}, 0
    for column in columns:
        value = torch.empty(len(rows), *column.shape, dtype=column.dtype)
        if value.numel():
            value.view(-1).view(torch.uint8).view(len(rows), -1).copy_(
                rows[:, start : start + column.width]
            )
        values[column.key] = value
        start += column.width
    return values
