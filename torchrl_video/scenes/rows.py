"""A row is all that the renderer reads and an env may change, as one float64 vector.

Poses are kept, and not ``qpos``: after a step they are those from before its last substep, which
is what ``render()`` shows, and they follow a model whose bodies or sites an env has moved.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video.compat.modules import loaded

_POSES = (
    *("geom_xpos", "geom_xmat", "site_xpos", "site_xmat"),
    *("cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "flexvert_xpos"),
)
_LOOKS = (
    *("geom_rgba", "geom_size", "geom_matid", "geom_group", "site_rgba", "site_size", "mat_rgba"),
    *("light_active", "light_ambient", "light_diffuse", "light_specular", "cam_fovy"),
)
_TENDON_PATHS = ("ten_wrapadr", "ten_wrapnum", "ten_length", "wrap_obj", "wrap_xpos")
_TENDON_LOOKS = ("tendon_rgba", "tendon_width")
_PLAIN = [0.5, 0.5, 0.5, 1.0]
_BODIES = ("xpos", "xquat", "xmat")
_FOR_FLAG = {
    "INERTIA": ("xipos", "ximat"),
    "COM": ("subtree_com",),
}
OF_MODEL = (*_LOOKS, *_TENDON_LOOKS)
_orbit_of = attrgetter("distance", "azimuth", "elevation")

FIELDS = frozenset(
    (
        *("lookat", "orbit"),
        "sensordata",
        *_POSES,
        *_BODIES,
        *OF_MODEL,
        *_TENDON_PATHS,
        *sum(_FOR_FLAG.values(), ()),
    )
)
# The flags of ``MjvOption`` that may be turned on: a row has all that they show.
FLAGS = frozenset(
    (
        *_FOR_FLAG,
        *("CONVEXHULL", "CAMERA", "LIGHT", "SCLINERTIA", "TRANSPARENT", "FLEXVERT", "FLEXFACE"),
    )
)


def choose_fields(mujoco: Any, model: Any, flags: dict[str, bool], tracks: bool) -> list[str]:
    """``flags`` are those that differ from MuJoCo's defaults."""
    names = ["lookat", "orbit", *_POSES, *_LOOKS]
    if tracks:
        names.append("subtree_com")
    if (model.wrap_type != int(mujoco.mjtWrap.mjWRAP_JOINT)).any():
        names += [*_TENDON_PATHS, *_TENDON_LOOKS]
    if model.nskin:
        names += _BODIES
    has_rays = (model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)).any()
    if has_rays and flags.get("RANGEFINDER", True):
        names.append("sensordata")
    for flag, fields in _FOR_FLAG.items():
        if flags.get(flag):
            names += fields
    return list(dict.fromkeys(names))


class Row:
    """Flat views of the fields of one model, its data, and a free camera."""

    def __init__(self, fields: Sequence[str], model: Any, data: Any, camera: Any) -> None:
        self.camera, self._orbit = camera, np.array(_orbit_of(camera))
        own = {"lookat": camera.lookat, "orbit": self._orbit}
        arrays = {
            name: own[name] if name in own else getattr(model if name in OF_MODEL else data, name)
            for name in fields
        }
        self._tendon_colours = None
        if "tendon_rgba" in arrays and model.tendon_limited.any():
            start = sum(array.size for array in [*arrays.values()][: fields.index("tendon_rgba")])
            self._tendon_colours = slice(start, start + model.tendon_rgba.size)
        self._parts = [array.reshape(-1) for array in arrays.values() if array.size]
        self._model, self._data = model, data
        self.size = sum(part.size for part in self._parts)

    def read(self) -> NDArray[np.float64]:
        self._orbit[:] = _orbit_of(self.camera)
        row = np.concatenate(self._parts)
        if self._tendon_colours is not None and self._data.nl:
            self._tint_taut_tendons(row[self._tendon_colours].reshape(-1, 4))
        return row

    def _tint_taut_tendons(self, colours: NDArray[np.float64]) -> None:
        """MuJoCo tints a plain tendon at its limit, by constraints that a row does not hold."""
        model, data = self._model, self._data
        kind = int(loaded("mujoco.mjtConstraint").mjCNSTR_LIMIT_TENDON)
        for limit in np.flatnonzero(data.efc_type == kind):
            tendon, impedance = data.efc_id[limit], data.efc_KBIP[limit, 2]
            if model.tendon_matid[tendon] < 0 and model.tendon_rgba[tendon].tolist() == _PLAIN:
                tint = model.vis.rgba.constraint[:3]
                colours[tendon, :3] = (1 - impedance) * 0.5 + impedance * tint.astype(np.float64)

    def write(self, row: NDArray[Any]) -> None:
        start = 0
        with np.errstate(invalid="ignore", over="ignore"):
            for part in self._parts:
                part[:] = row[start : start + part.size]
                start += part.size
        self.camera.distance, self.camera.azimuth, self.camera.elevation = self._orbit
        # A row may come from a file, and MuJoCo follows these numbers without a check.
        model, data = self._model, self._data
        first, count = data.ten_wrapadr.astype(np.int64), data.ten_wrapnum
        if (
            ((model.geom_matid < -1) | (model.geom_matid >= model.nmat)).any()
            or ((first < 0) | (count < 0) | (first + count > data.wrap_obj.size)).any()
            or (data.wrap_obj >= max(model.ngeom, 1)).any()
        ):
            raise ValueError("This state is damaged, or is of another model.")
