"""Draws the states of a MuJoCo model."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.scenes import models
from torchrl_video.scenes.canvas import Canvas
from torchrl_video.scenes.gl import import_mujoco
from torchrl_video.scenes.rows import Row
from torchrl_video.scenes.settings import Settings, parse_camera, parse_settings, parse_size


class MujocoView:
    """A function from one env's state to its picture, uint8 of shape (H, W, 3).

    A state is ``qpos``, or a dict with ``qpos`` and optionally ``mocap_pos`` and ``mocap_quat``.
    The view keeps a copy of the model, can be pickled, and needs OpenGL only when it is called.

    Args:
        model: A ``mujoco.MjModel``, the path of an XML or MJB file, or dm_control's physics.
        camera: The name or number of one of the model's cameras. By default, the free camera.
        size: Height and width.
    """

    def __init__(
        self, model: Any, *, camera: str | int | None = None, size: tuple[int, int] = (480, 480)
    ) -> None:
        sides, model = parse_size(size), models.as_model(model)
        number = -1 if camera is None else parse_camera(camera, model)
        settings = Settings(import_mujoco().__version__, sides, number)
        self._set_up(model, models.to_bytes(model), settings)

    @classmethod
    def stored(
        cls,
        model_bytes: bytes,
        settings: dict[str, Any],
        *,
        camera: str | int | None = None,
        size: tuple[int, int] | None = None,
    ) -> "MujocoView":
        """Rebuild a view from its `model_bytes` and `settings`, with another camera or size."""
        known = parse_settings(settings)
        model = models.from_bytes(model_bytes, known.mujoco)
        if known.free_camera.get("trackbodyid", -1) >= model.nbody:
            raise ValueError("The stored settings of the view are those of another model.")
        known = replace(
            known,
            camera=parse_camera(known.camera if camera is None else camera, model),
            size=known.size if size is None else parse_size(size),
        )
        view = cls.__new__(cls)
        view._set_up(model, model_bytes, known)
        return view

    def _set_up(self, model: Any, model_bytes: bytes, settings: Settings) -> None:
        self._model_bytes, self._settings = model_bytes, settings
        self._shapes = {
            "qpos": (model.nq,),
            "mocap_pos": (model.nmocap, 3),
            "mocap_quat": (model.nmocap, 4),
        }
        self._row_shape = None
        if settings.row:
            mujoco = import_mujoco()
            row = Row(settings.row, model, mujoco.MjData(model), mujoco.MjvCamera())
            self._row_shape = (row.size,)
        self._canvas: Canvas | None = None

    def __call__(self, state: Any) -> NDArray[np.uint8]:
        parsed = self._parse(state)
        if self._canvas is None:
            self._canvas = Canvas(self._model_bytes, self._settings)
        return self._canvas.draw(parsed)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_canvas": None}

    @property
    def model_bytes(self) -> bytes:
        """The model as an MJB file, which only the same version of MuJoCo reads."""
        return self._model_bytes

    def settings(self) -> dict[str, Any]:
        """All but the model, as plain JSON."""
        return asdict(self._settings)

    def check(self, state: Any) -> None:
        """Raise what a call would raise for a state of the wrong shape. It needs no OpenGL."""
        self._parse(state)

    def _parse(self, state: Any) -> NDArray[Any] | dict[str, NDArray[Any]]:
        if not isinstance(state, Mapping):
            if (values := _numbers("A state", state)).shape == self._row_shape:
                return values
            state = {"qpos": values}
        if "qpos" not in state:
            raise ValueError(f"A state that is a dict needs 'qpos', and this has {list(state)}.")
        fields = {name: _numbers(name, state[name]) for name in self._shapes if name in state}
        for name, values in fields.items():
            if values.shape != self._shapes[name]:
                is_row = name == "qpos" and self._row_shape
                row = f", and a row of its env {self._row_shape}" if is_row else ""
                raise ValueError(
                    f"One env's {name} has shape {self._shapes[name]} in this model{row}, "
                    f"got {values.shape}."
                )
        return fields


def _numbers(name: str, given: Any) -> NDArray[Any]:
    if (values := np.asarray(given)).dtype.kind not in "fiu":
        got = f"an array of {values.dtype}" if values.ndim else type(given).__name__
        raise TypeError(
            f"{name} must be an array of numbers, got {got}. A state is qpos, or a dict with "
            "'qpos' and optionally 'mocap_pos' and 'mocap_quat'."
        )
    return values
