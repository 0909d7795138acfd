"""How the envs of Gymnasium, Gymnasium-Robotics and dm_control get from MuJoCo to a picture."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.compat.envs import simulator_of
from torchrl_video.compat.modules import is_a, loaded

# Each ``render`` is known by its package and class. These pass on the pictures from further in.
_WRAPPERS = {
    "gymnasium": (
        *("Wrapper", "OrderEnforcing", "PassiveEnvChecker", "ArrayConversion", "VectorWrapper"),
        *("RecordVideo", "RenderCollection", "HumanRendering"),
    ),
    "stable_baselines3": ("VecEnvWrapper",),
    "torchrl_video": ("RecordVideo",),
}
DELEGATES = {"AntMazeEnv": "ant_env", "PointMazeEnv": "point_env", "KitchenEnv": "robot_env"}
_BATCHES = {
    "gymnasium": ("SyncVectorEnv", "AsyncVectorEnv"),
    "stable_baselines3": ("VecEnv", "DummyVecEnv", "SubprocVecEnv"),
}
_PLACES = "body_pos body_quat geom_pos geom_quat site_pos site_quat cam_pos cam_quat light_pos"


class Refusal(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"render_later=True cannot promise this env's pictures: {reason}. Pass a function "
            "that draws a state as render_later, or leave it out to render in the step."
        )


class Shot(NamedTuple):
    """What ``render()`` uses besides the model and the data.

    Attributes:
        camera: A name or number, or ``None`` to leave ``free_camera`` as it is.
        free_camera: An ``MjvCamera``.
        option: An ``MjvOption``.
        effects: Values for some of ``mjtRndFlag``, by number.
    """

    size: tuple[int, int]
    camera: str | int | None
    free_camera: Any
    option: Any
    effects: dict[int, Any]


def under_wrappers(env: Any) -> Any:
    """The env or batch whose pictures ``env`` gives."""
    while True:
        if is_a(env, "torchrl.envs.TransformedEnv"):
            env = env.base_env
        elif is_a(env, "torchrl.envs.GymWrapper"):
            if hasattr(type(env), "render"):
                raise Refusal(f"{type(env).__name__} has a render of its own")
            env = simulator_of(env)
        elif is_a(env, "gymnasium.Wrapper") or is_a(env, "gymnasium.vector.VectorWrapper"):
            _require(env, "render", _WRAPPERS)
            env = env.env
        elif is_a(env, "stable_baselines3.common.vec_env.VecEnvWrapper"):
            _require(env, "get_images", _WRAPPERS)
            _require(env, "render", _WRAPPERS)
            env = env.venv
        elif (owner := _owner(env, "render"))[0] == "gymnasium_robotics" and owner[1] in DELEGATES:
            env = getattr(env, DELEGATES[owner[1]])
        else:
            return env


def check_batch(env: Any) -> None:
    """Refuse one that does not give its members' pictures."""
    for method in ("render", "get_images"):
        if hasattr(type(env), method):
            _require(env, method, _BATCHES)


def simulation_of(env: Any) -> "GymnasiumSimulation | ControlSimulation":
    """``env`` is a single one, without wrappers."""
    mode = getattr(env, "render_mode", None) if is_a(env, "gymnasium.Env") else None
    if mode not in (None, "rgb_array", "human"):
        raise Refusal(f"it has render_mode={mode!r}")
    if is_a(env, "shimmy.dm_control_compatibility.DmControlCompatibilityV0"):
        _require(env, "render", {"shimmy": ("DmControlCompatibilityV0",)})
        return ControlSimulation(env._env, env.render_kwargs)
    if is_a(env, "torchrl.envs.DMControlWrapper"):  # As it draws with from_pixels=True.
        given, simulator = env._constructor_kwargs, simulator_of(env)
        camera = given.get("camera_id", 0 if simulator.physics.model.ncam else -1)
        arguments = {"camera_id": camera, **(given.get("render_kwargs") or {})}
        return ControlSimulation(simulator, getattr(simulator, "_render_kwargs", arguments))
    if is_a(env, "dm_env.Environment") and hasattr(env, "physics"):
        return ControlSimulation(env, getattr(env, "_render_kwargs", {}))
    if is_a(env, "gymnasium.Env") and hasattr(env, "mujoco_renderer"):
        _require(
            env, "render", {"gymnasium": ("MujocoEnv",), "gymnasium_robotics": ("MujocoRobotEnv",)}
        )
        _require(env.mujoco_renderer, "render", {"gymnasium": ("MujocoRenderer",)})
        return GymnasiumSimulation(env)
    if not hasattr(env, "step"):
        raise TypeError(
            f"render_later=True needs the env itself in place of frames, and got a "
            f"{type(env).__name__}. To record qpos, pass render_later=MujocoView(model)."
        )
    raise Refusal(
        f"{type(env).__name__} is not a MuJoCo env of Gymnasium, Gymnasium-Robotics or dm_control"
    )


class GymnasiumSimulation:
    def __init__(self, env: Any) -> None:
        self._env = env

    def model(self) -> Any:
        return self._env.mujoco_renderer.model

    def data(self) -> Any:
        return self._env.mujoco_renderer.data

    def viewer_camera(self) -> Any:
        """It has none until the env has rendered."""
        viewer = self._env.mujoco_renderer._viewers.get("rgb_array")
        return None if viewer is None else viewer.cam

    def shadow(self, looks: Iterable[str]) -> "Shadow | None":
        is_robot = _owner(self._env, "render")[0] == "gymnasium_robotics"
        return Shadow(self._env, looks) if is_robot else None

    def shot(self, mujoco: Any, data: Any) -> Shot:
        """An env that has not rendered yet gets the camera that it would get now."""
        renderer = self._env.mujoco_renderer
        size = (renderer.height, renderer.width)
        if (viewer := renderer._viewers.get("rgb_array")) is not None:
            if viewer._markers or viewer._overlays:
                raise Refusal("it adds markers or text to its viewer")
            size, effects = (viewer.viewport.height, viewer.viewport.width), viewer.scn.flags
            return Shot(size, renderer.camera_id, viewer.cam, viewer.vopt, dict(enumerate(effects)))
        camera, option = mujoco.MjvCamera(), mujoco.MjvOption()
        camera.lookat[:] = np.median(data.geom_xpos, axis=0)
        camera.distance = renderer.model.stat.extent
        for name, value in (renderer.default_cam_config or {}).items():
            setattr(camera, name, value)
        for flag, value in (renderer._vopt or {}).items():
            option.flags[flag] = value
        return Shot(size, renderer.camera_id, camera, option, {})


class Shadow:
    """Copies of a robot's model and data, for the callback that places its goal before a render.

    On the env's own, that callback would change the steps that follow.
    """

    def __init__(self, env: Any, looks: Iterable[str]) -> None:
        self._env, self._stand_in = env, object.__new__(type(env))
        self.model = copy.copy(env.model)
        self.data = loaded("mujoco.MjData")(self.model)
        self._copy_data = loaded("mujoco.mj_copyData")
        if self._copy_data is None:
            raise Refusal("Gymnasium-Robotics needs a newer MuJoCo for it")
        names = (*_PLACES.split(), *looks)
        self._pairs = [(getattr(self.model, name), getattr(env.model, name)) for name in names]
        self._own = {"model": self.model, "data": self.data, "mujoco_renderer": None}
        try:
            self.update()
        except Exception as error:
            raise Refusal(f"its _render_callback needs more than a model ({error})") from error

    def update(self) -> None:
        for ours, theirs in self._pairs:
            ours[...] = theirs
        self._copy_data(self.data, self.model, self._env.data)
        vars(self._stand_in).update(vars(self._env), **self._own)
        self._stand_in._render_callback()


class ControlSimulation:
    def __init__(self, env: Any, arguments: dict[str, Any]) -> None:
        if getattr(env, "_recompile_mjcf_every_episode", False):
            raise Refusal("it compiles a new model for every episode")
        _require(env.physics, "render", {"dm_control": ("Physics",)})
        for name in ("depth", "segmentation", "overlays", "scene_callback"):
            if arguments.get(name):
                raise Refusal(f"it renders with {name}")
        self._env, self._arguments = env, arguments

    def model(self) -> Any:
        return self._env.physics.model.ptr

    def data(self) -> Any:
        return self._env.physics.data.ptr

    def viewer_camera(self) -> None:
        return None

    def shadow(self, looks: Iterable[str]) -> None:
        return None

    def shot(self, mujoco: Any, data: Any) -> Shot:
        given, camera = self._arguments, mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(self.model(), camera)
        option = given.get("scene_option") or loaded("dm_control.mujoco.wrapper.MjvOption")()
        effects = {
            int(getattr(mujoco.mjtRndFlag, f"mjRND_{flag.upper()}"))
            if isinstance(flag, str)
            else int(flag): value
            for flag, value in (given.get("render_flag_overrides") or {}).items()
        }
        size = (given.get("height", 240), given.get("width", 320))
        return Shot(size, given.get("camera_id", -1), camera, option, effects)


def _owner(value: Any, method: str) -> tuple[str, str]:
    """The package and class that define a method, unless it is set on the object itself."""
    if method not in getattr(value, "__dict__", ()):
        for kind in value.__class__.__mro__:
            if method in vars(kind):
                return kind.__module__.partition(".")[0], kind.__name__
    return "", ""


def _require(value: Any, method: str, known: dict[str, Any]) -> None:
    package, kind = _owner(value, method)
    if kind not in known.get(package, ()):
        raise Refusal(f"{kind or value.__class__.__name__} has a {method} of its own")
