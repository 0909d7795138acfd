"""Each family's pictures against its own ``render()``, and the envs that are refused."""

import json

import numpy as np
import pytest

from test.scenes.envs import SIZE, XML, assert_same, installed, load, make, make_robot
from torchrl_video import MujocoView
from torchrl_video.scenes.watch import watch

pytestmark = installed("gymnasium")


def assert_draws_as_it_renders(env):
    """In its second episode too, and from a view that has been through a run's files."""
    env.reset(seed=0)
    env.action_space.seed(0)
    scenes = watch(env)
    pairs = [(scenes.states([0])[0], env.render().copy())]
    env.reset()
    for _ in range(5):
        env.step(env.action_space.sample())
    pairs.append((scenes.states([0])[0], env.render().copy()))
    view = MujocoView.stored(
        scenes.view.model_bytes, json.loads(json.dumps(scenes.view.settings()))
    )
    for state, picture in reversed(pairs):
        assert_same(view(state), picture)
    assert (pairs[0][1] != pairs[1][1]).any()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("HalfCheetah-v5", {}),
        ("Reacher-v5", {}),
        (
            "Humanoid-v5",
            {"camera_name": "track", "visual_options": dict.fromkeys((3, 6, 10, 18, 20), True)},
        ),
    ],
)
def test_gymnasium(name, options):
    assert_draws_as_it_renders(make(name, **options))


def test_a_viewer_that_its_user_has_set_up():
    env = make()
    env.reset()
    env.render()
    renderer = env.unwrapped.mujoco_renderer
    renderer.camera_id, renderer.viewer.cam.type, renderer.viewer.cam.azimuth = None, 1, 40
    renderer.viewer.cam.trackbodyid, renderer.viewer.scn.flags[0] = 1, 0
    assert_draws_as_it_renders(env)


def test_a_camera_that_moves_in_a_later_viewer():
    env = make("Pusher-v5")
    env.reset()
    scenes = watch(env)
    env.render()
    env.unwrapped.mujoco_renderer.viewer.cam.azimuth += 40
    assert_same(scenes.view(scenes.states([0])[0]), env.render())


def test_an_env_without_a_render_mode_under_wrappers():
    from gymnasium import wrappers

    env, twin = wrappers.NormalizeObservation(wrappers.ClipAction(make(render_mode=None))), make()
    env.reset(seed=1)
    twin.reset(seed=1)
    scenes = watch(env)
    for each in (env, twin):
        each.unwrapped.model.geom_rgba[1:] = (0, 0, 1, 1)
        each.unwrapped.model.geom_size[1:, 0] *= 2
    assert_same(scenes.view(scenes.states([0])[0]), twin.render())
    assert env.unwrapped.mujoco_renderer.viewer is None
    assert scenes.last_states([0]) == [None]
    assert scenes.states([]).shape == (0, scenes.states([0]).shape[1])
    assert scenes.view.model_bytes == watch(make()).view.model_bytes
    with pytest.raises(ValueError, match="damaged"):
        scenes.view(scenes.states([0])[0] + 100)


@installed("gymnasium_robotics")
@pytest.mark.parametrize(
    "name",
    [
        "FetchPickAndPlace-v4",
        "PointMaze_UMaze-v3",
        pytest.param("HandManipulateBlock_BooleanTouchSensors-v1", marks=pytest.mark.slow),
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in (
                "HandReach-v3",
                "AntMaze_UMaze-v5",
                "AdroitHandDoor-v1",
                "FrankaKitchen-v1",
            )
        ),
    ],
)
def test_robotics(name):
    assert_draws_as_it_renders(make_robot(name))


@installed("gymnasium_robotics")
def test_a_robot_shows_its_goal_and_runs_as_it_would_unwatched():
    env, twin = (make_robot("FetchPush-v4", render_mode=None) for _ in range(2))
    env.reset(seed=0)
    twin.reset(seed=0)
    env.action_space.seed(2)  # The arm may hide the goal.
    scenes = watch(env)
    for step in range(30):
        scenes.states([0])
        action = env.action_space.sample()
        ours, theirs = (each.step(action) if step != 20 else each.reset() for each in (env, twin))
        np.testing.assert_equal(ours, theirs)
    np.testing.assert_equal(env.unwrapped.model.site_pos, twin.unwrapped.model.site_pos)
    before = scenes.view(scenes.states([0])[0])
    env.unwrapped.goal = env.unwrapped.goal + np.array([0, 0, 0.2])
    assert (scenes.view(scenes.states([0])[0]) != before).any()


@installed("dm_control")
def test_dm_control():
    env = load("ball_in_cup", "catch", visualize_reward=True)
    env.reset()
    scenes = watch(env)
    while not env.physics.data.nl:  # Until the string is taut, which tints it.
        env.step(np.zeros(2))
    assert_same(scenes.view(scenes.states([0])[0]), env.physics.render())
    env.physics.free()  # dm_control can hang if that is left to the garbage collector.


@installed("dm_control", "shimmy")
def test_shimmy():
    from shimmy import DmControlCompatibilityV0

    options = {**SIZE, "camera_id": "fixed", "render_flag_overrides": {"shadow": False}}
    env = DmControlCompatibilityV0(load("reacher", "easy"), "rgb_array", options)
    assert_draws_as_it_renders(env)
    env.physics.free()


@installed("dm_control")
def test_torchrls_dm_control_env_shows_what_its_pixels_would():
    from torchrl.envs import DMControlEnv

    pictures = []
    for from_pixels in (False, True):
        env = DMControlEnv("cartpole", "swingup", from_pixels=from_pixels, camera_id=1)
        env.set_seed(0)
        first = env.reset()
        scenes = watch(env)
        pictures.append(scenes.view(scenes.states([0])[0]))
        env.physics.free()
    for picture in pictures:
        assert_same(picture, first["pixels"].numpy())


def assert_refused(env, reason):
    with pytest.raises(ValueError, match=f"{reason}.*Pass a function .* as render_later"):
        watch(env)


def test_gymnasiums_envs_that_are_refused():
    import gymnasium
    import mujoco
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    class Mirrored(HopperEnv):
        def render(self):
            return super().render()[:, ::-1]

    class Dark(gymnasium.Wrapper):
        def render(self):
            return self.env.render() // 2

    assert_refused(gymnasium.make("CartPole-v1"), "CartPoleEnv is not a MuJoCo env")
    assert_refused(Mirrored(), "Mirrored has a render of its own")
    assert_refused(gymnasium.wrappers.ClipAction(Dark(make())), "Dark has a render of its own")
    assert_refused(make(render_mode="depth_array"), "render_mode='depth_array'")
    contacts = {mujoco.mjtVisFlag.mjVIS_CONTACTPOINT: True}
    assert_refused(make(visual_options=contacts), "mjVIS_CONTACTPOINT")
    assert_refused([make(), make("Walker2d-v5")], "envs 0 and 1 differ")
    assert_refused([make(), make(width=32)], "envs 0 and 1 differ")


@installed("dm_control")
def test_dm_controls_envs_that_are_refused():
    from dm_control import composer, mujoco
    from dm_control.rl.control import Environment

    field = XML.replace('type="plane" size="1 1 1"', 'type="hfield" hfield="h"').replace(
        "<worldbody>",
        '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset><worldbody>',
    )
    assert_refused(Environment(mujoco.Physics.from_xml_string(field), None), "height field")
    assert_refused(composer.Environment(composer.NullTask(composer.Arena())), "a new model")


@installed("dm_control")
def test_a_model_that_is_rebuilt_later_must_look_the_same():
    from dm_control import mujoco
    from dm_control.rl.control import Environment

    env = Environment(physics := mujoco.Physics.from_xml_string(XML), None)
    scenes = watch(env)
    physics.reload_from_xml_string(XML)
    physics.data.qpos[0] = 0.4
    physics.forward()
    assert_same(scenes.view(scenes.states([0])[0]), physics.render())
    physics.reload_from_xml_string(XML.replace('"box"', '"ellipsoid"'))
    for _ in range(2):
        with pytest.raises(ValueError, match="built another model"):
            scenes.states([0])
