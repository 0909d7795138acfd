"""All images of an observation: a clip for each, or one mosaic of them."""

from dataclasses import replace

import torch

from torchrl_video.arrays.host import Array
from torchrl_video.arrays.keys import quoted
from torchrl_video.arrays.masks import Mask
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.values import Values
from torchrl_video.encoder.job import Shape
from torchrl_video.frames.mosaic import Mosaic
from torchrl_video.frames.rgb import Style
from torchrl_video.frames.styles import KeyStyles
from torchrl_video.media import lettering
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.sinks.video.camera import Camera, Rows, Warn
from torchrl_video.sinks.video.options import Grid, VideoOptions


class Cameras:
    """All cameras of one sink, which keep the same frames.

    Attributes:
        unrendered: The values that were to be held before they had been rendered, and their rows.
        shapes: What a clip must be opened for, to take the pictures that were last asked for.
    """

    def __init__(self, options: VideoOptions, info: EnvInfo, warn: Warn) -> None:
        options.styles.check(options.keys)
        self._font = options.font
        self._mosaic: Mosaic | None = None
        self._joined: Camera | None = None
        if options.is_mosaic:  # The mosaic is one more image, which makes the grid and the overlay.
            whole = replace(options, styles=KeyStyles(Style(layout="hwc")))
            self._joined = Camera(("mosaic",), whole, info, warn)
            options = replace(options, grid=Grid(enabled=False), curves=())
            names = " ".join(name for key in options.keys for name in key)
            if (warning := lettering.glyph_warning(names, options.font)) is not None:
                warn(warning)
        self.each = [Camera(key, options, info, warn, options.is_mosaic) for key in options.keys]
        self.unrendered: tuple[Values, Mask] | None = None
        self.shapes: list[Shape] = []
        self._on_demand, self._watched = info.on_demand_keys, 1
        self._tells_envs_apart = options.timing.per_env or bool(options.overlay)

    def watch(self, count: int) -> None:
        self.unrendered = None
        self._watched = count

    def show(self, fields: tuple[OverlayField, ...]) -> None:
        for camera in self.each if self._joined is None else [self._joined]:
            camera.show(fields)

    def check(self, values: Values) -> None:
        """Raise now what a kept frame would raise later."""
        for camera in self.each:
            if (images := values.images(camera.key)) is None:
                continue
            is_scene = len(images) < self._watched and values.present is None
            if is_scene and self._tells_envs_apart:
                raise ValueError(
                    f"{quoted(camera.key)} is one image for the whole batch, so per_env and "
                    "overlay cannot tell the envs apart. Name the env that it shows in "
                    "env_indices, as in env_indices=[0]."
                )
            camera.to_rgb(camera.views(images))

    def hold(self, values: Values, rows: Mask) -> None:
        # Envs that have stood still since they were to be rendered are rendered along.
        due = rows if self.unrendered is None else rows | self.unrendered[1]
        self.unrendered = None
        for camera in self.each:
            self._hold(camera, values, due if camera.key in self._on_demand else rows)

    def catch_up(self) -> Mask | None:
        """Hold what has been rendered since, and return the rows that are still missing."""
        if self.unrendered is not None:
            (values, rows), self.unrendered = self.unrendered, None
            for camera in self.each:
                if camera.key in self._on_demand:
                    self._hold(camera, values, rows)
        return None if self.unrendered is None else self.unrendered[1]

    def _hold(self, camera: Camera, values: Values, rows: Mask) -> None:
        images = values.images(camera.key)
        missing = rows if images is None else camera.hold(images, values.present, rows)
        if missing is not None:
            self.unrendered = (values, missing)

    def pictures(self, values: Values | None, rows: Rows) -> list[Array] | None:
        """Each camera's pictures of ``values``, or else of what is held, if there are any."""
        pictures, self.shapes = [], []
        for camera in self.each:
            if (images := camera.held if values is None else values.images(camera.key)) is None:
                return None
            own = rows
            if values is not None and (present := values.present) is not None:
                if rows is None or not present[rows].all():
                    return None
                own = present.cumsum()[rows] - 1
            pictures.append(camera.pictures(images, own))
            self.shapes.append(camera.shape)
        if self._joined is not None:
            return self._join(self._joined, pictures)
        return _alike(pictures) if len(pictures) > 1 else pictures

    def sequences(self, values: Values) -> list[torch.Tensor]:
        """Each camera's ``(frames, H, W, C)``, for images that follow each other in time."""
        found = [(camera, values.images(camera.key)) for camera in self.each]
        views = [camera.views(images) for camera, images in found if images is not None]
        return _alike([images.flatten(0, 1) for images in views])

    def pictures_of(self, sequences: list[torch.Tensor]) -> list[Array]:
        pictures = [c.to_rgb(images) for c, images in zip(self.each, sequences, strict=True)]
        self.shapes = [camera.shape for camera in self.each]
        return pictures if self._joined is None else self._join(self._joined, pictures)

    def _join(self, joined: Camera, parts: list[Array]) -> list[Array]:
        sizes = [(part.shape[1], part.shape[2]) for part in _alike(parts)]
        if self._mosaic is None or sizes != self._mosaic.sizes:
            self._mosaic = Mosaic(["/".join(camera.key) for camera in self.each], sizes, self._font)
        pictures = joined.pictures(self._mosaic.join(parts), None)
        self.shapes = [joined.shape]
        return [pictures]


def _alike(pictures: list[Array]) -> list[Array]:
    if len({len(frames) for frames in pictures}) > 1:
        raise ValueError(
            f"The in_keys hold {[len(frames) for frames in pictures]} images each, so their "
            "clips would differ in length. Pass make_grid=True, or use a recorder for each."
        )
    return pictures
