"""The files that list every episode."""

import json
import shutil

import numpy as np
import pytest
from torchrl.collectors import MultiSyncCollector

from benchmarks.yardsticks import count_calls
from test.envs import PaintedEnv
from test.helpers import ROOT
from torchrl_video import (
    EpisodeDataset,
    Recorder,
    VideoRecorder,
    dump_recorders,
    list_clips,
    list_episodes,
    publish_clips,
    summarize,
)

FRAME = np.zeros((8, 8, 3), np.uint8)


def record(run, returns=(1, 2, 3), **options):
    with Recorder(run, "t", **{"episode_trigger": lambda number: False} | options) as recorder:
        for earned in returns:
            recorder.reset(FRAME)
            recorder.step(FRAME, earned, True)
        recorder.dump(step=7)


def returns(run):
    return [episode.episode_return for episode in list_episodes(run)]


def test_many_episodes_take_few_bytes_and_no_calls(run):
    def calls(envs):
        frames = np.zeros((envs, 2, 2, 3), np.uint8)
        options = {"num_envs": envs, "autoreset": "same_step", "step_trigger": lambda step: False}
        with Recorder(run / str(envs), "t", per_env=True, **options) as recorder:
            recorder.reset(frames)
            step = lambda: recorder.step(frames, np.arange(envs), np.ones(envs, bool))  # noqa: E731
            counts = [count_calls(step) for _ in range(5)]
            recorder.dump(step=1)
        return counts[-1]

    assert calls(4096) == calls(4)
    (file,) = (run / "4096/ledgers").iterdir()
    assert file.stat().st_size < 64 * 5 * 4096
    (row,) = summarize(run / "4096")
    assert (row["episodes"], row["return_mean"]) == (5 * 4096, 4095 / 2)
    assert row["return_std"] == pytest.approx(np.arange(4096).std())


def test_a_ledger_that_is_longer_than_one_reading(run):
    rng, envs = np.random.default_rng(0), 50_000
    frames, earned = np.zeros((envs, 2, 2, 3), np.uint8), 1e9 + rng.normal(size=(4, envs))
    options = {"num_envs": envs, "autoreset": "same_step", "step_trigger": lambda step: False}
    with Recorder(run, "t", per_env=True, **options) as recorder:
        recorder.reset(frames)
        for rewards in earned:
            recorder.step(frames, rewards, np.ones(envs, bool))
        recorder.dump(step=1)
    (row,) = summarize(run)
    assert (row["episodes"], row["return_std"]) == (4 * envs, pytest.approx(earned.std(), rel=1e-4))


@pytest.mark.parametrize("damage", [b"", b"!!", b"{", b"\xff\xfe"])
def test_a_damaged_line_is_left_out(run, damage):
    record(run)
    (file,) = (run / "ledgers").iterdir()
    lines = file.read_bytes().split(b"\n")
    lines[2] = lines[2][:20] + damage + lines[2][24:]
    file.write_bytes(b"\n".join(lines) + lines[1][:9])
    with pytest.warns(UserWarning, match="damaged"):
        assert returns(run) == [1, 3]


@pytest.mark.filterwarnings("ignore:A damaged line")
@pytest.mark.parametrize(
    "line",
    [{"rows": "", "info": {}}, {"running": "", "info": []}, {"dump": [], "suffix": None}, []],
)
def test_a_line_that_makes_no_sense_is_left_out(run, line):
    record(run)
    with next((run / "ledgers").iterdir()).open("a") as file:
        file.write(json.dumps(line) + "\n")
    assert returns(run) == [1, 2, 3]


def test_a_ledger_with_windows_line_ends(run):
    record(run)
    (file,) = (run / "ledgers").iterdir()
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert [(row["step"], row["return_mean"]) for row in summarize(run)] == [(7, 2)]


def test_a_newer_ledger_is_refused(run):
    record(run)
    (run / "ledgers/new.txt").write_text(json.dumps({"version": 2}) + "\n")
    with pytest.raises(RuntimeError, match="Upgrade"):
        summarize(run)


def test_rows_that_the_disk_refuses_are_written_later(run):
    recorder = Recorder(run, "t", episode_trigger=lambda number: False)
    (run / "ledgers").touch()
    recorder.reset(FRAME)
    with pytest.warns(RuntimeWarning, match="Recording failed"):
        recorder.step(FRAME, 4, True)
    with pytest.raises(RuntimeError, match="ledgers"):
        recorder.dump(step=1)
    (run / "ledgers").unlink()
    recorder.close()
    assert [(e.step, e.episode_return) for e in list_episodes(run)] == [(1, 4)]


def test_each_folder_of_a_list_has_every_episode(run):
    record([run / "a", run / "b"], episode_trigger=2)
    assert returns(run / "a") == returns(run / "b") == [1, 2, 3]
    assert [e.path is not None for e in list_episodes(run / "b")] == [True, False, True]


def test_clips_that_have_left_their_ledger_are_their_own_episodes(run):
    record(run / "a", episode_trigger=2)
    publish_clips(run / "a", run / "b")
    assert returns(run / "b") == [1, 3]


def test_a_bucket(s3):
    for _ in range(2):
        with Recorder(s3.url, "t", episode_trigger=2) as recorder:
            for earned in (1, 2, 3):
                recorder.reset(FRAME)
                recorder.step(FRAME, earned, True)
    episodes = list_episodes(s3.url)
    assert [(e.step, e.episode_return) for e in episodes] == list(enumerate([1, 2, 3] * 2, 1))
    assert [episode.url is not None for episode in episodes] == [True, False, True] * 2


@pytest.mark.slow
def test_workers_share_a_job_and_an_evaluation(run):
    def make():
        return PaintedEnv([4]).append_transform(VideoRecorder(run, "t", episode_trigger=9))

    collector = MultiSyncCollector([make] * 2, frames_per_batch=20, total_frames=40)
    next(iter(collector))
    dump_recorders(collector, step=20)
    collector.shutdown()
    episodes = list_episodes(run)
    assert sorted((e.source.worker, e.episode_length, e.counted) for e in episodes) == [
        (worker, length, length == 4) for worker in (0, 1) for length in (2, 4, 4)
    ]
    assert len({episode.job for episode in episodes}) == 1


@pytest.mark.parametrize("fixture", ["v1/run", "v2/run", "v2/summaries"])
def test_the_clips_of_an_earlier_release_are_its_episodes(run, fixture):
    shutil.copytree(ROOT / "test/fixtures" / fixture, run, dirs_exist_ok=True)
    clips = [clip for clip in list_clips(run) if clip.env_index is not None]
    stored = EpisodeDataset(run).episodes if (run / "episodes").exists() else []
    assert {episode for episode in list_episodes(run) if episode.tag != "episode"} == set(clips)
    assert {episode.id for episode in list_episodes(run)} == {each.id for each in clips + stored}
    assert clips
    assert sum(row["episodes"] for row in summarize(run)) >= sum(clip.complete for clip in clips)


def test_the_stored_ledger_opens():
    run = ROOT / "test/fixtures/v3/run"
    assert [
        (e.step, e.env_index, e.episode_length, e.episode_return, e.success, e.counted, e.pending)
        for e in list_episodes(run)
    ] == [
        (100, 0, 2, 2.0, True, True, False),
        (100, 0, 1, 1.0, False, False, False),
        (100, 1, 3, 6.0, False, True, False),
        (10, 0, 2, 2.0, True, True, True),
        (10, 1, 2, 4.0, False, True, True),
    ]
    first = list_episodes(run)[0]
    assert (first.seed, first.info, first.read().shape[0]) == (11, {"task": "é"}, 3)
