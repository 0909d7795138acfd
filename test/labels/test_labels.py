import json
import shutil

import numpy as np
import pytest

from test.cli.runs import play
from test.envs import paint
from test.helpers import ROOT, TensorLogger, needs, record_outcomes, record_run
from test.labels.runs import files_of, fixture, store
from torchrl_video import (
    EpisodeDataset,
    Recorder,
    label,
    list_clips,
    list_episodes,
    log_video,
    publish_clips,
    summarize,
)


def rates(run, **options):
    return [(row["episodes"], row["success_rate"]) for row in summarize(run, **options)]


def test_labels_reach_every_reader_and_rewrite_nothing(run, cli):
    clips = record_outcomes(run, {100: "sfff"})
    before = files_of(run)
    label(clips[1], success=np.True_, task="lift", grade=np.float32(0.5))
    label(clips[2:3], discard=True)
    assert {k: v for k, v in files_of(run).items() if not k.startswith("labels/")} == before
    for read in (list_clips, list_episodes):
        assert [clip.success for clip in read(run)] == [True, True, False, False]
        assert read(run)[1].info == {**clips[1].info, "task": "lift", "grade": 0.5}
    assert [episode.counted for episode in list_episodes(run)] == [True, True, False, True]
    assert rates(run) == [(3, 2 / 3)]
    assert [row["task"] for row in summarize(run, by="task")] == ["lift", "push 0", "push 3"]
    assert rates(run, by="grade") == [(1, 1.0), (2, 0.5)]
    listed = json.loads(cli("ls", run, "--json", "--where", "discard=yes").out)
    assert [(entry["episode"], entry["standing"]) for entry in listed] == [(2, "discarded")]
    assert [clip.episode for clip in publish_clips(run, TensorLogger())] == [0, 1, 3]

    label(list_clips(run), discard=False, success=None, task=None)
    assert rates(run) == [(4, 0.25)]
    assert list_clips(run)[1].info["task"] == "push 1"


def test_a_label_follows_its_clip_through_a_dump_and_a_conversion(run, cli):
    with Recorder(run, "eval", per_env=True, resize=4) as recorder:
        play(recorder, "ff")
        recorder.flush()
        label(first := list_clips(run)[0], success=True)
        recorder.dump(step=500)
    cli("convert", run, "--format", "gif")
    assert not first.path.exists()
    assert [clip.success for clip in list_clips(run)] == [True, False, True, False]
    assert rates(run) == [(2, 0.5)]


def test_a_label_of_success_says_nothing_of_other_episodes(run):
    label(record_run(run, steps=[0])[0], success=True)
    assert rates(run) == [(2, 1.0)]
    assert [episode.success for episode in list_episodes(run)] == [True, None]


def test_the_command_labels_unfilmed_episodes_too(run, cli):
    record_outcomes(run, {100: "sfff"}, episode_trigger=lambda n: n == 0)
    labels = "success=yes", "n=3", "code=007", "note=a=b", "other=NaN"
    assert cli("label", run, "--where", "length<5", *labels).out == "Labelled 2 episodes.\n"
    assert rates(run) == [(4, 0.5)]
    info = list_episodes(run)[1].info
    assert [info[name] for name in ("n", "code", "note", "other")] == [3, "007", "a=b", "NaN"]
    cli("label", run, "--where", "file~eval", "success=-", "discard=yes")
    assert rates(run) == [(3, 1 / 3)]
    assert "Nothing" in cli("label", run, "--where", "length>99", "a=1", code=1).err
    assert "true or false" in cli("label", run, "--where", "n=3", "discard=sure", code=2).err
    assert "--where" in cli("label", run, "discard=yes", code=2).err


def test_bad_labels_are_refused_whole(run):
    clip = log_video(run, "a", paint(0, 0, 0)[None]) or list_clips(run)[0]
    for fields in ({}, {"success": 1}, {"a": [1]}, {"a": float("nan")}, {"a": np.zeros(2)}):
        with pytest.raises(TypeError, match=r"must be|at least one"):
            label(clip, **fields)
    with pytest.raises(TypeError, match=r"list_clips.*got a str"):
        label([clip, "a_0.mp4"], a=1)
    assert not (run / "labels").exists()


@pytest.mark.parametrize("name", ["v1/run", "v2/run", "v2/summaries"])
def test_released_runs(run, name):
    fixture(name, run)
    episodes = [episode for episode in list_episodes(run) if episode.counted]
    label(list_clips(run), seen=True)
    label(filmed := next(e for e in episodes if e.tag != "episode"), discard=True)
    moved = shutil.move(run, run.with_name("moved"))
    assert all(clip.info["seen"] for clip in list_clips(moved))
    assert [clip.id for clip in list_clips(moved) if "discard" in clip.info] == [filmed.id]
    assert sum(row["episodes"] for row in summarize(moved)) == len(episodes) - 1


@pytest.mark.parametrize("name", ["v1/dataset", "v2/dataset", "v3/dataset"])
def test_released_datasets(run, name, cli):
    first, second = EpisodeDataset(fixture(name, run)).episodes
    label(first, discard=True)
    label(second, task="lift")
    assert [(e.id, e.info["task"]) for e in EpisodeDataset(run).episodes] == [(second.id, "lift")]
    cli("label", run, "--where", "discard=yes", "discard=no")
    assert len(EpisodeDataset(run)) == 2


def test_version_1_of_the_format():
    run = ROOT / "test/fixtures/v3/labelled"
    facts = [(e.success, e.counted, e.info) for e in list_episodes(run)]
    assert facts == [
        (False, True, {"task": "öffnen", "grade": 0.5}),
        (False, False, {"discard": True}),
        (True, True, {"discard": False}),
    ]


def test_damaged_and_newer_labels(run, cli):
    clips = record_outcomes(run, {100: "ff"})
    label(clips[0], success=True)
    (other := run / "labels/other.jsonl").write_text('{"version": 1, "ids": 3}\n{"version": 1, "ti')
    with pytest.warns(UserWarning, match=r"Line 1 of .*other.jsonl is damaged"):
        assert rates(run) == [(2, 0.5)]
    assert "might choose wrongly" in cli("prune", run, "--where", "success=no", "--yes", code=1).err
    other.write_text('{"version": 2}\n')
    with pytest.raises(RuntimeError, match="Upgrade"):
        summarize(run)
    assert "Upgrade" in cli("ls", run).err


def test_an_open_dataset_follows_and_keeps_its_numbers(run):
    store(run, "sfs")
    dataset = EpisodeDataset(run)
    label(dataset.episodes[0], discard=True)
    label(dataset.episodes[1], success=True)
    assert [episode.seed for episode in dataset.episodes] == [0, 1, 2]
    assert [e.seed for e in dataset.filter(lambda e: e.success).episodes] == [1, 2]
    assert [td["state"][0, 0].item() for td in dataset] == [1, 2]
    assert len(dataset.storage()) == 6
    assert len(EpisodeDataset(run)) == 2


@pytest.fixture
def labelled(run):
    store(run, "ssfs")
    dataset = EpisodeDataset(run)
    label(dataset.episodes[0], discard=True)
    label(dataset.episodes[1], success=False, task="drop")
    label(dataset.episodes[2], success=True)
    return dataset


@needs("pyarrow")
def test_lerobot_follows(labelled, tmp_path):
    import pyarrow.parquet as parquet

    root = labelled.to_lerobot(tmp_path / "out")
    episodes = parquet.read_table(root / "meta/episodes").to_pydict()
    assert episodes["success"] == [False, True, True]
    assert episodes["tasks"] == [["drop"], ["stored"], ["stored"]]
    flags = parquet.read_table(root / "data").to_pydict()["next.success"]
    assert np.flatnonzero(flags).tolist() == [5, 8]


@needs("h5py")
def test_minari_follows(labelled, tmp_path):
    import h5py

    root = labelled.to_minari("demo-v0", root=tmp_path)
    with h5py.File(next(root.rglob("main_data.hdf5"))) as file:
        assert [file[name].attrs["success"] for name in file] == [False, True, True]
        assert [file[name]["infos/success"][()].any() for name in file] == [False, True, True]
        assert file["episode_0"].attrs["info/task"] == "drop"


@pytest.mark.slow
def test_in_a_bucket(s3, cli):
    store(run := f"{s3.url}/run", "sfs")
    dataset = EpisodeDataset(run)
    label(dataset.episodes[0], discard=True)
    assert len(dataset.filter(lambda episode: True)) == len(EpisodeDataset(run)) == 2
    assert rates(run) == [(2, 0.5)]
    record_outcomes(run, {100: "ff"})
    cli("prune", run, "--where", "success=no", "--yes")
    assert ([e.seed for e in EpisodeDataset(run).episodes], list_clips(run)) == ([2], [])
    assert rates(run) == [(2, 0.5), (2, 0.0)]


@pytest.mark.parametrize("command", ["strip", "reel"])
def test_figures_choose_where_a_condition_holds(run, cli, command, tmp_path):
    clips = record_outcomes(run, {100: "sfs"})
    made = {}
    for name, *words in (("a", run, "--where", "success=no"), ("b", clips[1].path), ("c", run)):
        made[name] = tmp_path / f"{name}.{'png' if command == 'strip' else 'mp4'}"
        cli(command, *words, "-o", made[name])
    assert made["a"].read_bytes() == made["b"].read_bytes() != made["c"].read_bytes()
    assert "No clip passes" in cli(command, run, "--where", "task=none", code=1).err
    assert "of a run" in cli(command, clips[0].path, "--where", "success=no", code=1).err
