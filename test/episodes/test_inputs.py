"""What the loop's episode recorders take beside observations: info, pictures and late starts."""

import gymnasium
import numpy as np
import pytest

from test.envs import read
from test.episodes.manifests import manifests
from test.loops import envs
from torchrl_video import EpisodeDataset, EpisodeWriter, RecordEpisodes, list_episodes

LARGE = 2**62 + 1
WAYS = ["single", *envs.MODES, "sb3", pytest.param("workers", marks=pytest.mark.slow)]


class FromState(envs.Painted):
    """It observes who it is, and paints that only in its render."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.observation_space = gymnasium.spaces.Box(0, 255, (3,), np.int64)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.who(), {"id": LARGE, "gap": 7, "fresh": True}

    def step(self, action):
        _, *signals, _ = super().step(action)
        return self.who(), *signals, {"id": LARGE + self.t, "gap": self.t / 2}

    def who(self):
        return np.array([self.index, self.episode, self.t])


def build(way):
    lengths = [[3], [4], [2]]
    if way == "single":
        return FromState([3]), envs.run_single
    if way == "sb3":
        batch = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv
        return batch(envs.makers(lengths, FromState)), envs.run_sb3
    mode = "same_step" if way == "workers" else way
    return envs.vector(lengths, mode, FromState, way == "workers"), envs.run_vector


def record(run, way, **options):
    env, loop = build(way)
    loop(RecordEpisodes(env, run, **options), 9)
    dataset = EpisodeDataset(run)
    assert len(dataset) >= 2
    return dataset


def all_of(episode, *key):
    """The value at the reset, and after each step."""
    return [episode[key][0].tolist(), *episode["next"][key].tolist()]


@pytest.mark.parametrize("way", WAYS)
def test_whole_numbers_in_info_are_exact(run, way):
    fields = {"first": ("id", "first"), "last": "id", "most": ("id", "max")}
    dataset = record(run, way, in_keys=[("info", "id"), ("info", "fresh")], info_keys=fields)
    for clip, episode in zip(dataset.episodes, dataset, strict=True):
        assert all_of(episode, "info", "id") == [LARGE + t for t in range(len(episode) + 1)]
        assert clip.info == {
            "first": LARGE,
            "last": LARGE + len(episode),
            "most": clip.info["last"],
        }
        assert episode["info", "fresh"].tolist() == [True] + [False] * (len(episode) - 1)
        assert not episode["next"].get(("info", "fresh"), np.zeros(1)).any()
    assert {clip.info["last"] - clip.episode_length for clip in list_episodes(run)} == {LARGE}


@pytest.mark.parametrize("way", ["single", "disabled", "sb3"])
def test_a_whole_number_that_turns_into_fractions(run, way):
    for episode in record(run, way, in_keys=[("info", "gap")]):
        assert all_of(episode, "info", "gap") == [7, *(t / 2 for t in range(1, len(episode) + 1))]


def test_the_least_of_whole_numbers_and_fractions(run):
    with EpisodeWriter(run, info_keys={"least": ("gap", "min")}) as writer:
        for gaps in ([3, 2], [2, 2.5, 1], [1e30]):
            writer.reset(0.0)
            for gap in gaps:
                writer.step(0, 0.0, 0.0, gap == gaps[-1], info={"gap": gap})
    assert [clip.info["least"] for clip in list_episodes(run)] == [2, 1, 1e30]


def test_the_info_of_a_last_step_is_not_that_of_the_next_reset(run):
    with EpisodeWriter(run, autoreset="same_step", in_keys=[("info", "hit")]) as writer:
        writer.reset(0.0)
        writer.step(0, 0.0, 0.0, True, info={"hit": 1}, final_observation=1.0)
        writer.step(0, 1.0, 0.0, False, info={"hit": 2})
    assert [all_of(episode, "info", "hit") for episode in EpisodeDataset(run)] == [[0, 1], [0, 2]]


@pytest.mark.parametrize("way", WAYS)
def test_each_step_has_its_own_picture(run, way):
    chosen = {} if way == "single" else {"env_indices": [2, 0], "in_keys": ["observation"]}
    dataset = record(run, way, render=True, **chosen)
    for episode in dataset:
        pictures = [episode["render"][0], *episode["next", "render"]]
        shown = read(picture.permute(2, 0, 1) for picture in pictures)
        assert list(map(list, shown)) == all_of(episode, "observation")
    assert [space["key"] for space in manifests(run)[0].env["observations"]] == [["observation"]]
    dataset.write_video(0, run / "first.mp4")


def test_only_stored_episodes_are_rendered(run):
    env = FromState([3])
    envs.run_single(RecordEpisodes(env, run, render=True, episode_trigger=lambda n: n == 1), 12)
    assert env.renders == 4


def test_what_cannot_be_rendered_is_refused(run):
    with pytest.raises(ValueError, match="render_mode=None"):
        RecordEpisodes(FromState(render_mode=None), run, render=True)
    with pytest.raises(TypeError, match="True or False"):
        RecordEpisodes(FromState(), run, render="pixels")
    with pytest.raises(ValueError, match="last picture"):
        RecordEpisodes(FromState(), run, render=True, autoreset="same_step")
    env = FromState()
    env.observation_space = gymnasium.spaces.Dict(render=env.observation_space)
    with pytest.raises(ValueError, match="has an entry 'render'"):
        RecordEpisodes(env, run, render=True)
    (env := FromState()).render = lambda: None
    with pytest.raises(ValueError, match="must render an image"):
        RecordEpisodes(env, run, render=True).reset()


@pytest.mark.parametrize("way", ["single", "next_step", "disabled", "sb3"])
def test_an_env_that_was_reset_before_it_was_wrapped(run, way):
    env, _ = build(way)
    env.reset()
    env = RecordEpisodes(env, run, render=True, env_indices=[0])
    if way == "disabled":
        env.reset(options={"reset_mask": np.array([False, True, False])})
    for _ in range(3 - (way == "disabled")):
        env.step(0 if way == "single" else np.zeros(3, int))
    env.close()
    (episode,), (clip,) = (dataset := EpisodeDataset(run)), dataset.episodes
    assert [t for _, _, t in all_of(episode, "observation")] == [1, 2, 3][: len(episode) + 1]
    assert len(episode) == 2 - (way == "disabled")
    assert not clip.complete


@pytest.mark.parametrize("count", [None, 2])
def test_extend_takes_lists_of_texts(run, count):
    def each(value):
        return value if count is None else [value] * count

    with EpisodeWriter(run, num_envs=count) as writer:
        writer.reset({"task": each("go")})
        texts = [each("left"), each("right")]
        writer.extend(texts, {"task": texts}, [each(0.0)] * 2, [each(False), each(True)])
    dataset = EpisodeDataset(run)
    assert len(dataset) == (count or 1)
    for episode in dataset:
        assert list(episode["action"]) == list(episode["next", "task"]) == ["left", "right"]
