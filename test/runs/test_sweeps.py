"""Finding and naming runs, and reading only what has been added to one."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from test.helpers import record_run
from torchrl_video import list_clips, log_video
from torchrl_video.runs.settings import label_runs
from torchrl_video.runs.sweep import find_runs

VIDEO = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (
            ["ppo_cartpole_lr3e-4_seed0", "ppo_cartpole_lr3e-4_seed1"],
            [("seed0", "all seeds"), ("seed1", "all seeds")],
        ),
        (
            ["ppo/lr_3e-4/1", "ppo/lr_3e-4/2", "ppo/lr_1e-3/1"],
            [("lr_3e-4/1", "lr_3e-4"), ("lr_3e-4/2", "lr_3e-4"), ("lr_1e-3/1", "lr_1e-3")],
        ),
        (
            ["Pong-v5__ppo__1__1700000001", "Pong-v5__dqn__1__1700000099"],
            [("ppo__1700000001", "ppo"), ("dqn__1700000099", "dqn")],
        ),
        (["try_a/a", "try_a/b"], [("a", "a"), ("b", "b")]),
        (["ppo", "ppo_large"], [("ppo", "default"), ("ppo_large", "large")]),
    ],
)
def test_runs_are_named_by_what_differs(tmp_path, folders, labels):
    assert label_runs([tmp_path / folder for folder in folders]) == labels


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("ppo/{}/seed{}", ["64", "256"]),
        ("{}_{}", ["PPO", "SAC"]),
        ("walker_{}_run{}", ["run", "walk"]),
        ("{}/2025-03-0{}/12-30-00", ["ppo", "sac"]),
        ("{0}_1a2b3c4{1}_25_03_0{1}-12_30_00", ["ppo", "sac"]),
        ("lr_{}_s{}", ["0.1", "0.01"]),
    ],
)
def test_repeats_of_a_setting_are_grouped(tmp_path, pattern, settings):
    runs = [tmp_path / pattern.format(setting, n) for setting in settings for n in (1, 2)]
    found = [label.setting.removeprefix("lr_") for label in label_runs(runs)]
    assert found == [setting for setting in settings for _ in (1, 2)]


@pytest.mark.parametrize(
    "folders",
    [
        ["batch_64", "batch_128"],
        ["use_per_0", "use_per_1"],
        ["gamma/0", "gamma/1"],
        ["1/2/seed0", "2/1/seed1"],
    ],
)
def test_numbers_that_are_settings_are_not_grouped(tmp_path, folders):
    first, second = label_runs([tmp_path / folder for folder in folders])
    assert first.setting != second.setting


@pytest.mark.parametrize("runs", [["videos"], ["videos/a", "videos/b"], ["a", "b"]])
def test_a_folder_called_videos_hides_no_run(tmp_path, runs):
    (tmp_path / "videos").mkdir()
    for name in runs:
        log_video(tmp_path / name, "eval", VIDEO)
    assert find_runs([tmp_path]) == [tmp_path / name for name in runs]


def test_a_newer_index_is_not_published_by_guess(cli, run):
    log_video(run, "eval", VIDEO)
    (index,) = run.glob("index/*.jsonl")
    index.write_text(json.dumps(json.loads(index.read_text()) | {"version": 99}) + "\n")
    for command in (["publish", run, "--folder", "other"], ["convert", run, "--format", "gif"]):
        assert "version 99" in cli(*command, code=1).err
    assert not [*Path().rglob("*.mp4"), *run.rglob("*.gif")]


def test_hydras_numbered_folders_are_named_by_their_overrides(tmp_path):
    for number in (0, 2, 10):
        (folder := tmp_path / f"multirun/12-00-00/{number}/.hydra").mkdir(parents=True)
        (folder / "overrides.yaml").write_text(
            f"- env=pong\n- lr={number // 10}\n- seed={number}\n"
        )
        (folder.parent / "logs/videos").mkdir(parents=True)
        (folder.parent / "wandb/run/files/media/videos").mkdir(parents=True)
    assert label_runs(find_runs([tmp_path])) == [
        ("lr=0 seed=0", "lr=0"),
        ("lr=0 seed=2", "lr=0"),
        ("lr=1 seed=10", "lr=1"),
    ]


def test_ls_lists_a_sweep(cli):
    for name in ("ppo_seed0", "ppo_seed1"):
        record_run(Path("sweep", name).absolute(), steps=[0])
    rows = cli("ls", "sweep").out.splitlines()[1:]
    assert sorted("seed1" in row for row in rows) == [False, False, True, True]


def test_counting_follows_other_writers_and_a_run_that_starts_over(run):
    log_video(run, "eval", VIDEO)
    record_run(run, steps=[7])
    log_video(run, "eval", VIDEO)
    assert [clip.step for clip in list_clips(run)] == [0, 7, 7, 3]
    shutil.rmtree(run)
    log_video(run, "eval", VIDEO)
    assert [clip.step for clip in list_clips(run)] == [0]
