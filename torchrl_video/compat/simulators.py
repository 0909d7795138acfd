"""The habits of Isaac Lab's and mjlab's envs: where their pictures are, and what they show when."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from torchrl_video.compat.modules import is_a

_ISAAC_LAB = ("isaaclab.envs.ManagerBasedRLEnv", "isaaclab.envs.DirectRLEnv")


class Shows(NamedTuple):
    """What a camera is known to show of an env that has just been reset."""

    last_frame: bool
    first_frame: bool


def is_mjlab(env: Any) -> bool:
    return is_a(env, "mjlab.envs.ManagerBasedRlEnv")


def is_isaac_lab(env: Any) -> bool:
    return any(is_a(env, path) for path in _ISAAC_LAB)


def after_reset(env: Any) -> Shows:
    """Isaac Lab's RTX cameras are not drawn again for a reset, unless its config says so."""
    if is_mjlab(env):
        return Shows(last_frame=False, first_frame=True)
    has_rtx = env.has_rtx_sensors if hasattr(env, "has_rtx_sensors") else env.sim.has_rtx_sensors()
    redraws = any(getattr(env.cfg, n, 0) for n in ("num_rerenders_on_reset", "rerender_on_reset"))
    return Shows(bool(has_rtx and not redraws), bool(has_rtx and redraws))


def has_viewport(env: Any) -> bool:
    """Isaac Lab's ``render`` gives ``None`` from 3.0 on, which has video recorders of its own."""
    return env.render_mode == "rgb_array" and not hasattr(env, "video_recorders")


def cameras(env: Any) -> dict[str, Callable[[], Any]]:
    """For each sensor of the scene that sees colours, a function that gives its images."""
    return {
        name: _reader(sensor)
        for name, sensor in env.scene.sensors.items()
        if "rgb" in getattr(sensor.cfg, "data_types", ())
    }


def _reader(sensor: Any) -> Callable[[], Any]:
    def read() -> Any:
        data = sensor.data
        images = data.output["rgb"] if hasattr(data, "output") else data.rgb
        return getattr(images, "torch", images)  # Isaac Lab 3.0 has a proxy.

    return read


def mjlab_state(env: Any) -> dict[str, Any]:
    """The simulator's own tensors, which it writes in place."""
    names = ("qpos", "mocap_pos", "mocap_quat") if env.sim.mj_model.nmocap else ("qpos",)
    return {name: getattr(env.sim.data, name)[:] for name in names}


def mjlab_look(env: Any) -> tuple[Any, dict[str, Any]]:
    """A model and the settings of a view, as its viewer has them.

    Each env has its own place in the world, so the camera follows a body.
    """
    viewer, model = env.cfg.viewer, copy.copy(env.sim.mj_model)
    model.stat.extent = max(4.0, 1.5 * viewer.distance)  # Else it is that of the whole terrain.
    if viewer.fovy is not None:
        model.vis.global_.fovy = viewer.fovy
    entities = {name: each for name, each in env.scene.entities.items() if name != "terrain"}
    entity = entities.get(viewer.entity_name or "robot") or next(iter(entities.values()))
    body = entity.indexing.root_body_id
    if viewer.body_name in entity.body_names:
        body = entity.indexing.bodies[entity.body_names.index(viewer.body_name)].id
    angles = {name: float(getattr(viewer, name)) for name in ("distance", "azimuth", "elevation")}
    return model, {
        "size": [viewer.height, viewer.width],
        "free_camera": {"lookat": [0, 0, 0], "orthographic": 0, "trackbodyid": int(body), **angles},
        "groups": {"geom": [*map(int, viewer.geom_group)], "site": [*map(int, viewer.site_group)]},
    }
