"""Exports for LeRobot, read by its own loader. `make test-lerobot` installs that."""

import inspect
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from test.exports.demonstrations import LENGTHS, TASKS, observe, record
from test.helpers import ROOT, leftovers, mean_error, needs, run_script
from torchrl_video import EpisodeDataset, EpisodeWriter, RecordEpisodes, read_video

parquet = pytest.importorskip("pyarrow.parquet")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return record(tmp_path_factory.mktemp("stored"))


def features(root):
    return json.loads(Path(root, "meta/info.json").read_text())["features"]


def test_every_value_and_frame(dataset, load):
    loaded = load(dataset.to_lerobot("out"))
    steps = [(episode, step) for episode, length in enumerate(LENGTHS) for step in range(length)]
    assert (len(loaded), loaded.num_episodes, loaded.fps) == (len(steps), 3, 30)
    for index, (episode, step) in enumerate(steps):
        sample, seen = loaded[index], observe(episode, step)
        is_last = step == LENGTHS[episode] - 1
        assert sample["observation.state"].tolist() == [*seen["joints"], seen["gripper"]]
        assert sample["action"].tolist() == [step + 1, -episode]
        assert np.array_equal(sample["observation.images.front"].movedim(0, -1), seen["front"])
        assert np.array_equal(sample["observation.images.wrist"], seen["wrist"])
        assert np.array_equal(sample["observation.labels"], seen["labels"])
        assert np.array_equal(sample["observation.depth"], seen["depth"])
        assert (sample["task"], sample["next.reward"]) == (TASKS[episode], (step + 1) / 4)
        assert [sample[f"next.{name}"] for name in ("done", "truncated", "success")] == [
            is_last,
            is_last and episode > 0,
            is_last and episode == 0,
        ]
        assert (sample["episode_index"], sample["frame_index"]) == (episode, step)
    assert list(loaded.meta.episodes["success"]) == [True, False, False]


def test_delta_timestamps_at_another_rate_stop_at_an_episodes_ends(dataset, load):
    deltas = {"observation.images.front": [-0.1, 0, 0.1], "action": [0, 0.1]}
    loaded = load(dataset.to_lerobot("out", fps=10), delta_timestamps=deltas)
    for index, (episode, steps) in {
        4: (0, [3, 4, 4]),
        5: (1, [0, 0, 1]),
        70: (1, [64, 65, 66]),
    }.items():
        frames = [observe(episode, step)["front"] for step in steps]
        assert np.array_equal(loaded[index]["observation.images.front"].movedim(1, -1), frames)
        assert loaded[index]["action_is_pad"].tolist() == [False, index == 4]


def test_lossy_videos_keep_their_colours(dataset, load):
    loaded = load(dataset.to_lerobot("out", lossless=False, keys=["wrist", "front"]))
    wanted = torch.tensor(observe(2, 1)["wrist"])
    assert mean_error(loaded[76]["observation.images.wrist"], wanted) < 4
    assert loaded[76]["observation.images.front"].shape == (3, 33, 40)


def test_both_versions_of_the_stored_format_in_one_export(load):
    stored = EpisodeDataset([ROOT / f"test/fixtures/v{n}/dataset" for n in (1, 2)])
    loaded = load(stored.to_lerobot("out", keys=["pixels"], fps=30))
    wanted = torch.cat([episode["pixels"] for episode in stored])
    found = torch.stack([loaded[n]["observation.images.pixels"] for n in range(len(loaded))])
    assert torch.equal(found.movedim(1, -1), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("load", ["torchcodec"], indirect=True)
def test_lerobots_own_tools_keep_the_values_and_the_statistics(run, load):
    from lerobot.datasets.dataset_tools import delete_episodes, split_dataset

    def change(seen, episode):
        del seen["front"]  # They encode no picture with an odd side.
        maps = {"image": np.full((7, 7, 3), episode, np.uint8), "mask": seen["labels"] > 9}
        return seen | maps | {"labels": seen["labels"] + 2**60}

    dataset = record(run, change)
    whole = load(dataset.to_lerobot("out"))
    delete_episodes(whole, [1], Path("fewer"))
    split_dataset(whole, {"train": [0, 2], "test": [1]}, Path("split"))
    wanted, seen = load(dataset[[0, 2]].to_lerobot("wanted")).meta.stats, change(observe(2, 1), 2)
    for folder in ("fewer", "split/train"):
        loaded = load(folder)
        assert mean_error(loaded[6]["observation.images.wrist"], torch.tensor(seen["wrist"])) < 6
        for name in ("depth", "labels", "mask", "image"):
            assert np.array_equal(loaded[6][f"observation.{name}"], seen[name])
        assert loaded[6]["observation.labels"].dtype == torch.int64
        for name in (
            "action",
            "observation.state",
            "observation.depth",
            "observation.images.wrist",
        ):
            for statistic in ("min", "max", "mean", "std", "count"):
                found = loaded.meta.stats[name][statistic]
                assert found == pytest.approx(wanted[name][statistic]), (folder, name, statistic)


@pytest.mark.slow
@pytest.mark.parametrize("load", ["torchcodec"], indirect=True)
@pytest.mark.parametrize("name", ["joints", "depth"])
def test_lerobot_merges_exports(dataset, load, name):
    from lerobot.datasets.dataset_tools import merge_datasets

    options = {"concatenate_data": False} if name == "depth" else {}
    if options.keys() - inspect.signature(merge_datasets).parameters.keys():
        pytest.skip("this LeRobot merges no maps")
    parts = [load(dataset[[n]].to_lerobot(f"{n}", keys=["wrist", name])) for n in (0, 2)]
    merge_datasets(parts, "a/b", Path("merged"), **options)
    loaded, feature = load("merged"), "observation." + name.replace("joints", "state")
    assert np.array_equal(loaded[6][feature], observe(2, 1)[name])
    assert loaded.meta.stats["action"]["mean"] == pytest.approx([21 / 8, -6 / 8])


def test_each_episode_has_its_own_statistics(dataset, monkeypatch):
    monkeypatch.setattr("torchrl_video.episodes.export.lerobot_videos._SAMPLED_FRAMES", 1)
    rows = parquet.read_table(dataset.to_lerobot("out") / "meta/episodes").to_pylist()
    for episode, (row, length) in enumerate(zip(rows, LENGTHS, strict=True)):
        assert row["stats/action/mean"] == pytest.approx([(length + 1) / 2, -episode])
        assert row["stats/action/q10"] == pytest.approx([1 + (length - 1) / 10, -episode])
        assert row["stats/observation.images.wrist/mean"][2] == [
            [pytest.approx(episode * 90 / 255)]
        ]
        assert row["stats/action/count"] == row["stats/observation.images.wrist/count"] == [length]


@pytest.mark.parametrize("name", ["depth", "observation.images.depth"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_depth_keeps_its_bits(run, load, name, dtype):
    depth = np.random.default_rng(0).uniform(0.5, 60000, (16, 20, 1)).astype(dtype)
    if dtype == np.float32:
        depth[0, :3, 0] = np.nan, np.inf, -1
    with EpisodeWriter(run, fps=10) as writer:
        writer.reset({name: depth})
        writer.step(0, {name: depth}, 0, True)
    found = load(EpisodeDataset(run).to_lerobot("out"))[0]["observation.depth"]
    assert np.array_equal(found, depth, equal_nan=True)


@pytest.mark.parametrize(
    "asking", [{"lossless": False}, {"keys": {"depth": "observation.images.depth"}}]
)
def test_a_depth_video_for_those_who_ask(dataset, load, asking):
    pytest.importorskip("lerobot.datasets.depth_utils")
    found = load(dataset.to_lerobot("out", **asking))[76]["observation.images.depth"]
    assert np.abs(found[0].numpy() - 1000 * observe(2, 1)["depth"]).max() < 2


def test_a_depth_video_is_refused_for_what_is_no_depth(run):
    dataset = record(run, lambda seen, n: seen | {"depth": seen["depth"] - 1})
    with pytest.raises(ValueError, match="'depth' runs from -1"):
        dataset.to_lerobot("out", lossless=False)


def test_lerobots_own_names_are_kept(run):
    picture = observe(0, 0)["front"]
    seen = {
        "observation.environment_state": np.float32([7, 8]),
        "observation.state": np.float32([1, 2]),
        "observation.velocity": np.float32([3, 4]),
        "observation.image": picture,
        "observation.images.top": picture,
        "battery": 5.0,
    }
    with EpisodeWriter(run, fps=10) as writer:
        writer.reset(seen)
        writer.step(0, seen, 0, True)
    root = EpisodeDataset(run).to_lerobot("out")
    (row,) = parquet.read_table(root / "data").to_pylist()
    assert {name: value for name, value in row.items() if name.startswith("obs")} == {
        "observation.environment_state": [7, 8],
        "observation.state": [1, 2],
        "observation.velocity": [3, 4],
        "observation.battery": 5,
    }
    videos = [name for name, feature in features(root).items() if feature["dtype"] == "video"]
    assert videos == ["observation.image", "observation.images.top"]


def test_what_is_privileged_stays_out_of_the_state(run):
    seen = {"state": 1.0, "privileged_state": 2.0, "environment_state": {"cube": 3.0}}
    with EpisodeWriter(run, fps=10) as writer:
        writer.reset(seen)
        writer.step(0, seen, 0, True)
    (row,) = parquet.read_table(EpisodeDataset(run).to_lerobot("out") / "data").to_pylist()
    assert (row["observation.state"], row["observation.environment_state"]) == (1, [2, 3])


def test_an_unknown_rate_is_asked_for(run):
    with EpisodeWriter(run) as writer:
        writer.reset(0.0)
        writer.step(0, 0.0, 0, True)
    for dataset in map(EpisodeDataset, (run, ROOT / "test/fixtures/v1/dataset")):
        with pytest.raises(ValueError, match=r"episode 0 does not know\. Pass fps"):
            dataset.to_lerobot("out")
    assert not os.listdir()


def test_only_the_action_and_the_success_of_the_episode_are_taken_for_them(run):
    seen = {"previous": {"action": 5.0}, "is_success": False}
    with EpisodeWriter(run, fps=30, success_key="solved", in_keys=[("info", "action")]) as writer:
        writer.reset(seen)
        writer.step(1.0, seen, 0, True, info={"solved": True, "action": 7.0})
    (row,) = parquet.read_table(EpisodeDataset(run).to_lerobot("out") / "data").to_pylist()
    assert (row["action"], row["observation.state"], row["next.success"]) == (1, 5, True)


def test_a_running_episode_that_has_grown_since_it_was_opened(run):
    with EpisodeWriter(run, fps=30) as writer:
        writer.reset(observe(0, 0))
        writer.step(0, observe(0, 1), 0, False)
        writer.dump()
        early = EpisodeDataset([run, run])
        writer.step(0, observe(0, 2), 0, True)
    root = early.to_lerobot("out", keys=["front"])
    starts = parquet.read_table(root / "meta/episodes")[
        "videos/observation.images.front/from_timestamp"
    ]
    (video,) = root.rglob("*.mp4")
    first = read_video(video)[round(30 * starts[1].as_py())]
    assert np.array_equal(first.movedim(0, -1), observe(0, 0)["front"])


@needs("minigrid")
def test_minigrids_mission_is_the_task(run):
    with RecordEpisodes(gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"), run) as env:
        seen, _ = env.reset()
        env.step(0)
    root = EpisodeDataset(run).to_lerobot("out", fps=10)
    assert parquet.read_table(root / "meta/tasks.parquet")["task"].to_pylist() == [seen["mission"]]
    assert (
        parquet.read_table(root / "data")["observation.image"][0].as_py() == seen["image"].tolist()
    )


def test_videos_are_copied_and_joined(dataset):
    (video,) = dataset.to_lerobot("out").glob("videos/*.front/*/*.mp4")
    frames = [observe(e, step)["front"] for e, n in enumerate(LENGTHS) for step in range(n + 1)]
    assert np.array_equal(read_video(video).movedim(1, -1), frames)
    stored = sum(clip.path.stat().st_size for clip in dataset.episodes)
    assert video.stat().st_size == pytest.approx(stored, rel=0.02)


def test_statistics(dataset):
    found = json.loads((dataset.to_lerobot("out") / "meta/stats.json").read_text())
    seen = [observe(e, step) for e, length in enumerate(LENGTHS) for step in range(length)]
    for name, values in {
        "observation.state": np.array([[*s["joints"], s["gripper"]] for s in seen], float),
        "observation.images.wrist": np.hstack([s["wrist"].reshape(3, -1) for s in seen]).T / 255,
        "observation.depth": np.array([s["depth"] for s in seen], float).reshape(-1, 1),
    }.items():
        wanted = {n: getattr(values, n)(0) for n in ("min", "max", "mean", "std")}
        for statistic, value in (wanted | {"q90": np.quantile(values, 0.9, axis=0)}).items():
            assert np.ravel(found[name][statistic]) == pytest.approx(value), (name, statistic)
    assert np.shape(found["observation.images.wrist"]["mean"]) == (3, 1, 1)


def test_keys_choose_name_and_join_entries(dataset):
    keys = {
        "joints": "observation.state",
        ("next", "info", "distance"): None,
        "gripper": "observation.state",
        "depth": "observation.depth",
    }
    root = dataset[:1].to_lerobot("out", keys=keys, task=lambda clip: f"try {clip.episode}")
    table = parquet.read_table(root / "data/chunk-000/file-000.parquet").to_pydict()
    assert features(root)["observation.state"]["names"][2:] == ["joints.2", "gripper"]
    assert table["observation.state"][3] == [0, 3, 9, 1]
    assert table["next.info.distance"][1] == 0.5
    assert np.array_equal(table["observation.depth"][2], observe(0, 2)["depth"])
    assert parquet.read_table(root / "meta/tasks.parquet")["task"].to_pylist() == ["try 0"]
    assert not (root / "videos").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda seen, n: seen | {"joints": np.zeros(3 + n)}, "Episodes 0 and 1 have 'joints'"),
        (lambda seen, n: seen | {"force": 1.0} if n else seen, "Episode 0 lacks 'force'"),
        (lambda seen, n: seen | {"stack": np.zeros((4, 16, 16), "u1")}, "no feature for 'stack'"),
        (lambda seen, n: seen | {"front": seen["front"] / 255}, "no feature for 'front'"),
        (lambda seen, n: seen | {"clock": 2**40 + 1}, "'clock' has whole numbers"),
    ],
)
def test_what_cannot_be_mapped_is_named_and_leaves_nothing(run, change, message):
    with pytest.raises(ValueError, match=message):
        record(run, change).to_lerobot("out")
    assert not os.listdir()


def test_wrong_arguments(dataset):
    with pytest.raises(KeyError, match=r"no 'jionts'.*'joints'"):
        dataset.to_lerobot("out", keys=["jionts"])
    with pytest.raises(ValueError, match="'joints' cannot be called 'index'"):
        dataset.to_lerobot("out", keys={"joints": "index"})
    with pytest.raises(TypeError, match="fps must be a whole number"):
        dataset.to_lerobot("out", fps=12.5)
    with pytest.raises(ValueError, match="empty"):
        dataset[:0].to_lerobot("out")


@pytest.mark.slow
def test_a_long_episode_goes_in_pieces(run):
    with EpisodeWriter(run, fps=30) as writer:
        writer.reset(0.0)
        for step in range(1, 5001):
            writer.step(step, float(step), 1, step == 5000)
    table = parquet.read_table(EpisodeDataset(run).to_lerobot("out") / "data").to_pydict()
    assert table["observation.state"] == table["index"] == list(range(5000))
    assert np.flatnonzero(table["next.done"]).tolist() == [4999]


def test_the_command(cli, run):
    record(run)
    flags = ["--only", "successful", "--key", "front=observation.images.top", "--key", "joints"]
    assert "1 episode" in cli("export", run, "--lerobot", "out", "--task", "Lift", *flags).out
    assert [name for name in features("out") if name.startswith("obs")] == [
        "observation.state",
        "observation.images.top",
    ]
    assert "exists" in cli("export", run, "--lerobot", "out", code=1).err
    assert "3 episodes" in cli("export", run, "--lerobot", "out", "--overwrite").out
    assert "--task" in cli("export", run, "--minari", "a-v0", "--task", "Lift", code=1).err
    assert not leftovers(Path())


@pytest.mark.parametrize("load", ["pyav"], indirect=True)
def test_the_tutorial(load):
    output = run_script((ROOT / "tutorials/pusht_export.py").read_text())
    assert "Minari: (61, 96, 96, 3) (60, 2)" in output
    sample, stored = (
        load("runs/pusht_export/lerobot")[70],
        EpisodeDataset("runs/pusht_export")[1, 10],
    )
    assert torch.equal(sample["observation.images.pixels"].movedim(0, -1), stored["pixels"])
    assert torch.equal(sample["observation.state"], stored["agent_pos"].float())


def test_an_entry_that_is_a_number_in_one_episode_and_a_text_in_another(run, tmp_path):
    with EpisodeWriter(run, fps=10, in_keys=[("info", "side")]) as writer:
        for side in (3, "left"):
            writer.reset(np.zeros(1), info={"side": side})
            writer.step(np.zeros(1), np.ones(1), 1, True, info={"side": side})
    (file,) = EpisodeDataset(run).to_lerobot(tmp_path / "export").glob("data/*/*")
    table = pytest.importorskip("pyarrow.parquet").read_table(file)
    assert table["next.info.side"].to_pylist() == ["3", "left"]
    with pytest.raises(TypeError, match="True or False"):
        EpisodeDataset(run).to_lerobot(tmp_path / "export", overwrite="no")
