"""The cameras of one recorder on one env, which all keep the same frames."""

import threading
from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor
from torchrl.envs import Transform
from torchrl.record import PixelRenderTransform as AnyRenderer

from torchrl_video.encoder.job import Shape
from torchrl_video.frames.host import as_array
from torchrl_video.frames.levels import Bounds
from torchrl_video.overlays.numbers import COLUMNS
from torchrl_video.recorders.batch import Batch, Mask
from torchrl_video.recorders.camera import Camera, blank_rows
from torchrl_video.recorders.dials import make_dials
from torchrl_video.recorders.gauges import Gauges
from torchrl_video.recorders.render import PixelRenderTransform
from torchrl_video.recorders.settings import Settings
from torchrl_video.recorders.shared import env_reference
from torchrl_video.recorders.signals import Signals
from torchrl_video.recorders.survey import container_of, survey, transforms_before


class Rig:
    """Takes and holds shots with all cameras at once.

    Args:
        transform: The recorder in its env, or ``None`` for use without an env.
        bounds: Each key's bounds in the spec, filled in as TorchRL builds it.
    """

    def __init__(
        self, settings: Settings, transform: Transform | None, bounds: Mapping[NestedKey, Bounds]
    ) -> None:
        earlier = transforms_before(transform)
        renderers = {t._key: t for t in earlier if isinstance(t, PixelRenderTransform)}
        rendered = {
            *renderers,
            *(k for t in earlier if isinstance(t, AnyRenderer) for k in t.out_keys),
        }
        self.facts = survey(transform, rendered=not rendered.isdisjoint(settings.keys))
        self.env = env_reference(transform)
        gridded = settings.grid.enabled
        self.gridded = self.facts.in_env if gridded is None else gridded
        self.gauges: Gauges | None = None
        self._overlay = settings.overlay
        dials = make_dials(settings.overlay, container_of(transform))
        self.cameras = [
            Camera(
                key, settings, self.gridded, dials, bounds.get(key), renderers.get(key), self.env
            )
            for key in settings.keys
        ]
        self.on_demand = any(camera.on_demand for camera in self.cameras)
        self.switches = [camera.renderer._shared for camera in self.cameras if camera.renderer]
        self._unrendered: tuple[TensorDictBase, Batch, Mask, int] | None = None

    def aim(self, td: TensorDictBase, batch: Batch, signals: Signals) -> None:
        """Get ready for a new batch, and raise now what a kept frame would raise later."""
        if self._overlay:
            keys = [key for key in self._overlay if key not in COLUMNS]
            self.gauges = Gauges(keys, self.facts, batch, signals, td)
        for camera in self.cameras:
            if not camera.on_demand:
                camera.to_rgb(camera.shoot(td, batch))

    def shoot(self, td: TensorDictBase, batch: Batch) -> list[Tensor]:
        return [camera.shoot(td, batch) for camera in self.cameras]

    def blank(self, td: TensorDictBase, batch: Batch, rows: Mask) -> Mask:
        """Which of ``rows`` have a filler in place of some camera's image."""
        blank = rows & False
        for shot in self.shoot(td, batch):
            blank |= blank_rows(shot, rows)
        return blank

    def hold(self, td: TensorDictBase, batch: Batch, rows: Mask, render: bool = True) -> None:
        """Hold the images of ``rows``. Without ``render``, `catch_up` can still render them."""
        if self.gauges is not None:
            self.gauges.hold(rows)
        due = rows
        if self._unrendered is not None and self._unrendered[1] is batch:
            due = rows | self._unrendered[2]  # Envs that stand still are rendered along.
        for camera in self.cameras:
            if render or not camera.on_demand:
                camera.hold(camera.shoot(td, batch), due if camera.on_demand else rows)
        late = self.on_demand and not render
        self._unrendered = (td, batch, due, threading.get_ident()) if late else None

    def catch_up(self, env_unchanged: bool) -> bool:
        """Render what `hold` put off; return whether the held images are now the latest."""
        if self._unrendered is None:
            return True
        td, batch, rows, thread = self._unrendered
        env = None if self.env is None else self.env()
        # A graphics context belongs to the thread that steps the env.
        if not env_unchanged or env is None or thread != threading.get_ident():
            return False
        self._unrendered = None
        for camera in self.cameras:
            if camera.on_demand:
                camera.hold(camera.shoot(td, batch), rows)
        return True

    def held(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        shots = [camera.held for camera in self.cameras if camera.held is not None]
        if rows is None or len(rows) == len(shots[0]):
            return shots
        return [torch.as_tensor(as_array(shot)[rows]) for shot in shots]

    def shapes(self, pictures: Sequence[Tensor]) -> list[Shape]:
        """What each camera's clip must be opened for, to take these pictures."""
        return [
            camera.plan or (frames.shape[1], frames.shape[2])
            for camera, frames in zip(self.cameras, pictures, strict=True)
        ]

    def pictures(self, shots: Sequence[Tensor]) -> list[Tensor]:
        pictures = [camera.pictures(shot) for camera, shot in zip(self.cameras, shots, strict=True)]
        if len(pictures) > 1 and len({len(frames) for frames in pictures}) > 1:
            raise ValueError(
                f"The in_keys hold {[len(frames) for frames in pictures]} images each, so their "
                "clips would differ in length. Pass make_grid=True, or use a recorder for each."
            )
        return pictures
