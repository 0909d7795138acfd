"""Small MuJoCo envs. The libraries are imported only in the process that draws."""

from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

SIZE = {"height": 48, "width": 64}
XML = """
<mujoco>
  <visual><quality shadowsize="64"/></visual>
  <worldbody>
    <light pos="0 0 3"/>
    <camera name="side" pos="0 -2 0.3" xyaxes="1 0 0 0 0 1"/>
    <camera name="top" pos="0 0 2"/>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.3">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint type="hinge" axis="0 1 0"/>
      <geom type="box" size="0.2 0.1 0.1" rgba="1 0 0 1"/>
    </body>
    <body mocap="true" pos="0.5 0 0.6">
      <geom type="box" size="0.2 0.1 0.1" rgba="0 1 0 1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="2000" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def installed(*names):
    """Skips without importing them."""
    missing = [name for name in names if not find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"this stack has no {missing}")


def make(name="Hopper-v5", render_mode="rgb_array", **options):
    import gymnasium

    env = gymnasium.make(name, render_mode=render_mode, **(SIZE | options))
    if hasattr(env.unwrapped, "model"):
        env.unwrapped.model.vis.quality.shadowsize = 128  # Shadows take most of a small frame.
    return env


def make_robot(name, render_mode="rgb_array"):
    import gymnasium
    import mujoco
    from gymnasium_robotics.utils import mujoco_utils

    # Gymnasium-Robotics 1.4.2 looks for NumPy integers among enums, which MuJoCo 4.2 never equal.
    joints = {key: int(value) for key, value in mujoco.mjtJoint.__members__.items()}
    mujoco_utils.mujoco = SimpleNamespace(**{**vars(mujoco), "mjtJoint": SimpleNamespace(**joints)})
    if "Kitchen" not in name:
        return make(name, render_mode, height=96, width=96)
    env = gymnasium.make(name, render_mode=render_mode)
    vars(env.unwrapped.robot_env.mujoco_renderer).update(SIZE)
    return env


def load(domain, task, **options):
    from dm_control import suite

    env = suite.load(domain, task, {"random": 0}, **options)
    env.physics.model.vis.quality.shadowsize = 128
    return env


def assert_same(ours, theirs):
    assert ours.dtype == np.uint8
    assert ours.std() > 1, "the picture is blank"
    np.testing.assert_array_equal(ours, theirs)
