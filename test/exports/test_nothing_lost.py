"""Both exports keep all that was stored, and invent nothing."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import Compose, RewardSum, StepCounter

from test.envs import PaintedEnv
from test.episodes.test_episodes import Extras
from test.exports.demonstrations import observe
from test.exports.test_lerobot import features
from test.helpers import ROOT
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter, RecordEpisodes, read_video

minari = pytest.importorskip("minari")
parquet = pytest.importorskip("pyarrow.parquet")

F, T = False, True


def export(run):
    """LeRobot's table of steps, and Minari's dataset."""
    dataset = EpisodeDataset(run)
    dataset.to_minari("a-v0")
    table = parquet.read_table(dataset.to_lerobot("out", fps=10) / "data").to_pydict()
    return table, minari.load_dataset("a-v0")


def store_flags(run, name="is_success", **options):
    with EpisodeWriter(run, **options) as writer:
        writer.reset(0.0)
        for step, flag in enumerate([F, F, T, T, F, F]):
            writer.step(0, 0.0, 0, False, step == 5, info={name: flag})


def forget_the_flags_name(run):
    """As the releases before version 3 stored it."""
    for path in run.rglob("episode.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"success_flag": None}))


@pytest.mark.parametrize("name", ["is_success", "success"])
@pytest.mark.parametrize("is_named", [True, False])
def test_the_envs_own_flags_of_success(run, name, is_named):
    store_flags(run, name)
    if not is_named:
        forget_the_flags_name(run)
    table, loaded = export(run)
    assert table["next.success"] == loaded[0].infos["success"][1:].tolist() == [F, F, T, T, F, F]


def test_without_flags_there_is_only_the_outcome(run):
    store_flags(run, "solved", success_key="solved")
    forget_the_flags_name(run)
    table, loaded = export(run)
    assert "next.success" not in table
    assert "success" not in loaded[0].infos
    assert parquet.read_table("out/meta/episodes")["success"].to_pylist() == [True]
    assert next(loaded.storage.get_episode_metadata([0]))["success"]


def test_the_flags_of_one_episode_give_none_to_another(run):
    store_flags(run)
    table, loaded = export([run, run_of_outcomes(run / "old")])
    assert "next.success" not in table
    assert table["has.next.info.is_success"] == [T] * 6 + [F] * 6
    assert ["success" in episode.infos for episode in loaded] == [True, False]


def run_of_outcomes(run):
    store_flags(run, "solved", success_key="solved")
    forget_the_flags_name(run)
    return run


def test_bookkeeping_is_kept_where_no_policy_takes_it(run):
    def policy(td):
        td["action"], td["action_log_prob"] = torch.tensor(1), -td["who"][2].float()
        return td

    kinds = dict.fromkeys(["recurrent_state_h", ("agents", "info", "gain")], ((2,), torch.int16))
    transforms = Compose(StepCounter(), RewardSum(), Extras(kinds), EpisodeRecorder(run))
    env = PaintedEnv([3], pixels=False).append_transform(transforms)
    data = env.rollout(3, policy)
    env.close()
    table, loaded = export(run)
    assert [n for n in table if n.startswith(("observation", "action"))] == [
        "observation.state",
        "action",
    ]
    assert features("out")["observation.state"]["names"] == ["who.0", "who.1", "who.2"]
    assert list(loaded[0].observations) == ["who"]
    infos = loaded[0].infos
    assert table["extra.action_log_prob"] == [0, -1, -2]
    assert np.array_equal(infos["action_log_prob"], [0, -1, -2, np.nan], equal_nan=True)
    assert table["step_count"] == [0, 1, 2]
    assert infos["step_count"].ravel().tolist() == [0, 1, 2, 3]
    assert table["next.episode_reward"] == data["next", "episode_reward"].ravel().tolist()
    assert table["recurrent_state_h"] == data["recurrent_state_h"].tolist()
    assert np.array_equal(infos["agents"]["info"]["gain"][:-1], data["agents", "info", "gain"])


def test_texts_and_pictures_beside_the_observation(run):
    seen, pictures = (
        {"x": 0.0, "mission": "Go", "task": "Lift"},
        [observe(0, n)["front"] for n in (0, 1)],
    )
    with EpisodeWriter(run, in_keys=[("info", "overview")]) as writer:
        writer.reset(seen, info={"overview": pictures[0]})
        writer.step(0, seen, 0, True, info={"overview": pictures[1]})
    table, loaded = export(run)
    assert parquet.read_table("out/meta/tasks.parquet")["task"].to_pylist() == ["Go"]
    assert table["extra.task"] == ["Lift"]
    assert all(feature["dtype"] != "video" for feature in features("out").values())
    film = read_video("out/extra/info.overview/episode-000000.mp4")
    assert np.array_equal(film.movedim(1, -1), pictures)
    assert np.array_equal(loaded[0].infos["overview"], pictures)
    keys = ["x", ("info", "overview")]
    assert "observation.images.info.overview" in features(
        EpisodeDataset(run).to_lerobot("b", fps=1, keys=keys)
    )


def test_what_render_gave_is_no_input_of_a_policy(run):
    env = gymnasium.make("FrozenLake-v1", render_mode="rgb_array")
    with RecordEpisodes(env, run, render=True) as env:
        env.reset(seed=0)
        env.step(1)
        last = env.render()
    _, loaded = export(run)
    assert [name for name in features("out") if "observation" in name or "render" in name] == [
        "observation.state"
    ]
    assert np.array_equal(read_video("out/extra/render/episode-000000.mp4")[1].movedim(0, -1), last)
    assert loaded.observation_space == env.observation_space
    assert np.array_equal(loaded[0].infos["render"][1], last)


def test_a_slash_in_a_name(run):
    with EpisodeWriter(run) as writer:
        writer.reset({"arm/joints": 1.0})
        writer.step(0, {"arm/joints": 2.0}, 0, True)
    table, loaded = export(run)
    assert table["observation.state"] == [1]
    assert loaded[0].observations["arm.joints"].tolist() == [1, 2]


def test_an_extra_that_makes_no_column_does_not_stop_the_export(run):
    with EpisodeWriter(run, in_keys=[("info", "contacts")]) as writer:
        for count in (2, 3):
            writer.reset(0.0)
            writer.step(0, 0.0, 0, True, info={"contacts": np.ones(count)})
    with pytest.warns(UserWarning, match="no feature for .*'contacts'.* different shapes"):
        table, loaded = export(run)
    assert table["next.done"] == [T, T]
    assert [episode.infos["contacts"][1].tolist() for episode in loaded] == [[1, 1], [1, 1, 1]]


def test_each_agent_keeps_its_reward(run):
    class Rivals(PaintedEnv):
        def _step(self, td):
            result = super()._step(td)
            result["agents", "reward"] = self.t * torch.tensor([[1.0], [-1.0]])
            return result

    env = Rivals([2], agents=2, pixels=False).append_transform(EpisodeRecorder(run))
    env.rollout(2)
    env.close()
    table, loaded = export(run)
    assert table["next.reward"] == loaded[0].rewards.tolist() == [[1, -1], [2, -2]]


@pytest.mark.parametrize("reward_key", ["reward", "red"])
def test_the_rewards_of_a_plain_loops_agents_are_kept_beside_the_one_that_counts(run, reward_key):
    with EpisodeWriter(run, reward_key=reward_key) as writer:
        writer.reset(0.0)
        writer.step(0, 0.0, {"red": 1, "blue": 2}, False)
        writer.step(0, 0.0, {"red": 0.5, "blue": -4.0}, True)
    table, loaded = export(run)
    counted = [3, -3.5] if reward_key == "reward" else [1, 0.5]
    assert table["next.reward"] == loaded[0].rewards.tolist() == counted
    assert (
        table["next.info.rewards.blue"]
        == loaded[0].infos["rewards"]["blue"][1:].tolist()
        == [2, -4]
    )


def test_an_observation_that_the_env_never_gave(run):
    def seen(number):
        return {"x": float(number), "front": observe(0, number)["front"]}

    # The episodes are truncated after three steps, truncated after one, and terminated after two.
    with EpisodeWriter(run, autoreset="same_step") as writer:
        writer.reset(seen(0))
        for step in range(1, 7):
            writer.step(step, seen(step), step, step == 6, step in (3, 4))
    table, loaded = export(run)
    assert (table["observation.state"], table["next.reward"]) == ([0, 1, 4, 5], [1, 2, 5, 6])
    assert (table["next.truncated"], table["next.terminated"]) == ([F, T, F, F], [F, F, F, T])
    assert [e.observations["x"].tolist() for e in loaded] == [[0, 1, 2], [4, 5, 5]]
    assert [e.infos["has_observation"].tolist() for e in loaded] == [[T, T, T], [T, T, F]]
    assert [e.rewards.tolist() for e in loaded] == [[1, 2], [5, 6]]
    assert [e.truncations.tolist() for e in loaded] == [[F, T], [F, F]]
    name = "videos/observation.images.front"
    starts = parquet.read_table("out/meta/episodes")[f"{name}/from_timestamp"].to_pylist()
    frames = read_video(f"out/{name}/chunk-000/file-000.mp4").movedim(1, -1)
    assert np.array_equal(frames[round(10 * starts[1])], seen(4)["front"])


@pytest.mark.parametrize("folder", ["v1/dataset", "v2/dataset", "v2/run", "v2/summaries"])
def test_what_earlier_releases_stored(folder):
    stored = EpisodeDataset(ROOT / "test/fixtures" / folder)
    table, loaded = export(ROOT / "test/fixtures" / folder)
    returns = [episode.rewards.sum() for episode in loaded]
    assert returns == pytest.approx([clip.episode_return for clip in stored.episodes])
    assert np.sum(table["next.reward"]) == pytest.approx(sum(returns))
    assert ("next.success" in table) == (folder == "v2/dataset")
    for found, episode in zip(loaded, stored, strict=True):
        assert np.array_equal(found.observations["pixels"][1:], episode["next", "pixels"])
