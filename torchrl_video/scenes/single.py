"""The states of one MuJoCo env."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.compat.simulations import Refusal, Shot, simulation_of
from torchrl_video.scenes import models, rows
from torchrl_video.scenes.gl import import_mujoco
from torchrl_video.scenes.settings import FREE_CAMERA, GROUPS, Settings, parse_camera, parse_size
from torchrl_video.scenes.view import MujocoView


class Single:
    """
    Attributes:
        look: Equal for two envs if one view draws the states of both.
    """

    def __init__(self, env: Any) -> None:
        self._simulation = simulation_of(env)
        self._data: Any = None
        self._row: rows.Row
        self.look = self._attach()

    def view(self) -> MujocoView:
        model = models.to_bytes(self._simulation.model())
        return MujocoView.stored(model, asdict(self._settings))

    def state(self) -> NDArray[np.float64]:
        if self._simulation.data() is not self._data and self._attach() != self.look:
            self._data = None
            raise Refusal("it has built another model")
        if (
            camera := self._simulation.viewer_camera()
        ) is not None and camera is not self._row.camera:
            self._row = rows.Row(self._settings.row, *self._shown, camera)
        if self._shadow is not None:
            self._shadow.update()
        return self._row.read()

    def _attach(self) -> tuple[str, Settings]:
        mujoco, simulation = import_mujoco(), self._simulation
        model, data = simulation.model(), simulation.data()
        if (model.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD)).any():
            raise Refusal("it has a height field, which may change with each episode")
        self._shadow = simulation.shadow(rows.OF_MODEL)
        shadow = self._shadow
        self._shown = (model, data) if shadow is None else (shadow.model, shadow.data)
        shot = simulation.shot(mujoco, self._shown[1])
        self._settings = settings = _settings(mujoco, model, shot)
        self._row = rows.Row(settings.row, *self._shown, shot.free_camera)
        self._data = data
        in_row = dict.fromkeys(("lookat", "distance", "azimuth", "elevation"))
        shared = replace(settings, free_camera=settings.free_camera | in_row)
        return models.fingerprint(model), shared


def _settings(mujoco: Any, model: Any, shot: Shot) -> Settings:
    camera, option, plain = shot.free_camera, shot.option, mujoco.MjvOption()
    flags = _changed(mujoco.mjtVisFlag, dict(enumerate(option.flags)), plain.flags)
    if unknown := [name for name, is_on in flags.items() if is_on and name not in rows.FLAGS]:
        raise Refusal(f"it shows mjVIS_{unknown[0]}, which a state does not hold")
    if (option.label, option.frame) != (plain.label, plain.frame):
        raise Refusal("it shows labels or frames, which a state does not hold")

    number, kind = shot.camera, mujoco.mjtCamera(camera.type).name
    if number is None:
        number = camera.fixedcamid if kind == "mjCAMERA_FIXED" else -1
    tracks = shot.camera is None and kind == "mjCAMERA_TRACKING"
    free = {name: getattr(camera, name, 0) for name in FREE_CAMERA}
    free.update(lookat=camera.lookat.tolist(), trackbodyid=camera.trackbodyid if tracks else -1)
    return Settings(
        mujoco.__version__,
        parse_size(shot.size),
        parse_camera(number, model),
        free,
        flags,
        _changed(mujoco.mjtRndFlag, shot.effects, mujoco.MjvScene(model, 1).flags),
        {name: getattr(option, f"{name}group").tolist() for name in GROUPS},
        rows.choose_fields(mujoco, model, flags, tracks),
    )


def _changed(kind: Any, values: dict[int, Any], defaults: Any) -> dict[str, bool]:
    return {
        kind(number).name.partition("_")[2]: bool(value)
        for number, value in values.items()
        if bool(value) != bool(defaults[number])
    }
