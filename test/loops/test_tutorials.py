"""The tutorials for other libraries. The newest stack has gymnax and gym-pusht."""

import re
from importlib.util import find_spec

import pytest
import torch

from test.helpers import mean_error, needs, tiny_and_whole, tutorial
from torchrl_video import EpisodeDataset, list_clips


@pytest.mark.slow
@needs("stable_baselines3")
@tiny_and_whole
def test_sb3s_ppo_in_worker_processes(is_tiny):
    smaller = {"% 1000": "% 100", "n_steps=512": "n_steps=64"}
    smaller["SubprocVecEnv)"] = "SubprocVecEnv, vec_env_kwargs={'start_method': 'fork'})"
    tutorial("sb3_ppo.py", "--steps", 300 if is_tiny else 3000, smaller=smaller if is_tiny else {})
    clips = list_clips("runs/sb3")
    assert sorted(clip.env_index for clip in clips) == [0, 0, 1, 1]
    assert all(len(c.read()) - 1 == c.episode_length == c.episode_return for c in clips)


@pytest.mark.slow
@tiny_and_whole
def test_atari_in_an_async_vector_env(is_tiny):
    forked = {"[make_env] * ENVS": "[make_env] * ENVS, context='fork'"}
    tutorial("atari_loop.py", "--steps", 300, smaller=forked if is_tiny else {})
    clips = [clip for clip in list_clips("runs/atari") if clip.complete]
    assert len(clips) >= 3
    for clip in clips:
        (episode,) = EpisodeDataset("runs/atari").filter(
            lambda e, clip=clip: (e.env_index, e.episode) == (clip.env_index, clip.episode)
        )
        assert (len(episode), episode["next", "reward"].sum()) == (
            clip.num_frames - 1,
            clip.episode_return,
        )


@pytest.mark.slow
@tiny_and_whole
def test_a_goal_task(is_tiny):
    smaller = {"range(300)": "range(2)", "range(100)": "range(2)"} if is_tiny else {}
    output = tutorial("goal_task.py", "--episodes", 8 if is_tiny else 500, smaller=smaller)
    failures, dataset = list_clips("runs/fetch"), EpisodeDataset("runs/fetch")
    assert {(clip.success, clip.terminated) for clip in failures} >= {(False, True)}
    assert not any(clip.success for clip in failures)
    assert all(clip.info["mission"] in clip.caption for clip in failures)
    assert failures[0].read().shape[-1] > 2 * 160
    for episode in dataset.filter(lambda clip: clip.success):
        assert episode["next", "reward"].sum() > 0
    everything, successes = map(int, re.findall(r"the clone succeeds in (\d+)%", output))
    assert is_tiny or successes > everything + 10


def test_a_jax_env():
    if not find_spec("gymnax"):
        pytest.skip("needs gymnax")
    tutorial("jax_env.py")
    clips = [clip for clip in list_clips("runs/jax") if clip.complete]
    assert {clip.env_index for clip in clips} == {0, 1}
    for clip in clips:
        video = clip.read()
        assert video.shape == (clip.episode_length + 1, 3, 160, 160)
        assert video[-1, :, -8].min(0).values.max() > 200  # The ball has reached the bottom.


def test_pusht():
    pytest.importorskip("gym_pusht")
    tutorial("pusht.py")
    for clip, episode in zip(list_clips("runs/pusht"), EpisodeDataset("runs/pusht"), strict=True):
        pixels = torch.cat([episode["pixels"][:1], episode["next", "pixels"]]).movedim(-1, 1)
        assert mean_error(clip.read()[..., 1:288:3, 1:288:3], pixels) < 3
        assert episode["agent_pos"].shape == episode["action"].shape == (40, 2)
