"""Exports for Minari, read by its own loader."""

import json
import os
import warnings
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from torchrl.envs import GymEnv

from test.exports.demonstrations import LENGTHS, observe, record
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    RecordEpisodes,
    RecordVideo,
)

minari = pytest.importorskip("minari")


def export(run):
    EpisodeDataset(run).to_minari("robot/play-v0")
    return minari.load_dataset("robot/play-v0")


def test_every_value_and_pixel(cli, run):
    record(run)
    cli("export", run, "--minari", "robot/play-v0")
    loaded = minari.load_dataset("robot/play-v0")
    assert (list(minari.list_local_datasets()), loaded.total_steps) == (["robot/play-v0"], 78)
    for number, (episode, length) in enumerate(zip(loaded, LENGTHS, strict=True)):
        assert episode.observations.keys() == observe(0, 0).keys()
        for step in range(length + 1):
            found = {key: values[step] for key, values in episode.observations.items()}
            assert found in loaded.observation_space
            for key, value in observe(number, step).items():
                assert np.array_equal(found[key], value)
        steps, at_end = np.arange(1, length + 1), np.arange(length) == length - 1
        assert episode.actions.tolist() == [[step, -number] for step in steps]
        assert np.array_equal(episode.rewards, steps / 4)
        assert np.array_equal(episode.terminations, at_end & (number == 0))
        assert np.array_equal(episode.truncations, at_end & (number > 0))
        assert np.array_equal(episode.infos["success"], [False, *episode.terminations])
        assert episode.infos["distance"] == pytest.approx([0, *1 / steps])


class Anything(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


SPACES = [
    spaces.Box(np.float32([-np.inf, 0]), np.float32([1, np.inf])),
    spaces.Box(0, 255, (40, 40, 3), np.uint8),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Text(6, charset="abя"),
    spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Box(0, 1, ()), b=spaces.Text(2))]),
    spaces.Dict(observation=spaces.Box(-1, 1, (2,), np.float64)),
    spaces.Dict(observation=spaces.Discrete(2), success=spaces.Discrete(2)),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_gymnasiums_spaces_come_back(run, space):
    space.seed(0)
    with RecordEpisodes(Anything(space, space), run) as env:
        observations, actions = [env.reset()[0]], [space.sample() for _ in range(3)]
        observations += [env.step(action)[0] for action in actions]
    loaded = export(run)
    assert loaded.observation_space == loaded.action_space == space
    for found, wanted in ((loaded[0].observations, observations), (loaded[0].actions, actions)):
        assert data_equivalence(rows(found, len(wanted)), rows_of(wanted))


def rows(value, count):
    return [plain(value, n) for n in range(count)]


def rows_of(values):
    return [plain(value) for value in values]


def plain(value, row=None):
    if isinstance(value, dict):
        return {key: plain(member, row) for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(plain(member, row) for member in value)
    return np.asarray(value if row is None else value[row]).tolist()


def test_a_torchrl_env_gets_gymnasiums_spaces(run):
    env = GymEnv("CartPole-v1").append_transform(EpisodeRecorder(run))
    data = env.rollout(500)
    env.close()
    loaded = export(run)
    made = gymnasium.make("CartPole-v1")
    assert loaded.observation_space == made.observation_space
    assert loaded.action_space == made.action_space
    assert np.array_equal(loaded[0].actions, data["action"].argmax(-1))
    assert np.array_equal(loaded[0].observations[1:], data["next", "observation"])


def filmed():
    return RecordVideo(gymnasium.make("CartPole-v1", render_mode="rgb_array"), "videos")


MAKERS = {
    "plain": lambda: gymnasium.wrappers.TimeAwareObservation(gymnasium.make("CartPole-v1")),
    "filmed": filmed,
    "vector": lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_the_users_env_is_made_again_and_repeats_each_episode(run, kind):
    with closing(RecordEpisodes(MAKERS[kind](), run)) as env:
        env.reset(seed=3, options={"low": 0.1, "high": 0.15})
        env.action_space.seed(0)
        for _ in range(3):
            env.step(env.action_space.sample())
    videos, loaded = sorted(Path().rglob("*.mp4")), export(run)
    assert len(loaded) == getattr(env, "num_envs", 1)
    with loaded.recover_environment() as made:
        for episode in loaded:
            (given,) = loaded.storage.get_episode_metadata([episode.id])
            seen = [made.reset(seed=given["seed"], options=given["options"])[0]]
            seen += [made.step(action)[0] for action in episode.actions]
            assert np.array_equal(seen, episode.observations)
    assert (sorted(Path().rglob("*.mp4")), len(EpisodeDataset(run))) == (videos, len(loaded))


@pytest.mark.parametrize("kind", ["filmed", "vector"])
def test_the_spec_that_earlier_releases_stored_gives_the_users_env(run, kind):
    with RecordEpisodes(gymnasium.make("CartPole-v1"), run) as env:
        env.reset()
        env.step(0)
    (path,) = run.rglob("episode.json")
    content, spec = json.loads(path.read_text()), MAKERS[kind]().spec
    path.write_text(json.dumps(content | {"env": content["env"] | {"spec": spec.to_json()}}))
    assert str(export(run).recover_environment()) == str(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("options", "is_plain"),
    [
        ({"goal": {"at": [1.5, 2], "name": "ящик"}, "hard": True, "map": ["ab", "c"]}, True),
        ({"heights": list(range(20_000))}, True),
        ({"goal": None}, False),
        ({"walls": [[1], [2, 3]]}, False),
        ({"mixed": [1, "a"]}, False),
        ({"a/b": 1}, False),
        ({"empty": {}}, False),
    ],
)
def test_an_episodes_metadata(run, options, is_plain):
    with EpisodeWriter(run, info_keys=["task"]) as writer:
        writer.reset(0.0, info={"task": "Lift"}, seed=2**62 + 1, options=options)
        writer.step(0, 0.0, 0, True)
    (found,) = export(run).storage.get_episode_metadata([0])
    assert (found["seed"], found["info"]) == (2**62 + 1, {"task": "Lift"})
    given = plain(found["options"]) if is_plain else json.loads(found["options_json"])
    assert given == options


def test_the_rest_of_an_episode_has_no_seed(run):
    with EpisodeWriter(run) as writer:
        writer.reset(0.0, seed=3)
        for step in range(1, 6):
            writer.step(0, float(step), 0, step == 5)
            if step == 2:
                writer.close()
    found = export(run).storage.get_episode_metadata([0, 1])
    assert [each.get("seed") for each in found] == [3, None]


def test_envs_that_differ_are_not_passed_off_as_one(run):
    for name, options in (
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"is_slippery": False}),
        ("FrozenLake8x8-v1", {}),
    ):
        with RecordEpisodes(gymnasium.make(name, **options), run) as env:
            env.reset()
            env.step(0)
    with pytest.raises(ValueError, match=r"Episodes 0 and 2 .* different spaces"):
        export(run)
    EpisodeDataset(run)[:2].to_minari("lakes/small-v0")
    assert minari.load_dataset("lakes/small-v0").env_spec is None
    assert minari.namespace.list_local_namespaces() == ["lakes"]


def test_some_members_of_a_tuple(run):
    keys = [("observation", "0"), ("observation", "2")]
    with RecordEpisodes(gymnasium.make("Blackjack-v1"), run, in_keys=keys) as env:
        env.reset()
        env.step(0)
    assert export(run).observation_space == spaces.Tuple([spaces.Discrete(32), spaces.Discrete(2)])


def test_a_refusal_leaves_nothing(run, minari_root):
    dataset = record(run, lambda seen, n: seen | {"joints": np.zeros(3 + n)})
    with pytest.raises(ValueError, match=r"Episodes 0 and 1 have.*'joints'"):
        dataset.to_minari("a-v0")
    with pytest.raises(ValueError, match="like 'expert-v0'"):
        dataset.to_minari("../a")
    dataset[:1].to_minari("a-v0")
    with pytest.raises(FileExistsError):
        dataset[1:2].to_minari("a-v0")
    assert os.listdir(minari_root) == ["a-v0"]


def test_the_release_that_cannot_read_pixels_is_named(run, tmp_path, monkeypatch):
    (installed := tmp_path / "site" / "minari-0.5.3.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: minari\nVersion: 0.5.3\n")
    monkeypatch.syspath_prepend(installed.parent)
    with pytest.warns(UserWarning, match="Minari 0.5.3 .* pip install") as caught:
        record(run).to_minari("pixels-v0")
    assert caught[0].filename == __file__
    states = record(run / "states", lambda seen, n: {"joints": seen["joints"]})
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        states.to_minari("states-v0")


def test_it_combines_with_what_minari_collects_of_the_same_steps(run):
    pytest.importorskip("jax")  # Their collector needs it.
    theirs = minari.DataCollector(gymnasium.make("Pendulum-v1", max_episode_steps=9))
    actions = np.random.default_rng(0).normal(size=(9, 1)) / 3  # Wider than their space.
    with RecordEpisodes(gymnasium.make("Pendulum-v1", max_episode_steps=9), run) as ours:
        for env in (ours, theirs):
            env.reset(seed=1)
            for action in actions:
                env.step(action)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        both = export(run), theirs.create_dataset("robot/theirs-v0")
        assert len(minari.combine_datasets(list(both), "robot/both-v0")) == 2
    assert np.array_equal(both[0][0].actions, actions)
    found, expected = (next(iter(each.storage.get_episode_metadata([0]))) for each in both)
    for name in ("sum", "mean", "std", "min", "max"):
        assert found[f"rewards_{name}"] == pytest.approx(expected[f"rewards_{name}"], rel=1e-5)
