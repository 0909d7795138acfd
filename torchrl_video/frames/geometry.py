"""Crop, resize and grid, for ``(..., H, W, C)`` tensors."""

import math
from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate, pad

from torchrl_video._checks import positive_number, whole_number
from torchrl_video.arrays.host import as_array
from torchrl_video.media.encoding import Size


def crop_center(images: Tensor, side: int) -> Tensor:
    """A view of the middle ``side`` pixels, or fewer where the image is smaller."""
    for dim in (-3, -2):
        if (excess := images.shape[dim] - side) > 0:
            images = images.narrow(dim, round(excess / 2), side)
    return images


def pad_center(images: Tensor, side: int) -> Tensor:
    """Put black around images that are smaller than ``side``."""
    rows, columns = side - images.shape[-3], side - images.shape[-2]
    if not rows and not columns:
        return images
    return pad(images, (0, 0, columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2))


def parse_resize(resize: Any) -> Size | float | None:
    if resize is None:
        return None
    if isinstance(resize, str) or not hasattr(resize, "__len__"):
        return positive_number("resize", resize)
    if len(resize) != 2:
        raise ValueError(f"resize must be (height, width) or a scale factor, got {resize!r}.")
    height, width = (whole_number("Each side of resize", side, 1) for side in resize)
    return height, width


def resized_size(size: Size, resize: Size | float | None) -> Size:
    if resize is None:
        return size
    if isinstance(resize, tuple):
        return resize
    return max(1, round(size[0] * resize)), max(1, round(size[1] * resize))


def resize_to(images: Tensor, size: Size, blend: bool = True) -> Tensor:
    """Resize uint8 images. Whole-number enlargement repeats pixels, as does ``blend=False``."""
    *lead, height, width, channels = images.shape
    if (height, width) == size:
        return images
    if size[0] % height == 0 and size[1] % width == 0:
        repeats = (*lead, height, size[0] // height, width, size[1] // width, channels)
        return images[..., :, None, :, None, :].expand(repeats).reshape(*lead, *size, channels)
    planes = images.reshape(-1, height, width, channels).movedim(-1, 1)
    if not blend:
        resized = interpolate(planes, size, mode="nearest-exact")
    elif planes.is_cpu:
        resized = interpolate(planes, size, mode="bilinear", antialias=True)
    else:  # Accelerators blend only floats.
        resized = interpolate(planes.float(), size, mode="bilinear", antialias=True).round().byte()
    return resized.movedim(1, -1).reshape(*lead, *size, channels)


def grid_shape(count: int, columns: int | None) -> tuple[int, int]:
    columns = min(count, columns or math.ceil(math.sqrt(count)))
    return math.ceil(count / columns), columns


def grid_size(count: int, size: Size, columns: int | None, padding: int) -> Size:
    if count == 1:
        return size
    rows, columns = grid_shape(count, columns)
    return rows * (size[0] + padding) + padding, columns * (size[1] + padding) + padding


def tile(images: Tensor, columns: int | None = None, padding: int = 0) -> Tensor:
    """Lay ``(..., N, H, W, C)`` out in rows as one ``(..., H', W', C)`` image, blanks black."""
    *lead, count, height, width, channels = images.shape
    if count == 1:
        return images.squeeze(-4)
    rows, columns = grid_shape(count, columns)
    size = grid_size(count, (height, width), columns, padding)
    grid = images.new_empty(*lead, *size, channels)
    if padding or count < rows * columns:
        as_array(grid)[...] = 0
    cells = grid[..., padding:, padding:, :].unflatten(-2, (columns, -1)).unflatten(-4, (rows, -1))
    target, source = as_array(cells.transpose(-4, -3)[..., :height, :width, :]), as_array(images)
    full, rest = divmod(count, columns)
    shape = (*lead, full, columns, height, width, channels)
    target[..., :full, :, :, :, :] = source[..., : count - rest, :, :, :].reshape(shape)
    if rest:
        target[..., full, :rest, :, :, :] = source[..., count - rest :, :, :, :]
    return grid
