"""One key of the observation, as images of the watched envs."""

import math
import weakref
from typing import Any

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_video.frames.geometry import grid_shape, grid_size, tile
from torchrl_video.frames.host import as_array
from torchrl_video.frames.layout import channels_last, find_layout
from torchrl_video.frames.levels import Bounds
from torchrl_video.frames.rgb import RGBConverter, as_tensor
from torchrl_video.media.encoding import Size, check_size
from torchrl_video.overlays.layout import OverlayField, OverlayLayout
from torchrl_video.recorders.batch import Batch, Mask, all_of, any_of
from torchrl_video.recorders.render import PixelRenderTransform, is_scene
from torchrl_video.recorders.settings import Settings


class Camera:
    """A *shot* is ``(envs, views, H, W, C)``, with the values that the env gave.

    An env has several views when its image has leading dimensions, such as one for each agent.
    A scene, one image of a whole batch, is a shot of one env.

    Attributes:
        held: A copy of each env's last true image, for clips that learn later that they need it.
        plan: Of the overlay on the latest images, if there is one.
    """

    def __init__(
        self,
        key: NestedKey,
        settings: Settings,
        gridded: bool,
        dials: tuple[OverlayField, ...],
        declared: Bounds | None,
        renderer: PixelRenderTransform | None,
        env: "weakref.ref[EnvBase] | None",
    ) -> None:
        self.to_rgb = RGBConverter(settings.style, repr(key), declared)
        self.renderer = renderer
        self.on_demand = renderer is not None and renderer.on_demand
        self.held: Tensor | None = None
        self.plan: OverlayLayout | None = None
        self._key = key
        self._settings = settings
        self._gridded = gridded
        self._dials = dials
        self._env = env
        self._shape: torch.Size | None = None
        self.layout = ""

    def shoot(self, td: TensorDictBase, batch: Batch) -> Tensor:
        images, scene = self._fetch(td, batch)
        images = images.unsqueeze(0) if scene else batch.pick(images)
        if images.shape != self._shape:
            self._learn(images, scene and batch.size > 1)
        images = channels_last(images, self.layout)
        return images.unsqueeze(1) if images.ndim == 4 else images.flatten(1, -4)

    def hold(self, shot: Tensor, rows: Mask) -> None:
        """Copy the images of ``rows`` into `held`."""
        held = self.held
        if held is None or _kind(held) != _kind(shot):
            with torch.inference_mode(False):
                held = self.held = torch.empty_like(shot)
            rows = rows | True
        target, source = as_array(held), as_array(shot)
        if all_of(rows) or (len(shot) == 1 and any_of(rows)):
            target[...] = source
        elif len(shot) > 1:
            target[rows] = source[rows]

    def pictures(self, shot: Tensor) -> Tensor:
        """The uint8 ``(frames, H, W, 3)`` of a shot: one for each env, one grid, or one a view."""
        grid = self._settings.grid
        images = self.to_rgb(shot)
        if images.shape[:2] == (1, 1):
            return images[0]
        if self._settings.schedule.per_env:
            return tile(images)
        if not self._gridded:
            return images.flatten(0, 1)
        return tile(images.flatten(0, 1).unsqueeze(0), grid.columns, grid.padding)

    def _fetch(self, td: TensorDictBase, batch: Batch) -> tuple[Tensor, bool]:
        """The images, and whether they are a scene."""
        if self.on_demand and self.renderer is not None and self._env is not None:
            images = self.renderer._render(self._env(), td)
            return images, is_scene(images.shape, batch.shape)
        value = td.get(self._key, None)
        if isinstance(value, Tensor):
            return value.detach() if value.requires_grad else value, False
        if isinstance(value, NonTensorStack):
            return as_tensor(value.tolist(), repr(self._key)), False
        if isinstance(value, NonTensorData):
            images = as_tensor(value.data, repr(self._key))
            return images, is_scene(images.shape, batch.shape)
        found = ", ".join(sorted(map(repr, td.keys(include_nested=True, leaves_only=True))))
        raise KeyError(
            f"There is no image under {self._key!r}. The keys are: {found}. Name one in in_keys, "
            "build the env with from_pixels=True, or put a PixelRenderTransform before the "
            "recorder, in the same env."
        )

    def _learn(self, images: Tensor, shows_many: bool) -> None:
        """Find the layout of images of a new shape, and refuse what cannot be recorded."""
        settings = self._settings
        per_env = settings.schedule.per_env
        if shows_many and (per_env or self._dials):
            raise ValueError(
                f"{self._key!r} is one image for the whole batch, so per_env and overlay cannot "
                "tell the envs apart. Name the env that it shows in env_indices, as in "
                "env_indices=[0]."
            )
        self.layout = find_layout(images.shape[1:], settings.style.layout, repr(self._key))
        *lead, height, width, _ = channels_last(images, self.layout).shape
        tiles = torch.Size(lead[1:] if per_env else lead).numel() if self._gridded else 1
        check_size((height, width), f"Make {self._key!r} smaller before the recorder.")
        size = settings.style.converted_size((height, width))
        sent = grid_size(tiles, size, settings.grid.columns, settings.grid.padding)
        plan = self._plan(lead, size, sent) if self._dials else None
        check_size(
            sent if plan is None else plan.size,
            "Record fewer envs with env_indices, or smaller images with resize.",
        )
        self._shape, self.plan = images.shape, plan

    def _plan(self, lead: list[int], picture: Size, sent: Size) -> OverlayLayout:
        count, grid = math.prod(lead), self._settings.grid
        if count > 1 and not self._gridded:
            raise ValueError(
                f"{self._key!r} has {count} images for each step, and an overlay cannot follow "
                "them if they take turns in one clip. Pass make_grid=True or per_env=True."
            )
        if self._settings.schedule.per_env or lead[0] == 1:
            return OverlayLayout(self._dials, sent, sent)
        columns = grid_shape(count, grid.columns)[1]
        return OverlayLayout(self._dials, picture, sent, count, columns, grid.padding)


def _kind(images: Tensor) -> tuple[Any, ...]:
    return images.shape, images.dtype, images.device


def blank_rows(shot: Tensor, rows: Mask) -> Mask:
    """Which of ``rows`` hold the filler that stands for a lost observation: 0, -1 or NaN."""
    if len(shot) > 1:
        shot = shot[torch.from_numpy(rows.nonzero()[0]).to(shot.device)]
    if shot.is_floating_point():
        # Transforms may have shifted each channel, or stacked the filler on earlier frames.
        least, most = torch.aminmax(shot.flatten(2, 3), dim=2)
        blank = ~(least < most).flatten(1).all(dim=1)
    else:
        least, most = torch.aminmax(shot.flatten(2), dim=2)
        blank = ((least == most) & (most <= 0)).any(dim=1)
    result = rows.copy()
    result[rows] = blank.cpu().numpy()
    return result
