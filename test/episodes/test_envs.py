"""What a stored episode says of its env: the order of its spaces, its resets and its recipe."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from torchrl.envs import GymWrapper, SerialEnv

from test.episodes.manifests import manifests
from test.loops.conftest import moviepy  # noqa: F401
from test.loops.envs import MODES
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    RecordEpisodes,
    RecordVideo,
)


class Arm(gymnasium.Env):
    def __init__(self):
        box = partial(spaces.Box, -1, 1, (2,), seed=0)
        inner = spaces.Dict([("y", box()), ("b", box())])
        self.observation_space = spaces.Dict([("z", box()), ("m", inner), ("a", box())])
        self.action_space = spaces.Dict([("xyz", box()), ("gripper", box())])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def leaves(manifest, role):
    listed = (space for space in manifest.env[role] if space["type"] not in ("Dict", "Tuple"))
    return ["/".join(space["key"]) for space in listed]


@pytest.mark.parametrize("way", ["single", "vector", "writer", "torchrl", "serial", "rollout"])
def test_the_order_is_that_of_the_spaces(run, way):
    if way in ("single", "vector"):
        inner = Arm() if way == "single" else gymnasium.vector.SyncVectorEnv([Arm])
        env = RecordEpisodes(inner, run)
        env.reset()
        env.step(env.action_space.sample())
    elif way == "writer":
        arm, env = Arm(), EpisodeWriter(run)
        env.reset(arm.reset()[0])
        env.step(action := arm.action_space.sample(), *arm.step(action)[:4])
    elif way == "rollout":
        data = GymWrapper(Arm()).rollout(1)
        for name in ("xyz", "gripper"):  # Only by its name is an entry known as an action.
            data.rename_key_(name, ("action", name))
        (env := EpisodeWriter(run)).extend(data)
    else:
        inner = GymWrapper(Arm()) if way == "torchrl" else SerialEnv(1, lambda: GymWrapper(Arm()))
        (env := inner.append_transform(EpisodeRecorder(run))).rollout(1)
    env.close()
    (manifest,) = manifests(run)
    assert leaves(manifest, "observations") == ["z", "m/y", "m/b", "a"]
    assert [key.removeprefix("action/") for key in leaves(manifest, "actions")] == [
        "xyz",
        "gripper",
    ]


def test_a_writer_lists_texts_long_tuples_and_late_entries_in_their_order(run):
    with EpisodeWriter(run) as writer:
        writer.reset({"task": "go", "b": 1.0})
        writer.step(tuple(range(11)), {"task": "go", "b": 1.0}, 0.0, False)
        writer.step(tuple(range(11)), {"a": np.ones(2), "b": 1.0, "task": "go"}, 0.0, True)
    (manifest,) = manifests(run)
    assert leaves(manifest, "observations") == ["task", "b", "a"]
    assert leaves(manifest, "actions") == [f"action/{place}" for place in range(11)]


def pendulums(way):
    makers = [partial(gymnasium.make, "Pendulum-v1", max_episode_steps=2)] * 2
    if way == "sb3":
        return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=MODES[way])


def replay(run):
    """Check that each seeded episode begins as its reset would again, and return the resets."""
    resets = []
    for manifest, episode in zip(manifests(run), EpisodeDataset(run), strict=True):
        resets.append((seed := manifest.clip.seed, options := manifest.reset_options))
        if seed is not None:
            first, _ = gymnasium.make("Pendulum-v1").reset(seed=seed, options=options)
            assert episode["observation"][0].tolist() == first.tolist()
    return resets


NEAR = {"x_init": 0.25, "y_init": 0.5}


class Consuming(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        result = self.env.reset(seed=seed, options=options)
        (options or {}).clear()
        return result


@pytest.mark.parametrize("way", ["wrapper", "torchrl"])
def test_each_episode_has_its_own_reset(run, way):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=1)
    if way == "wrapper":
        env = RecordEpisodes(Consuming(env), run)
    else:
        env = GymWrapper(env).append_transform(EpisodeRecorder(run))
    for given in ({"seed": 3, "options": NEAR | {"x_init": np.float32(0.25)}}, {}, {"seed": 4}):
        first = env.reset(**given)
        env.step(np.zeros(1, np.float32)) if way == "wrapper" else env.rand_step(first)
    env.close()
    assert replay(run) == [(3, NEAR), (None, None), (4, None)]


@pytest.mark.parametrize("way", ["next_step", "same_step", "sb3"])
def test_a_batch_resets_itself_without_the_seeds_and_options(run, way):
    env = RecordEpisodes(pendulums(way), run)
    if way == "sb3":
        env.seed(5)
        env.set_options([NEAR, NEAR])
        env.reset()
    else:
        env.reset(seed=5, options=NEAR)
    for _ in range(4 + (way == "next_step")):
        env.step(np.zeros((2, 1), np.float32))
    env.close()
    assert replay(run) == [(5, NEAR), (6, NEAR), (None, None), (None, None)]


def test_only_the_first_part_of_an_episode_has_its_reset(run):
    with RecordEpisodes(gymnasium.make("Pendulum-v1"), run) as env:
        env.reset(seed=3, options=NEAR)
        env.step(action := np.zeros(1, np.float32))
        with env.paused():
            env.step(action)
        env.step(action)
    assert replay(run) == [(3, NEAR), (None, None)]


def test_a_reset_of_some_envs(run):
    env = RecordEpisodes(pendulums("disabled"), run)
    env.reset(seed=[1, None])
    env.step(action := np.zeros((2, 1), np.float32))
    env.reset(seed=7, options=NEAR | {"reset_mask": np.array([False, True])})
    env.step(action)
    env.close()
    assert replay(run) == [(None, None), (1, None), (8, NEAR)]


def test_a_batch_with_one_generator_has_no_seed_for_each_env(run):
    env = RecordEpisodes(gymnasium.make_vec("CartPole-v1", 2), run)
    env.reset(seed=1)
    env.step(np.zeros(2, int))
    env.close()
    assert replay(run) == [(None, None)] * 2


def test_a_writer_is_told_of_the_reset(run):
    with EpisodeWriter(run, num_envs=3, env_indices=[2, 1]) as writer:
        with pytest.raises(ValueError, match=r"seed has shape \(\), but num_envs is 3"):
            writer.reset(np.zeros(3), seed=1)
        with pytest.warns(UserWarning, match="stored without them"):
            writer.reset(
                np.zeros(3), seed=[0, None, 2], options=[{}, {"f": len}, {"a": np.ones(1)}]
            )
        writer.step(np.zeros(3), np.zeros(3), np.zeros(3), np.ones(3, bool))
    found = {m.clip.env_index: (m.clip.seed, m.reset_options) for m in manifests(run)}
    assert found == {1: (None, None), 2: (2, {"a": [1.0]})}


def recovered(run, env):
    """The env that Minari makes again from one stored step, or ``None``."""
    minari = pytest.importorskip("minari")
    env.reset()
    env.step([env.action_space.sample()] * 2 if hasattr(env, "venv") else env.action_space.sample())
    env.close()
    folder = EpisodeDataset(run).to_minari("mine-v0", root=run / "minari")
    dataset = minari.MinariDataset(folder / "data")
    return dataset.env_spec and dataset.recover_environment()


def users_env(folder=None, video=RecordVideo, **options):
    env = gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=7, **options)
    if folder is not None:
        env = video(env, str(folder), episode_trigger=lambda number: False)
    return gymnasium.wrappers.TimeAwareObservation(env)


class OwnVideo(RecordVideo):
    pass


@pytest.mark.parametrize(
    "way",
    [
        "around",
        "subclass",
        "gymnasiums",
        "inside",
        "twice",
        "sync",
        pytest.param("async", marks=pytest.mark.slow),
        "sb3",
    ],
)
def test_minari_recovers_the_users_env(run, tmp_path, request, way):
    filmed = partial(users_env, tmp_path / "videos", render_mode="rgb_array")
    if way in ("around", "subclass", "gymnasiums"):
        kinds = {"subclass": OwnVideo, "gymnasiums": gymnasium.wrappers.RecordVideo}
        if way == "gymnasiums":
            request.getfixturevalue("moviepy")
        env = RecordEpisodes(filmed(kinds.get(way, RecordVideo)), run)
    elif way == "inside":
        env = RecordEpisodes(users_env(render_mode="rgb_array"), run)
        env = RecordVideo(env, tmp_path / "videos", episode_trigger=lambda number: False)
    elif way == "twice":
        env = RecordEpisodes(RecordEpisodes(users_env(), tmp_path / "other"), run)
    elif way == "sb3":
        env_util = pytest.importorskip("stable_baselines3.common.env_util")
        env = RecordEpisodes(env_util.make_vec_env(users_env, 2), run)
    else:
        kind = gymnasium.vector.SyncVectorEnv if way == "sync" else gymnasium.vector.AsyncVectorEnv
        env = kind([filmed, users_env])
        env = RecordEpisodes(gymnasium.wrappers.vector.RecordEpisodeStatistics(env), run)
    again = recovered(run, env)
    assert str(again) == str(users_env())
    assert (again.unwrapped.g, again.spec.max_episode_steps) == (3.0, 7)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_make_vec_is_recovered_as_one_env(run, mode):
    env = gymnasium.make_vec("CartPole-v1", 2, mode, max_episode_steps=9, sutton_barto_reward=True)
    again = recovered(run, RecordEpisodes(env, run))
    assert (again.spec.kwargs, again.spec.max_episode_steps) == ({"sutton_barto_reward": True}, 9)


@pytest.mark.parametrize("way", ["unlike", "normalised"])
def test_no_env_is_recovered_that_would_give_other_steps(run, way):
    gravities = (1.0, 2.0) if way == "unlike" else (1.0, 1.0)
    makers = [partial(gymnasium.make, "Pendulum-v1", g=g) for g in gravities]
    env = gymnasium.vector.SyncVectorEnv(makers)
    env = env if way == "unlike" else gymnasium.wrappers.vector.NormalizeReward(env)
    assert recovered(run, RecordEpisodes(env, run)) is None
    assert manifests(run)[0].env["id"] == "Pendulum-v1"
