"""Random nested spaces and episodes are recorded, exported, and found again by each loader."""

import random
from contextlib import closing
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from packaging.version import Version

from test.exports.test_minari import plain
from torchrl_video import EpisodeDataset, EpisodeWriter, RecordEpisodes

NAMES = ("xyz", "gripper", "Arm", "10", "9", "base pose", "z", "a.b", "ящик")
LEAVES = (
    lambda rng: spaces.Box(-9, 9, rng.choice([(), (1,), (3,), (2, 3)]), np.float32),
    lambda rng: spaces.Box(-9, 9, (rng.randint(1, 3),), rng.choice([np.float64, np.int16])),
    lambda rng: spaces.Discrete(rng.randint(2, 9), start=rng.randint(-2, 2)),
    lambda rng: spaces.MultiDiscrete([3, 7]),
    lambda rng: spaces.MultiBinary(rng.randint(1, 4)),
)


def random_space(rng, depth):
    kind = rng.choice(["leaf", "dict", "dict", "tuple"]) if depth else "leaf"
    if kind == "leaf":
        return rng.choice(LEAVES)(rng)
    if kind == "tuple":
        count = rng.choice([1, 2, 12])
        return spaces.Tuple(
            [random_space(rng, 0 if count > 2 else depth - 1) for _ in range(count)]
        )
    names = rng.sample(NAMES, rng.randint(2, 4))
    return spaces.Dict([(name, random_space(rng, depth - 1)) for name in names])


class Episode(NamedTuple):
    observations: list
    actions: list
    results: list


class Diary(gymnasium.Env):
    """Does anything, and notes what it did."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        members = [(name, random_space(rng, 2)) for name in rng.sample(NAMES, 2)]
        members += [("camera", spaces.Box(0, 255, (rng.randint(32, 37), 40, 3), np.uint8))]
        members += [("depth", spaces.Box(0, 20, (16, rng.randint(16, 19)), np.float32))]
        self.observation_space = spaces.Dict(rng.sample(members, len(members)))
        self.action_space = random_space(rng, 2)
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        self.episodes = []

    def reset(self, **_):
        self.episodes.append(Episode([self.observation_space.sample()], [], []))
        return self.episodes[-1].observations[0], {}

    def step(self, action):
        rng, episode = self.rng, self.episodes[-1]
        result = rng.randint(-99, 99) / 8, rng.random() < 0.15, rng.random() < 0.15
        episode.observations.append(self.observation_space.sample())
        episode.actions.append(action)
        episode.results.append((*result, won := rng.random() < 0.5))
        return episode.observations[-1], *result, {"is_success": won}


def record(run, seed):
    """Through the wrapper, or through a writer, which knows only the order of each dict."""
    diary = Diary(seed)
    with closing(EpisodeWriter(run) if seed % 2 else RecordEpisodes(diary, run)) as recorder:
        env, is_done = diary if seed % 2 else recorder, True
        for _ in range(diary.rng.randint(8, 20)):
            if is_done:
                first, _ = env.reset()
                if env is diary:
                    recorder.reset(first)
            *given, info = env.step(action := diary.action_space.sample())
            if env is diary:
                recorder.step(action, *given, info=info)
            is_done = any(given[2:])
    reward, terminated, _, won = (results := diary.episodes[-1].results)[-1]
    if not is_done:
        results[-1] = reward, terminated, True, won
    return diary, EpisodeDataset(run)


def flat(space, value):
    """As Gymnasium flattens it, except that a choice stays one number."""

    def without_choices(space):
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(name, without_choices(each)) for name, each in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(map(without_choices, space))
        return spaces.Box(-99, 99, space.shape, np.float32)

    return spaces.flatten(without_choices(space), value).tolist()


def check_step(row, diary, episode, step):
    seen, members = episode.observations[step], diary.observation_space.items()
    state = spaces.Dict([pair for pair in members if pair[0] not in ("camera", "depth")])
    assert np.ravel(row["observation.state"]).tolist() == flat(state, seen)
    assert np.ravel(row["action"]).tolist() == flat(diary.action_space, episode.actions[step])
    assert np.array_equal(row["observation.depth"], seen["depth"])
    names = ("reward", "terminated", "truncated", "success")
    assert tuple(row[f"next.{name}"] for name in names) == episode.results[step]


def steps_of(diary):
    return [(episode, step) for episode in diary.episodes for step in range(len(episode.actions))]


@pytest.mark.parametrize("seed", range(16))
def test_lerobots_loader(run, load, seed):
    diary, dataset = record(run, seed)
    loaded = load(dataset.to_lerobot("out", fps=20))
    assert len(loaded) == len(steps_of(diary))
    for index, (episode, step) in enumerate(steps_of(diary)):
        check_step(row := loaded[index], diary, episode, step)
        camera = row["observation.images.camera"].movedim(0, -1)
        assert np.array_equal(camera, episode.observations[step]["camera"])


@pytest.mark.parametrize("seed", range(8))
def test_lerobots_table_where_lerobot_is_not_installed(run, seed):
    parquet = pytest.importorskip("pyarrow.parquet")
    diary, dataset = record(run, seed)
    rows = parquet.read_table(dataset.to_lerobot("out", fps=20) / "data").to_pylist()
    for row, (episode, step) in zip(rows, steps_of(diary), strict=True):
        check_step(row, diary, episode, step)


def listed(value):
    """With the order of its dicts, and a tuple's members named as a writer names them."""
    if isinstance(value, dict | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return [(str(name), listed(member)) for name, member in pairs]
    return value


@pytest.mark.parametrize("seed", range(16))
def test_minaris_loader(run, seed):
    minari = pytest.importorskip("minari")

    diary, dataset = record(run, seed)
    dataset.to_minari("a-v0")
    loaded = minari.load_dataset("a-v0")
    if not seed % 2:
        assert loaded.observation_space == diary.observation_space
        assert loaded.action_space == diary.action_space
    for found, episode in zip(loaded, diary.episodes, strict=True):
        results = found.rewards, found.terminations, found.truncations, found.infos["success"][1:]
        assert list(zip(*results, strict=True)) == episode.results
        for name in ("observations", "actions"):
            for step, value in enumerate(getattr(episode, name)):
                assert listed(plain(getattr(found, name), step)) == listed(plain(value))
        if Version(minari.__version__) >= Version(
            "0.6"
        ):  # Earlier ones sort a Dict as they load it.
            action = plain(found.actions, 0)
            assert flat(loaded.action_space, action) == flat(diary.action_space, episode.actions[0])
