"""A model, its data and an OpenGL context of their own, which draw one state at a time."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.compat.viewers import has_buffers
from torchrl_video.scenes import gl, models
from torchrl_video.scenes.rows import Row
from torchrl_video.scenes.settings import FREE_CAMERA, Settings

_SPARE_GEOMS = 10_000  # For tendons, joints and other decoration.


class Canvas:
    def __init__(self, model_bytes: bytes, settings: Settings) -> None:
        self._gl = gl.new_context()
        self._mujoco = mujoco = gl.import_mujoco()
        self._model = model = models.from_bytes(model_bytes, settings.mujoco)
        self._data = mujoco.MjData(model)
        self._camera = _camera(mujoco, model, settings)
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + _SPARE_GEOMS)
        self._option = mujoco.MjvOption()
        _switch(self._option.flags, mujoco.mjtVisFlag, "mjVIS_", settings.flags)
        _switch(self._scene.flags, mujoco.mjtRndFlag, "mjRND_", settings.effects)
        for name, shown in settings.groups.items():
            getattr(self._option, f"{name}group")[:] = shown
        self._row = Row(settings.row, model, self._data, self._camera)
        self._first_row = self._row.read() if settings.row else None
        self._lock = threading.Lock()

        height, width = settings.size
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        self._contexts: list[Any] = []  # Its one MjrContext, once it has drawn.
        weakref.finalize(self, _free, self._gl, self._contexts)

    def draw(self, state: NDArray[Any] | Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
        """``state`` is a row, or fields of ``MjData`` from which the poses follow."""
        mujoco = self._mujoco
        with self._lock, _current(self._gl):
            if isinstance(state, Mapping):
                self._pose(state)
            else:
                self._row.write(state)
            everything = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(
                self._model, self._data, self._option, None, self._camera, everything, self._scene
            )
            image = self._render()
            if not has_buffers(self._contexts[0]):
                self._contexts.pop().free()
                image = self._render()
        return image[::-1].copy()

    def _render(self) -> NDArray[np.uint8]:
        mujoco, viewport, contexts = self._mujoco, self._viewport, self._contexts
        if not contexts:
            contexts.append(mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_150))
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, contexts[0])
        image = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, contexts[0])
        mujoco.mjr_readPixels(image, None, viewport, contexts[0])
        return image

    def _pose(self, state: Mapping[str, NDArray[Any]]) -> None:
        mujoco, model, data = self._mujoco, self._model, self._data
        if self._first_row is not None:
            self._row.write(self._first_row)
        mujoco.mj_resetData(model, data)
        for name, values in state.items():
            getattr(data, name)[:] = values
        is_sound = (np.abs(data.qpos) < 1e6).all()  # The collisions of a diverged one may fail.
        for stage in ["forward"] if is_sound else ["kinematics", "comPos", "camlight", "tendon"]:
            getattr(mujoco, f"mj_{stage}")(model, data)


def _camera(mujoco: Any, model: Any, settings: Settings) -> Any:
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    if settings.free_camera:
        camera.lookat[:] = settings.free_camera["lookat"]
        for name in filter(lambda name: hasattr(camera, name), FREE_CAMERA):
            setattr(camera, name, settings.free_camera[name])
    if settings.camera >= 0:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, settings.camera
    elif camera.trackbodyid >= 0:
        camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
    return camera


def _switch(flags: Any, kind: Any, prefix: str, switches: dict[str, bool]) -> None:
    for name, flag in kind.__members__.items():
        if name.startswith(prefix) and name.removeprefix(prefix) in switches:
            flags[int(flag)] = switches[name.removeprefix(prefix)]


@contextmanager
def _current(context: Any) -> Iterator[None]:
    """Where MuJoCo can, it then goes back to the context of whoever drew before."""
    if hasattr(context, "as_current"):
        with context.as_current():
            yield
    else:
        context.make_current()
        yield


def _free(gl_context: Any, contexts: list[Any]) -> None:
    """MuJoCo frees its buffers in whichever context is current, which may be another's."""
    with _current(gl_context):
        for context in contexts:
            context.free()
    gl_context.free()
