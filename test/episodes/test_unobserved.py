"""An observation that the env never gave is not stored as if it had."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import EnvCreator, GymWrapper, ObservationNorm, StepCounter

from test.envs import PaintedEnv, native
from test.episodes.test_episodes import policy, record
from test.helpers import all_warnings
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter, RecordEpisodes
from torchrl_video.arrays import host
from torchrl_video.episode_files.manifest import Manifest
from torchrl_video.episode_files.names import episode_folders


@pytest.fixture(params=["host", "device"])
def _anywhere(request, monkeypatch):
    if request.param == "device":
        monkeypatch.setattr(host, "is_on_host", lambda values: False)


def observed(run):
    """Each episode's env, steps, and whether it has its last observation."""
    manifests = map(Manifest.read, episode_folders(run / "episodes"))
    return sorted((m.clip.env_index, m.steps, m.has_last_observation) for m in manifests)


def resetting(**options):
    return PaintedEnv([3, 9], (2,), resets_itself=True, **options)


def silent(env):
    def blank(td):
        for key in ("who", "pixels"):
            td[key][td["done"][..., 0]] = 0
        return td

    step = env._step
    env._step = lambda td: blank(step(td))
    return env


LOSING = {
    "filled": lambda: resetting(auto_reset=True),
    "filled, without images": lambda: resetting(auto_reset=True, pixels=False),
    "normalised": lambda: resetting(auto_reset=True, pixels=False).append_transform(
        ObservationNorm(5, 2, in_keys=["who"])
    ),
    "next episode's": lambda: resetting(auto_reset=True, auto_reset_replace=False),
    "native": lambda: native(resetting()),
    "silent": lambda: silent(PaintedEnv([3, 9], (2,))),
}


@pytest.mark.usefixtures("_anywhere")
@pytest.mark.parametrize("kind", LOSING)
def test_an_env_that_resets_itself(run, kind):
    record(run, LOSING[kind](), 4)
    assert observed(run) == [(0, 1, True), (0, 3, False), (1, 4, True)]


@pytest.mark.usefixtures("_anywhere")
def test_a_truncation_by_a_transform_loses_nothing(run):
    env = PaintedEnv([50], resets_itself=True, auto_reset=True).append_transform(StepCounter(3))
    record(run, env, 3)
    assert observed(run) == [(0, 3, True)]


@pytest.mark.skipif(not hasattr(gymnasium.vector, "AutoresetMode"), reason="it has one mode")
def test_a_vector_env_that_gives_its_last_observation(run):
    def make():
        options = {"vector_kwargs": {"autoreset_mode": "SameStep"}, "max_episode_steps": 3}
        return gymnasium.make_vec("Pendulum-v1", 2, "sync", **options)

    env = GymWrapper(make()).append_transform(EpisodeRecorder(run))
    env.set_seed(0)
    env.rollout(3)
    env.close()
    env = RecordEpisodes(make(), run)
    env.reset(seed=0)
    for _ in range(3):
        env.step(np.zeros((2, 1), np.float32))
    env.close()
    assert observed(run) == [(0, 3, True)] * 2 + [(1, 3, True)] * 2
    assert all(episode["next", "observation"][-1].any() for episode in EpisodeDataset(run))


@pytest.mark.usefixtures("_anywhere")
@pytest.mark.parametrize("given", [[], [1], [0, 1]])
def test_a_loop_without_some_final_observations(run, given):
    ones = torch.ones(2, 3)
    final = [ones[0] if env in given else None for env in range(2)] if given else None
    with all_warnings() as caught, EpisodeWriter(run, num_envs=2, autoreset="same_step") as writer:
        writer.reset(ones)
        writer.step(ones, ones, ones[:, 0], ones[:, 0], final_observation=final)
    assert observed(run) == [(env, 1, env in given) for env in range(2)]
    assert not caught


def test_a_rollout_with_fillers(run):
    with EpisodeWriter(run) as writer:
        writer.extend(resetting(auto_reset=True).rollout(4, policy, break_when_any_done=False))
    assert observed(run) == [(0, 1, True), (0, 3, False), (1, 4, True)]


@pytest.mark.parametrize(("steps", "lengths"), [(11, [5, 5, 1]), (1, [1])])
def test_a_close_keeps_a_single_step(run, steps, lengths):
    _, dataset = record(run, PaintedEnv([5]), steps)
    assert [len(episode) for episode in dataset] == lengths


def test_torchrls_trial_envs_leave_nothing(run):
    env = EnvCreator(lambda: PaintedEnv([5]).append_transform(EpisodeRecorder(run)))()
    env.check_env_specs()
    env.close()
    assert not len(EpisodeDataset(run))


class Clearing(gymnasium.Env):
    """Its board is empty after three steps, and it never has a goal."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, dtype):
        board, goal = gymnasium.spaces.Box(0, 3, (8, 8), dtype), gymnasium.spaces.Box(0, 1)
        self.observation_space = gymnasium.spaces.Dict(board=board, goal=goal)

    def show(self):
        board = np.full((8, 8), self.left, self.observation_space["board"].dtype)
        return {"board": board, "goal": np.float32([np.nan])}

    def reset(self, **_):
        self.left = 3
        return self.show(), {}

    def step(self, action):
        self.left -= 1
        return self.show(), 1.0, False, not self.left, {}


@pytest.mark.usefixtures("_anywhere")
def test_a_board_that_is_truly_empty_is_no_filler(run):
    env = GymWrapper(Clearing(np.uint8)).append_transform(EpisodeRecorder(run))
    env.rollout(3), env.close()
    with EpisodeWriter(run) as writer:
        writer.extend(GymWrapper(Clearing(np.float32)).rollout(3))
    assert observed(run) == [(0, 3, True)] * 2
