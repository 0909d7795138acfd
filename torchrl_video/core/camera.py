"""Turns the images of the watched envs into the pictures of a clip."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrl_video.core.envs import EnvInfo, Mask, all_of, any_of
from torchrl_video.core.options import VideoOptions
from torchrl_video.core.overlay import overlay_fields
from torchrl_video.core.step import Images, Values
from torchrl_video.encoder.job import Shape
from torchrl_video.episodes.entries import Key, quoted
from torchrl_video.frames.geometry import grid_shape, grid_size, tile
from torchrl_video.frames.host import Array
from torchrl_video.frames.layout import as_views, find_layout, is_stacked_last
from torchrl_video.frames.rgb import RGBConverter, Style
from torchrl_video.media.encoding import Size, check_size
from torchrl_video.overlays.layout import OverlayLayout

Warn = Callable[[Warning], None]

_UINT8 = np.dtype(np.uint8)


class Camera:
    """One key of the observation.

    An env has several *views* when its image has leading dimensions, such as one for each agent.

    Attributes:
        held: A copy of each env's last true image, for clips that learn later that they need it.
    """

    def __init__(self, key: Key, options: VideoOptions, info: EnvInfo, warn: Warn) -> None:
        self.key = key
        self.to_rgb = RGBConverter(options.style, quoted(key), info.bounds.get(key))
        self.held: Images | None = None
        self.shape: Shape = (0, 0)
        self.watched = 1
        self._options = options
        self._is_grid = options.grid.is_used(info.in_env)
        self._fields = overlay_fields(options.overlay, info)
        self._learnt: tuple[int, ...] | None = None
        self._layout = ""
        self._is_ready = False
        self._is_stacked = key in info.stacked_keys
        self._warn = warn

    def hold(self, images: Images, rows: Mask) -> None:
        new = images.rows
        if self.held is None or _kind(self.held.rows) != _kind(new):
            with torch.inference_mode(False):
                empty = torch.empty_like(new) if isinstance(new, Tensor) else np.empty_like(new)
            self.held, rows = Images(empty, images.is_scene), rows | True
        target = self.held.rows
        if all_of(rows) or (len(new) == 1 and any_of(rows)):
            target[...] = new
        elif len(new) > 1:
            target[rows] = new[rows]

    def views(self, images: Images) -> Tensor:
        """``(envs, views, H, W, C)``, with the values that the env gave."""
        if images.rows.shape != self._learnt:
            self._learn(images)
        return as_views(torch.as_tensor(images.rows), self._layout)

    def pictures(self, images: Images, rows: Sequence[int] | None) -> Array:
        """uint8 ``(frames, H, W, 3)``: one for each env in ``rows``, one grid, or one a view."""
        values = images.rows
        if values.shape != self._learnt:
            self._learn(images)
        if rows is not None and len(rows) < len(values):
            values = values[rows]
        if self._is_ready and (values.dtype is _UINT8 or values.dtype is torch.uint8):
            return values
        views = self.to_rgb(as_views(torch.as_tensor(values), self._layout))
        grid = self._options.grid
        if self._options.timing.per_env:
            return tile(views)
        if not self._is_grid:
            return views.flatten(0, 1)
        return tile(views.flatten(0, 1).unsqueeze(0), grid.columns, grid.padding)

    def _learn(self, images: Images) -> None:
        """Find the layout of images of a new shape, and refuse what cannot be recorded."""
        style, grid, per_env = self._options.style, self._options.grid, self._options.timing.per_env
        name, values = quoted(self.key), torch.as_tensor(images.rows)
        if images.is_scene and self.watched > 1 and (per_env or self._fields):
            raise ValueError(
                f"{name} is one image for the whole batch, so per_env and overlay cannot tell the "
                "envs apart. Name the env that it shows in env_indices, as in env_indices=[0]."
            )
        layout = find_layout(values.shape[1:], style.layout, name)
        if style.layout is None and self._learnt is None:
            self._doubt_channels(values, layout)
        elif layout == "hw" and self._learnt is None and is_stacked_last(values.shape[1:]):
            self._warn(
                UserWarning(
                    f"layout='hw' shows {name} as images of {tuple(values.shape[-2:])} pixels. If "
                    "its frames are stacked on the last dimension, put that dimension first."
                )
            )
        envs, views, height, width, _ = as_views(values, layout).shape
        tiles = 1 if not self._is_grid else views if per_env else envs * views
        check_size((height, width), f"Make {name} smaller before the recorder.")
        size = style.converted_size((height, width))
        sent = grid_size(tiles, size, grid.columns, grid.padding)
        overlay = self._lay_out(envs, views, size, sent) if self._fields else None
        check_size(
            sent if overlay is None else overlay.size,
            "Record fewer envs with env_indices, or smaller images with resize.",
        )
        is_rgb = layout == "hwc" and values.shape[1:] == (height, width, 3)
        self._is_ready = is_rgb and tiles == 1 and style == Style(layout=style.layout)
        self._learnt, self._layout, self.shape = tuple(values.shape), layout, overlay or sent

    def _doubt_channels(self, values: Tensor, layout: str) -> None:
        """Three or four grey frames have the shape of one in colour."""
        channels = values.movedim(-3, -1) if layout == "chw" else values
        count = 1 if layout == "hw" else channels.shape[-1]
        is_stack = self._is_stacked and count > 1 and channels.ndim == 4
        if is_stack or (count == 4 and (channels[..., 3] != channels[..., :1, :1, 3]).any()):
            order = "" if layout == "chw" else "put that dimension first and "
            self._warn(
                UserWarning(
                    f"The {count} channels of {quoted(self.key)} are shown as {'RGBA'[:count]}, "
                    f"but may be a stack of grey frames. To see each frame, {order}pass "
                    f"layout='hw'. If they are colours, pass layout={layout!r}."
                )
            )

    def _lay_out(self, envs: int, views: int, picture: Size, sent: Size) -> OverlayLayout:
        count, grid = envs * views, self._options.grid
        if count > 1 and not self._is_grid:
            raise ValueError(
                f"{quoted(self.key)} has {count} images for each step, and an overlay cannot "
                "follow them if they take turns in one clip. Pass make_grid=True or per_env=True."
            )
        if self._options.timing.per_env or envs == 1:
            return OverlayLayout(self._fields, sent, sent)
        columns = grid_shape(count, grid.columns)[1]
        return OverlayLayout(self._fields, picture, sent, count, columns, grid.padding)


class Cameras:
    """All cameras of one sink, which keep the same frames.

    Attributes:
        unrendered: The values that were to be held before they had been rendered, and their rows.
        shapes: What a clip must be opened for, to take the pictures that were last asked for.
    """

    def __init__(self, options: VideoOptions, info: EnvInfo, warn: Warn) -> None:
        self.each = [Camera(key, options, info, warn) for key in options.keys]
        self.unrendered: tuple[Values, Mask] | None = None
        self.shapes: list[Shape] = []
        self._on_demand = info.on_demand_keys

    def watch(self, count: int) -> None:
        self.unrendered = None
        for camera in self.each:
            camera.watched = count

    def check(self, values: Values) -> None:
        """Raise now what a kept frame would raise later."""
        for camera in self.each:
            if (images := values.images(camera.key)) is not None:
                camera.to_rgb(camera.views(images))

    def hold(self, values: Values, rows: Mask) -> None:
        # Envs that have stood still since they were to be rendered are rendered along.
        due = rows if self.unrendered is None else rows | self.unrendered[1]
        self.unrendered = None
        for camera in self.each:
            if (images := values.images(camera.key)) is None:
                self.unrendered = (values, due)
            else:
                camera.hold(images, due if camera.key in self._on_demand else rows)

    def catch_up(self) -> bool:
        """Hold what has been rendered since, and return whether nothing is missing any more."""
        if self.unrendered is not None:
            values, rows = self.unrendered
            for camera in self.each:
                if camera.key not in self._on_demand:
                    continue
                if (images := values.images(camera.key)) is None:
                    return False
                camera.hold(images, rows)
            self.unrendered = None
        return True

    def pictures(self, values: Values | None, rows: Sequence[int] | None) -> list[Array] | None:
        """Each camera's pictures of ``values``, or else of what is held, if there are any."""
        pictures, self.shapes = [], []
        for camera in self.each:
            images = camera.held if values is None else values.images(camera.key)
            if images is None:
                return None
            pictures.append(camera.pictures(images, rows))
            self.shapes.append(camera.shape)
        return _alike(pictures) if len(pictures) > 1 else pictures

    def sequences(self, values: Values) -> list[Tensor]:
        """Each camera's ``(frames, H, W, C)``, for images that follow each other in time."""
        found = [(camera, values.images(camera.key)) for camera in self.each]
        views = [camera.views(images) for camera, images in found if images is not None]
        self.shapes = [camera.shape for camera in self.each]
        return _alike([images.flatten(0, 1) for images in views])


def _alike(pictures: list[Array]) -> list[Array]:
    if len({len(frames) for frames in pictures}) > 1:
        raise ValueError(
            f"The in_keys hold {[len(frames) for frames in pictures]} images each, so their "
            "clips would differ in length. Pass make_grid=True, or use a recorder for each."
        )
    return pictures


def _kind(images: Array) -> tuple[object, ...]:
    return images.shape, images.dtype, getattr(images, "device", None)
