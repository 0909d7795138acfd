import json
from dataclasses import replace

import pytest

from test.cli.runs import record_troubles
from test.summaries.envs import INFO_KEYS, goal_env, roll
from torchrl_video import VideoRecorder, list_clips, log_video


@pytest.fixture
def clips(run):
    info_keys = INFO_KEYS | {"step": "distance"}
    roll(goal_env(VideoRecorder(run, "t", per_env=True, info_keys=info_keys)))
    return list_clips(run)


def listed(cli, run, *arguments):
    return [entry["path"] for entry in json.loads(cli("ls", run, "--json", *arguments).out)]


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        (["success=no"], lambda c: c.success is False),
        (["success == True", "length>=4"], lambda c: c.success and c.episode_length >= 4),
        (["episode_return<5.5"], lambda c: c.episode_return < 5.5),
        (["task~<b>1</b>"], lambda c: c.env_index == 1),
        ([f"seed={2**62 + 101}"], lambda c: (c.env_index, c.episode) == (1, 1)),
        (["info.step>1"], lambda c: c.info["step"] > 1),
        (["OUTCOME!=terminated", "worker=-"], lambda c: not c.complete),
    ],
)
def test_filters(run, clips, cli, conditions, holds):
    wanted = [str(clip.path) for clip in clips if holds(clip)]
    assert 0 < len(wanted) < len(clips)
    assert listed(cli, run, *(f"--where={condition}" for condition in conditions)) == wanted


def test_sorting_puts_clips_without_the_value_last(run, clips, cli):
    log_video(run, "bare", clips[0].path)
    wanted = sorted(clips, key=lambda clip: -clip.info["sum"]) + list_clips(run)[-1:]
    assert listed(cli, run, "--sort", "sum", "--reverse") == [str(clip.path) for clip in wanted]


def test_the_table_shows_success_info_and_the_worker_where_there_are_several(run, clips, cli):
    header, first = cli("ls", run).out.splitlines()[:2]
    assert {"SUCCESS", "task", "info.step"} <= set(header.split())
    assert not {"WORKER", "RANK", "HOST"} & set(header.split())
    assert all(text in first for text in (" yes ", clips[0].info["task"], str(2**62)))
    log_video(run, "t", replace(clips[0], source=clips[0].source._replace(worker=3)))
    header, row = cli("ls", run, "--where", "worker=3").out.splitlines()
    assert row.split()[header.split().index("WORKER")] == "3"


def test_seeds_and_episodes_that_are_in_no_mean(run, cli):
    record_troubles(run)
    header, *rows = map(str.split, cli("ls", run, "--sort", "seed").out.splitlines())
    table = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert table["SEED"] == tuple(map(str, range(50, 59)))
    assert table["STEP"] == ("100",) * 2 + ("200",) * 5 + ("-",) * 2
    words = ["counted"] * 2 + ["replaced"] * 2 + ["counted"] * 2 + ["leftover"] + ["pending"] * 2
    assert list(table["STANDING"]) == words
    for condition, seeds in (
        ("pending=yes", [57, 58]),
        ("counted=no", [52, 53, 56]),
        ("standing=leftover", [56]),
        ("step<=100", [50, 51]),
        ("seed=54", [54]),
    ):
        entries = json.loads(cli("ls", run, "--json", "--where", condition).out)
        assert [entry["seed"] for entry in entries] == seeds


def test_mistakes_are_named(run, clips, cli):
    assert "touched" in cli("ls", run, "--sort", "sucess", code=1).err
    assert "a number" in cli("ls", run, "--where", "return>much", code=1).err
    assert "in quotes" in cli("ls", run, "--where", "return", code=2).err
