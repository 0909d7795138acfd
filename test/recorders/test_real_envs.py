import ale_py
import gymnasium
import pytest
import torch
from torchrl.envs import GymEnv, GymWrapper, StepCounter, ToTensorImage, VmasEnv

from test.helpers import ROUNDS_WELL, TensorLogger, mean_error
from torchrl_video import PixelRenderTransform, VideoRecorder, list_clips

gymnasium.register_envs(ale_py)


def lose_final(td):
    return td.set("final", td["final"].apply(torch.zeros_like)) if "final" in td else td


def test_atari(run):
    env = GymEnv("ALE/Seaquest-v5", from_pixels=True)
    env = env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    data = env.append_transform(StepCounter(150)).rollout(300, break_when_any_done=False)
    env.close()
    for clip, episode in zip(list_clips(run), data.split(150), strict=True):
        assert mean_error(clip.read()[1:], episode["next", "pixels"].movedim(-1, 1)) < 5
        assert clip.episode_return == episode["next", "reward"].sum()


@pytest.mark.parametrize("source", ["observation", "filler", "render"])
def test_gymnasium_vector_envs_that_reset_in_the_same_step(source):
    def make(limit):
        env = gymnasium.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=limit)
        if source == "render":
            return env
        return gymnasium.wrappers.AddRenderObservation(env)

    vector = gymnasium.vector.SyncVectorEnv(
        [lambda: make(3), lambda: make(5)], autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP
    )
    env, logger, clips = GymWrapper(vector), TensorLogger(), []
    key = "pixels" if source == "render" else "observation"
    if source == "filler":  # As for every key but "observation", no true last frame comes along.
        env.insert_transform(0, lose_final)
    if source == "render":
        env = env.append_transform(PixelRenderTransform())
    recorder = VideoRecorder(logger, "t", [key], per_env=True, keep=lambda c: not clips.append(c))
    data = env.append_transform(recorder).rollout(14, break_when_any_done=False)
    recorder.flush()
    assert len(clips) == 6
    for clip, video in zip(clips, logger.videos, strict=True):
        length = 3 + 2 * clip.env_index
        episode = data[clip.env_index, clip.episode * length :][:length]
        last = [episode["next", key][-1:]] if source == "observation" else []
        assert torch.equal(video.movedim(1, -1), torch.cat([episode[key], *last]))
        assert video.flatten(1).float().mean(1).min() > 200
        assert (clip.episode_return, clip.terminated, clip.complete) == (length, False, True)


@pytest.mark.parametrize("on_demand", [False, True])
def test_vmas(run, virtual_screen, on_demand):
    pytest.importorskip("vmas")
    env = VmasEnv("flocking", num_envs=3, max_steps=4, n_agents=3, seed=0)
    env = env.append_transform(PixelRenderTransform(mode="rgb_array", on_demand=on_demand))
    env.append_transform(VideoRecorder(run, "t", per_env=True, env_indices=[0]))
    data = env.rollout(8, break_when_any_done=False)
    env.close()
    for clip, episode in zip(list_clips(run), data[0].split(4), strict=True):
        frames = clip.read()
        assert frames.shape == (5, 3, 700, 700)
        assert mean_error(frames[0], frames[-1]) > 0.01
        assert clip.episode_return == pytest.approx(
            episode["next", "agents", "reward"].sum().item(), abs=1e-4
        )
        if not on_demand:
            last = torch.as_tensor(episode[-1]["next", "pixels"])
            assert mean_error(frames[-1], last.movedim(-1, 0)) < (1 if ROUNDS_WELL else 2)


@pytest.mark.slow
@pytest.mark.parametrize("on_demand", [False, True])
def test_vmas_draws_the_env_that_is_filmed(run, virtual_screen, on_demand):
    pytest.importorskip("vmas")
    env = VmasEnv("flocking", num_envs=3, max_steps=2, n_agents=3, seed=0)
    env = env.append_transform(PixelRenderTransform(mode="rgb_array", on_demand=on_demand))
    env.append_transform(VideoRecorder(run, "t", per_env=True, env_indices=[2], lossless=True))
    env.rollout(2)
    own, other = (torch.tensor(env.render("rgb_array", index).copy()) for index in (2, 0))
    env.close()
    (clip,) = list_clips(run)
    last = clip.read()[-1].movedim(0, -1)
    assert (clip.env_index, torch.equal(last, own), torch.equal(last, other)) == (2, True, False)


@pytest.mark.slow
def test_vmas_with_a_picture_that_is_repeated_for_the_batch(run, virtual_screen):
    pytest.importorskip("vmas")

    def film(*between):
        repeat = lambda image: torch.tensor(image[::10, ::10].copy()).expand(3, -1, -1, -1)  # noqa: E731
        env = VmasEnv("flocking", num_envs=3, max_steps=2, n_agents=3, seed=0)
        env = env.append_transform(PixelRenderTransform(mode="rgb_array", preproc=repeat))
        for transform in (*between, VideoRecorder(run, "t", per_env=True, env_indices=[2])):
            env.append_transform(transform)
        env.rollout(2)
        env.close()

    film()
    assert list_clips(run)[0].read().shape == (3, 3, 70, 70)
    with pytest.raises(ValueError, match=r"ToTensorImage changes.*env_index="):
        film(ToTensorImage(in_keys=["pixels"]))
