import json
import math
import shutil

import numpy as np
import pytest

from test.cli.runs import record_troubles
from test.envs import paint
from test.helpers import ROOT, record_outcomes
from torchrl_video import Recorder, summarize


def rows(cli, *arguments):
    return json.loads(cli("summary", *arguments, "--json").out, parse_constant=pytest.fail)


def test_the_rows_are_those_of_summarize(cli, run):
    record_troubles(run)
    assert rows(cli, run) == summarize(run)
    assert rows(cli, run, "--by", "seed", "--tag", "eval") == summarize(run, by="seed")
    assert cli("summary", run).out.splitlines() == [
        "TAG      STEP  EPISODES  SUCCESS     95% INTERVAL  RETURN  RETURN_STD  LENGTH",
        "eval      100         2     0.0%    0.0% to 65.8%       2           2       4",
        "eval      200         2    50.0%    9.5% to 90.5%      14           6       3",
        "eval  pending         2   100.0%  34.2% to 100.0%      15           1       2",
    ]


def test_each_seed_of_a_sweep_counts_once(cli, tmp_path):
    for name, letters in {"lr1_seed0": "ssss", "lr1_seed1": "sf", "lr2_seed0": "ff"}.items():
        record_outcomes(tmp_path / name, {1000: letters})
    first, second = rows(cli, tmp_path)
    assert first == pytest.approx(
        {"setting": "lr1", "tag": "eval", "step": 1000, "seeds": 2, "episodes": 6}
        | {"success_rate": 0.75, "success_low": None, "success_high": None}
        | {"success_spread": math.sqrt(0.125), "return_mean": 4, "return_std": 1}
        | {"return_spread": math.sqrt(0.5), "length_mean": 4}
    )
    assert summarize(tmp_path / "lr2_seed0")[0].items() <= second.items()
    assert [row["seeds"] for row in rows(cli, tmp_path, "--by", "task")] == [2, 2, 1, 1, 1, 1]
    line = cli("summary", tmp_path).out.splitlines()[1]
    assert line.split() == ["lr1", "eval", "1000", "2", "6", "75.0%", "35.4%", "4", "0.707107", "4"]


def test_a_return_that_is_no_number_is_strict_json(cli, run):
    with Recorder(run, "t") as recorder:
        recorder.reset(paint(0, 0, 0))
        recorder.step(paint(0, 0, 1), math.nan, terminated=True)
    assert rows(cli, run)[0]["return_mean"] == "nan"
    assert "SUCCESS" not in cli("summary", run).out


def test_a_run_of_the_earlier_release(cli, run):
    shutil.copytree(ROOT / "test/fixtures/v1/run", run)
    assert rows(cli, run) == summarize(run) != []


def test_what_a_run_lacks_is_named(cli, run, tmp_path):
    run.mkdir()
    assert "has no episodes" in cli("summary", run).err
    record_outcomes(run, {0: "s"})
    assert "The tags are: 'eval'" in cli("summary", run, "--tag", "x", code=1).err
    assert "'gap', 'task'" in cli("summary", run, "--by", "tsak", code=1).err
    record_outcomes(other := tmp_path / "other", {0: "s"}, info_keys=[])
    output = cli("summary", run, other, "--by", "task")
    assert "push 0" in output.out
    assert f"{other}: No episode has 'task'" in output.err


def test_training_episodes_are_taken_together_in_ranges_of_steps(cli, run):
    frame, rewards = np.zeros((8, 8, 3), np.uint8), np.random.default_rng(0).normal(size=60)
    with Recorder(run, "train", episode_trigger=1000) as recorder:
        for reward in rewards:  # The episodes end at steps 1 to 60.
            recorder.reset(frame)
            recorder.step(frame, reward, terminated=True)
    assert "--every" in cli("summary", run).err
    ranges = summarize(run, every=25)
    assert rows(cli, run, "--every", "25") == ranges
    assert [row["step"] for row in ranges] == [0, 25, 50]
    for row, own in zip(ranges, np.split(rewards, [24, 49]), strict=True):
        found = row["episodes"], row["return_mean"], row["return_std"]
        assert found == pytest.approx((len(own), own.mean(), own.std()))
