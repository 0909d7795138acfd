"""Turns the images of the watched envs into the pictures of a clip."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.arrays.masks import Mask, all_of, any_of, unless_empty
from torchrl_video.core.envs import EnvInfo
from torchrl_video.encoder.job import Shape
from torchrl_video.frames.geometry import grid_shape, grid_size, tile
from torchrl_video.frames.layout import Stack, as_views, find_layout, is_stacked_last
from torchrl_video.frames.rgb import RGBConverter, Style
from torchrl_video.media.encoding import Size, check_size
from torchrl_video.overlays.layout import OverlayField, OverlayLayout
from torchrl_video.sinks.video.options import VideoOptions

Warn = Callable[[Warning], None]
Rows = NDArray[np.intp] | None

_UINT8 = np.dtype(np.uint8)
_PLAYS_EVERYWHERE = (2304, 4096)


class Camera:
    """One key of the observation.

    An env has several *views* when its image has leading dimensions, such as one for each agent.

    Args:
        is_part: It is one of a mosaic, which takes a picture of each env.

    Attributes:
        held: A copy of each env's last true image, for clips that learn later that they need it.
    """

    def __init__(
        self, key: Key, options: VideoOptions, info: EnvInfo, warn: Warn, is_part: bool = False
    ) -> None:
        self.key, self._style = key, options.styles.of(key)
        origin = info.origin(key)
        self.to_rgb = RGBConverter(self._style, quoted(key), origin)
        self.held: Array = None
        self.shape: Shape = (0, 0)
        self._options = options
        self._is_grid = options.grid.is_used(info.in_env)
        self._keeps_envs_apart = is_part or options.timing.per_env
        self._fields: tuple[OverlayField, ...] = ()
        self._learnt: tuple[int, ...] | None = None
        self._stack = origin.stack if self._style.layout is None else None
        self._as_views: Callable[[Tensor], Tensor]
        self._columns: int | None = None
        self._cells: tuple[int, ...] | None = None
        self._is_ready = self._has_doubted_size = False
        self._warn = warn

    def show(self, fields: tuple[OverlayField, ...]) -> None:
        """Make room for this overlay, from the next picture on."""
        self._fields, self._learnt = fields, self._learnt and (0,)

    def hold(self, new: Array, present: Mask | None, rows: Mask) -> Mask | None:
        """Return the rows that had no image, if there are any."""
        shape = (len(new if present is None else present), *new.shape[1:])
        if self.held is not None and type(self.held) is not type(new):
            # The frames of a reset and of a step need not be in the same place.
            if isinstance(new, Tensor):
                self.held = host.upload(self.held, new.device)
            else:
                new = host.upload(new, self.held.device)
        held = self.held
        if (
            held is None
            or (held.shape, held.dtype) != (shape, new.dtype)
            or (isinstance(new, Tensor) and held.device != new.device)
        ):
            with torch.inference_mode(False):
                is_tensor = isinstance(new, Tensor)
                held = self.held = new.new_zeros(shape) if is_tensor else np.zeros(shape, new.dtype)
            if not self._options.timing.per_env:  # A grid needs every tile.
                rows = rows | (present is None)
        if present is None and (len(new) == 1 or all_of(rows)):
            held[...] = new if any_of(rows) else held
        elif any_of(given := rows if present is None else rows & present):
            host.put(held, given, host.take(new, given if present is None else given[present]))
        return None if present is None else unless_empty(rows & ~present)

    def views(self, images: Array) -> Tensor:
        """``(envs, views, H, W, C)``, with the values that the env gave."""
        if images.shape != self._learnt:
            self._learn(images)
        return self._as_views(torch.as_tensor(images))

    def pictures(self, values: Array, rows: Rows) -> Array:
        """uint8 ``(frames, H, W, 3)``: one for each env in ``rows``, one grid, or one a view."""
        if values.shape != self._learnt:
            self._learn(values)
        if rows is not None and len(rows) < len(values):
            values = host.take(values, rows)
        if self._is_ready and (values.dtype is _UINT8 or values.dtype is torch.uint8):
            return values
        if self._cells is not None and values.dtype is _UINT8:
            # The bytes of the grid, in order. The one copy, into the encoder's ring, tiles them.
            return values.reshape(self._cells).swapaxes(2, 3)
        views = self.to_rgb(self._as_views(torch.as_tensor(values)))
        if self._keeps_envs_apart:
            return tile(views)
        if not self._is_grid:
            return views.flatten(0, 1)
        return tile(views.flatten(0, 1).unsqueeze(0), self._columns, self._options.grid.padding)

    def _learn(self, images: Array) -> None:
        """Find the layout of images of a new shape, and refuse what cannot be recorded."""
        style, grid, per_env = self._style, self._options.grid, self._options.timing.per_env
        name, values = quoted(self.key), torch.as_tensor(images)
        layout = self._find_layout(values)
        self._as_views = (
            layout.as_views if isinstance(layout, Stack) else partial(as_views, layout=layout)
        )
        envs, views, height, width, _ = self._as_views(values).shape
        tiles = 1 if not self._is_grid else views if per_env else envs * views
        check_size((height, width), f"Make {name} smaller before the recorder.")
        size = style.converted_size((height, width))
        self._columns = grid.columns_for(tiles, size)
        sent = grid_size(tiles, size, self._columns, grid.padding)
        if envs * views > 1 and not self._is_grid and (self._fields or self._options.curves):
            raise ValueError(
                f"{name} has {envs * views} images for each step, and an overlay or curves cannot "
                "follow them if they take turns in one clip. Pass make_grid=True or per_env=True."
            )
        overlay = self._lay_out(envs, views, size, sent) if self._fields else None
        check_size(
            sent if overlay is None else overlay.size,
            "Record fewer envs with env_indices, or smaller images with resize, which takes "
            "(height, width) or a factor.",
        )
        self._doubt_size(sent if overlay is None else overlay.size)
        is_rgb = layout == "hwc" and values.shape[1:] == (height, width, 3)
        is_plain = is_rgb and style == Style(layout=style.layout)
        self._is_ready, self._cells = is_plain and tiles == 1, None
        lines, columns = grid_shape(tiles, self._columns)
        if is_plain and lines * columns == tiles > 1 and not grid.padding:
            self._cells = (1, lines, columns, height, width, 3)
        self._learnt, self.shape = tuple(values.shape), overlay or sent

    def _doubt_size(self, size: Size) -> None:
        is_large = size[0] > _PLAYS_EVERYWHERE[0] or size[1] > _PLAYS_EVERYWHERE[1]
        if is_large and self._options.encoding.format == "mp4" and not self._has_doubted_size:
            self._has_doubted_size = True
            self._warn(
                UserWarning(
                    f"The video of {quoted(self.key)} is {size[1]}x{size[0]} pixels, and Firefox "
                    "on Windows plays none above 4096x2304. Record fewer envs with env_indices, or "
                    "smaller images with resize."
                )
            )

    def _find_layout(self, values: Tensor) -> str | Stack:
        name, shape, given = quoted(self.key), values.shape[1:], self._style.layout
        if self._stack is not None and self._stack.fits(shape):
            return self._stack
        layout = find_layout(shape, given, name)
        if self._learnt is not None:
            return layout
        if layout == "hw" and is_stacked_last(shape):
            self._warn(
                UserWarning(
                    f"layout='hw' shows {name} as images of {tuple(shape[-2:])} pixels. If "
                    "its frames are stacked on the last dimension, put that dimension first."
                )
            )
        dim = -3 if layout == "chw" else -1
        if given is None and layout != "hw" and shape[dim] == 4:
            self._stack = _stack_of_four(values, dim, name)
            return self._stack or layout
        return layout

    def _lay_out(self, envs: int, views: int, picture: Size, sent: Size) -> OverlayLayout:
        count, grid, font = envs * views, self._options.grid, self._options.font
        if self._options.timing.per_env or envs == 1:
            return OverlayLayout(self._fields, sent, sent, font=font)
        columns = grid_shape(count, self._columns)[1]
        return OverlayLayout(self._fields, picture, sent, count, columns, grid.padding, font)


def _stack_of_four(values: Tensor, dim: int, name: str) -> Stack | None:
    """Four grey frames have the shape of one in RGBA. After a reset they are copies or padding."""
    *older, last = values.float().unbind(dim)
    if (last == last[..., :1, :1]).all():
        return None
    is_clear, is_solid = last == 0, last == last.max()
    is_mask = (is_clear | is_solid).float().mean() > 0.95
    is_cut_out = is_mask and not any(frame[is_clear].any() for frame in older)
    if all((frame == last).all() or not frame.any() for frame in older):
        return None if is_cut_out and dim == -1 and older[2].any() else Stack(4, dim)
    if is_cut_out:
        return None
    are_planes = is_mask and not any(frame[is_solid].any() for frame in older)  # As MinAtar's.
    if not are_planes and (last - older[2]).abs().mean() > (last - last.mean()).abs().mean() / 2:
        return None  # A frame would be much like the one before it.
    layout, order = ("chw", "") if dim == -3 else ("hwc", "put that dimension first and ")
    raise ValueError(
        f"The 4 channels of {name} may be colours, or grey pictures. To show the first "
        f"three as RGB, pass layout={layout!r}. To see each, {order}pass layout='hw'."
    )
