import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from torchrl.envs import (
    Compose,
    GymEnv,
    GymWrapper,
    ParallelEnv,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    check_env_specs,
)

from test.envs import PaintedEnv, read, steps
from test.helpers import mean_error
from torchrl_video import PixelRenderTransform, VideoRecorder, list_clips


def cartpole():
    return GymEnv("CartPole-v1", render_mode="rgb_array")


def rendering_cartpole():
    return cartpole().append_transform(PixelRenderTransform())


@pytest.mark.parametrize(
    "make",
    [
        rendering_cartpole,
        lambda: SerialEnv(2, rendering_cartpole),
        lambda: SerialEnv(2, cartpole).append_transform(PixelRenderTransform()),
        lambda: ParallelEnv(2, cartpole, mp_start_method="fork").append_transform(
            PixelRenderTransform()
        ),
    ],
)
def test_inside_and_outside_batched_envs(run, make):
    env = make()
    check_env_specs(env)
    env = env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    pixels = env.rollout(4)["next", "pixels"].reshape(-1, 4, 400, 600, 3)
    env.close()
    for clip, own in zip(list_clips(run), pixels, strict=True):
        assert mean_error(clip.read()[1:], own.movedim(-1, 1)) < 0.5
        assert clip.fps == 50


@pytest.mark.parametrize("parallel", [False, True])
def test_building_the_spec_leaves_a_live_episode_alone(parallel):
    def make():
        return PaintedEnv(pixels=False)

    env = ParallelEnv(2, make, mp_start_method="fork") if parallel else make()
    last = env.step_mdp(env.rollout(3)[..., -1])
    env = env.append_transform(PixelRenderTransform())
    assert env.observation_spec["pixels"].shape[-3:] == (12, 32, 3)
    pixels = env.rand_step(last)["next", "pixels"]
    env.close()
    assert set(read(pixels.reshape(-1, 12, 32, 3).movedim(-1, 1))) == {(0, 0, 4)}


class SceneEnv(PaintedEnv):
    """Renders only its first env, as VMAS does."""

    def render(self):
        return super().render()[0][::-1]


@pytest.mark.parametrize("on_demand", [False, True])
def test_one_image_for_a_whole_batch(run, on_demand):
    def make(**options):
        env = SceneEnv([2, 3], (12,), pixels=False)  # As many envs as the image has rows.
        renderer = PixelRenderTransform(preproc=lambda image: image[::-1], on_demand=on_demand)
        return env.append_transform(renderer).append_transform(VideoRecorder(run, "t", **options))

    for options in ({}, {"per_env": True, "env_indices": [0]}):
        env = make(**options)
        env.rollout(4, break_when_any_done=False)
        env.close()
    assert [steps(clip.read()) for clip in list_clips(run)] == [
        [0, 1, 2, 1, 2],
        [0, 1, 2],
        [0, 1, 2],
    ]
    with pytest.raises(ValueError, match=r"whole batch.*env_indices=\[0\]"):
        make(per_env=True).reset()


def test_torchrls_arguments():
    class Stateless(PaintedEnv):
        def draw(self, td, *, scale):
            return td["who"].float().expand(4, 4, 3) * scale

    renderer = PixelRenderTransform(
        out_keys=("view", "top"), render_method="draw", pass_tensordict=True, scale=10
    )
    env = Stateless(pixels=False).append_transform(renderer)
    check_env_specs(env)
    assert env.rollout(2)["next", "view", "top"][:, 0, 0, 2].tolist() == [10, 20]
    env = PaintedEnv(pixels=False).append_transform(PixelRenderTransform(as_non_tensor=True))
    assert not isinstance(env.reset().get("pixels"), torch.Tensor)


def test_switch_reaches_clones_and_pauses_the_recorder(run):
    base, renderer = PaintedEnv(pixels=False), PixelRenderTransform()
    env = base.append_transform(renderer.clone()).append_transform(
        r := VideoRecorder(run, "t", skip=1)
    )
    env.rollout(1)
    renderer.switch()
    renders = base.renders
    assert "pixels" not in env.rollout(3)
    assert base.renders == renders
    renderer.switch("on")
    env.rollout(2)
    assert steps(r.dump()[0].read()) == [0, 1, 0, 1, 2]


def test_on_demand_renders_the_last_frame_before_a_reset_takes_it(run):
    base = PaintedEnv(pixels=False)
    env = TransformedEnv(base, Compose(PixelRenderTransform(on_demand=True)))
    env.append_transform(VideoRecorder(run, "t", skip=4, per_env=True)).append_transform(
        StepCounter(6)
    )
    for length in (9, 3, 2):
        assert "pixels" not in env.rollout(length)
    env.transform.dump()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 4, 6], [0, 3], [0, 2]]
    assert base.renders == 7


@pytest.mark.filterwarnings("ignore:.*render")
def test_bad_input():
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        GymEnv("CartPole-v1").append_transform(PixelRenderTransform()).reset()
    with pytest.raises(ValueError, match="no method 'draw'"):
        PaintedEnv().append_transform(PixelRenderTransform(render_method="draw"))
    with pytest.raises(ValueError, match="one key"):
        PixelRenderTransform(out_keys=["a", "b"])
    with pytest.raises(ValueError, match="'on', 'off'"):
        PixelRenderTransform().switch("maybe")


def test_an_env_that_renders_nothing_before_its_first_reset():
    env = GymWrapper(CartPoleEnv(render_mode="rgb_array")).append_transform(PixelRenderTransform())
    assert env.observation_spec["pixels"].shape == (400, 600, 3)
