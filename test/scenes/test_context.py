"""Rendering in the step gives the picture, whichever env or thread drew last."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import torchrl_video
from test.helpers import mean_error
from test.scenes.envs import assert_same, installed, make
from torchrl_video.scenes.context import before_render, rendered
from torchrl_video.scenes.watch import watch

pytestmark = installed("gymnasium")

ACTION = np.zeros(3, np.float32)


def drawn(name="Hopper-v5"):
    env = make(name)
    env.reset(seed=0)
    env.render()
    return env


def close_another():
    drawn("Reacher-v5").close()


def test_after_another_env_has_drawn_closed_or_been_collected():
    gc.collect()
    env = drawn()
    picture = env.render()
    other = drawn("Reacher-v5")
    assert_same(rendered(env), picture)
    rendered(other)
    other.close()
    assert_same(rendered(env), picture)
    del other
    gc.collect()
    assert not env.render().any()
    assert_same(rendered(env), picture)
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(rendered, env).result(), picture)
    assert_same(rendered(env), picture)


def test_a_view_outlasts_a_viewer_that_is_collected_while_it_draws():
    env = drawn()
    scenes = watch(env)
    picture = scenes.view(state := scenes.states([0])[0])
    with scenes.view._canvas._gl.as_current():
        env.unwrapped.mujoco_renderer.viewer.con.free()
    assert_same(scenes.view(state), picture)


def test_other_things_are_left_alone():
    import gymnasium

    class Circle:
        def __init__(self):
            self.env = self

    fresh = make()
    for thing in (None, 3, Circle(), fresh, gymnasium.make_vec("CartPole-v1", 2)):
        before_render(thing)
    assert fresh.unwrapped.mujoco_renderer.viewer is None


def wrapper(run):
    env = torchrl_video.RecordVideo(make(), run)
    env.reset(seed=0)
    return lambda: env.step(ACTION), env.close


def vector_wrapper(run):
    from gymnasium.vector import SyncVectorEnv

    env = torchrl_video.RecordVectorVideo(SyncVectorEnv([make] * 2), run, env_indices=[1])
    env.reset(seed=0)
    return lambda: env.step([ACTION] * 2), env.close


def sb3_wrapper(run):
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = torchrl_video.VecVideoRecorder(DummyVecEnv([make]), str(run), lambda step: step == 0)
    env.reset()
    return lambda: env.step([ACTION]), env.close


def plain_loop(run):
    env, recorder = drawn(), torchrl_video.Recorder(run, "eval")
    recorder.reset(env.render)
    return lambda: recorder.step(env.render), recorder.close


def transform(run):
    from torchrl.envs import GymWrapper

    env = GymWrapper(make()).append_transform(torchrl_video.PixelRenderTransform(on_demand=True))
    env.append_transform(torchrl_video.VideoRecorder(run, "eval", skip=1))
    td = env.reset()
    return lambda: env.rand_step(td), lambda: (torchrl_video.dump_recorders(env), env.close())


@pytest.mark.parametrize(
    "start",
    [
        wrapper,
        vector_wrapper,
        pytest.param(sb3_wrapper, marks=installed("stable_baselines3")),
        plain_loop,
        transform,
    ],
)
def test_no_recorder_films_black_frames(start, run):
    step, close = start(run)
    step()
    close_another()
    step()
    step()
    close()
    [video] = (torchrl_video.read_video(path) for path in run.rglob("*.mp4"))
    assert len(video) >= 3
    assert max(mean_error(frame, video[0]) for frame in video) < 10
