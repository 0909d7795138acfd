"""Stored episodes of MuJoCo's envs have the rate of their control steps."""

import pytest
from torchrl.envs import DMControlEnv

from test.episodes.test_rates import made, rate_of


@pytest.mark.parametrize(
    ("name", "library", "options", "rate"),
    [
        ("Hopper-v5", "mujoco", {"frame_skip": 5}, 100),
        ("PointMaze_UMaze-v3", "gymnasium_robotics", {}, 100),
        ("AntMaze_UMaze-v5", "gymnasium_robotics", {}, 20),
        ("dm_control/cartpole-swingup-v0", "shimmy", {}, 100),
    ],
)
def test_under_gymnasium(run, name, library, options, rate):
    assert rate_of(run, made(name, library, **options)) == rate


def test_under_torchrl(run):
    pytest.importorskip("dm_control")
    assert rate_of(run, DMControlEnv("cartpole", "swingup", frame_skip=4)) == 25
