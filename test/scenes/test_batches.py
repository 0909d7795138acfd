"""A batch's states against those of single envs with the same seeds and actions."""

import copy
from functools import partial

import numpy as np
import pytest

from test.scenes.envs import assert_same, installed, make
from torchrl_video.scenes.watch import watch

pytestmark = installed("gymnasium")

SHORT = partial(make, max_episode_steps=2)
ACTIONS = np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3)


def gymnasiums(kind, makers):
    from gymnasium import vector, wrappers

    env = getattr(vector, kind)(makers, autoreset_mode=vector.AutoresetMode.SAME_STEP)
    env = wrappers.vector.RecordEpisodeStatistics(env)
    return env, env.reset(seed=0)[0]


def sb3s(kind, makers):
    from stable_baselines3.common import vec_env

    options = {"start_method": "fork"} if kind == "SubprocVecEnv" else {}
    env = vec_env.VecMonitor(getattr(vec_env, kind)(makers, **options))
    env.seed(0)
    return env, env.reset()


KINDS = [
    (gymnasiums, "SyncVectorEnv"),
    (gymnasiums, "AsyncVectorEnv"),
    pytest.param(sb3s, "DummyVecEnv", marks=installed("stable_baselines3")),
    pytest.param(sb3s, "SubprocVecEnv", marks=installed("stable_baselines3")),
]


@pytest.mark.parametrize(("build", "kind"), KINDS)
def test_vector_envs_that_reset_in_a_step(build, kind):
    env, _ = build(kind, [SHORT, make, SHORT])
    twins = [SHORT(), make(), SHORT()]
    for seed, twin in enumerate(twins):
        twin.reset(seed=seed)
    scenes, expected = watch(env), watch(twins)
    picture = twins[2].render()
    assert_same(scenes.view(scenes.states([2])[0]), picture)
    for step in range(5):
        observations, last = env.step(ACTIONS)[0], [None] * 3
        for index, twin in enumerate(twins):
            observation, _, _, truncated, _ = twin.step(ACTIONS[index])
            if truncated:
                last[index] = expected.states([index])[0]
                observation, _ = twin.reset()
            np.testing.assert_array_equal(observations[index], observation)
        assert (last[0] is not None) == (step % 2 == 1)
        np.testing.assert_equal(scenes.last_states([2, 1, 0]), last[::-1])
        np.testing.assert_array_equal(scenes.states([2, 0]), expected.states([2, 0]))
        if step == 2:  # By another recorder.
            assert watch(env).view.model_bytes == scenes.view.model_bytes
    env.close()


@pytest.mark.parametrize(("build", "kind"), KINDS)
def test_a_refusal_leaves_the_workers_running(build, kind):
    env, _ = build(kind, [partial(make, render_mode="depth_array")] * 3)
    with pytest.raises(ValueError, match="render_mode='depth_array'"):
        watch(env)
    env.step(ACTIONS)
    env.close()


def test_a_copy_of_a_watched_env_steps_only_itself():
    env, _ = gymnasiums("SyncVectorEnv", [SHORT] * 3)
    scenes = watch(env)
    states, other = scenes.states([0, 1, 2]), copy.deepcopy(env)
    for _ in range(3):
        other.step(ACTIONS)
    np.testing.assert_array_equal(scenes.states([0, 1, 2]), states)
    assert scenes.last_states([0]) == [None]


@pytest.mark.parametrize("kind", ["single", "vector", "SerialEnv", "ParallelEnv", "nested"])
def test_torchrl(kind):
    import torch
    from gymnasium.vector import AutoresetMode, SyncVectorEnv
    from torchrl import envs

    def single():
        return envs.GymWrapper(make()).append_transform(envs.StepCounter())

    def vector():
        return envs.GymWrapper(SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP))

    env = {
        "single": single,
        "vector": vector,
        "SerialEnv": lambda: envs.SerialEnv(2, single),
        "ParallelEnv": lambda: envs.ParallelEnv(2, single, mp_start_method="fork"),
        "nested": lambda: envs.ParallelEnv(2, vector, mp_start_method="fork"),
    }[kind]()
    td, count = env.reset(), env.batch_size.numel()
    scenes = watch(env)
    td["action"] = torch.ones(env.action_spec.shape)
    heights = env.step(td)["next", "observation"].reshape(count, -1)[:, 0].numpy()
    states = scenes.states(list(range(count)))
    # After `lookat` come the places of the floor and of the torso, from before the last substep.
    np.testing.assert_allclose(states[:, 11], heights, atol=2e-4)
    np.testing.assert_array_equal(scenes.states([count - 1]), states[-1:])
    assert len({state.tobytes() for state in states}) == count
    assert scenes.view(states[-1]).std() > 1
    env.close()
