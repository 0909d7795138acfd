"""Which step an episode gets, also in a later job."""

import signal

import numpy as np
import pytest
from torchrl.collectors import Collector

from test.envs import PaintedEnv
from test.helpers import PRELUDE, run_script, start_script
from test.loops.envs import Painted
from torchrl_video import (
    Best,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    Recorder,
    RecordVideo,
    VideoRecorder,
    dump_recorders,
    list_clips,
    list_episodes,
    summarize,
)

FRAME = np.zeros((8, 8, 3), np.uint8)


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        while not any(env.step(0)[2:4]):
            pass


def by_step(run):
    return [(row["step"], row["episodes"], row["return_mean"]) for row in summarize(run)]


def test_a_wrappers_dump_names_the_episodes_before_it(run):
    env = RecordVideo(Painted([4]), run, episode_trigger=1)
    for step in (1000, 2000):
        play(env, 3)
        env.flush()
        ids = [clip.id for clip in list_clips(run)]
        assert len(ids) == 3 * step // 1000
        env.dump(step=step)
        assert [clip.id for clip in list_clips(run)] == ids
    env.close()
    assert [(clip.step, clip.path.name) for clip in list_clips(run)] == [
        (1000 * (1 + n // 3), f"rl-video-episode-{n}.mp4") for n in range(6)
    ]
    assert [episode.id for episode in list_episodes(run)] == ids


@pytest.mark.parametrize("per_env", [False, True])
@pytest.mark.parametrize("length", [3, 99])
def test_an_episode_that_the_next_evaluation_resets_keeps_its_own_step(run, per_env, length):
    env = RecordVideo(Painted([length]), run, 1, per_env=per_env, step_fn=lambda: now)
    for now in (100, 200, 300):  # noqa: B007
        env.reset()
        for _ in range(3):
            env.step(0)
    env.close()
    for found in (list_clips(run), list_episodes(run)):
        assert [episode.step for episode in found] == [100, 200, 300]


def test_a_collectors_episodes_have_the_env_steps_so_far(run):
    recorder = VideoRecorder(run, "t", per_env=True, env_indices=[1], episode_trigger=2)
    env = PaintedEnv([5], (4,)).append_transform(recorder)
    collector = Collector(env, env.rand_action, frames_per_batch=20, total_frames=80)
    assert sum(batch.numel() for batch in collector) == 80
    collector.shutdown()
    assert [clip.step for clip in list_clips(run)] == [20, 60]
    assert [(e.step, e.pending) for e in list_episodes(run)] == [
        (n, False) for n in (20, 40, 60, 80)
    ]


def test_stored_episodes_get_the_step_of_the_next_dump(run):
    env = PaintedEnv([3]).append_transform(recorder := EpisodeRecorder(run))
    env.rollout(7, break_when_any_done=False)
    recorder.dump(step=100)
    env.rollout(3)
    env.close()
    assert [(e.step, e.counted, e.pending) for e in EpisodeDataset(run).episodes] == [
        *[(100, True, False)] * 2,
        (100, False, False),
        (10, True, True),
    ]


def test_counts_go_on_from_what_the_folder_holds(tmp_path):
    for _ in range(2):
        logger = CSVLogger("dqn", log_dir=tmp_path, video_format="mp4")
        env = PaintedEnv([3]).append_transform(VideoRecorder(logger, "test"))
        env.append_transform(VideoRecorder(logger, "train", per_env=True))
        for _ in range(2):
            env.rollout(9)
            env.transform.dump()
        env.close()
    for found in (list_clips(tmp_path / "dqn"), list_episodes(tmp_path / "dqn")):
        assert [each.step for each in found if each.tag == "test"] == [0, 1, 2, 3]
        assert [each.step for each in found if each.tag == "train"] == [3, 6, 9, 12]


def test_a_dumps_suffix_names_the_episodes_of_its_clip(run):
    env = PaintedEnv([3], (2,)).append_transform(recorder := VideoRecorder(run, "t"))
    for suffix in ("easy", "hard"):
        env.rollout(3)
        recorder.dump(suffix, step=5)
    assert [(row["tag"], row["episodes"]) for row in summarize(run)] == [
        ("t_easy", 2),
        ("t_hard", 2),
    ]


JOB = (
    PRELUDE
    + """
import numpy as np
from torchrl_video import Recorder
frame, earned = np.zeros((8, 8, 3), np.uint8), float(sys.argv[2])
recorder = Recorder(sys.argv[1], "eval", per_env=True)
for step in sys.argv[3:]:
    for _ in range(2):
        recorder.reset(frame)
        recorder.step(frame, earned, True)
    if step == "kill":
        recorder.reset(frame)
        recorder.step(frame, earned, False)
        os.kill(os.getpid(), 9)
    recorder.dump(step=int(step))
"""
)


@pytest.mark.slow
def test_a_preempted_evaluation_is_pending_and_a_later_job_replaces_a_step(run):
    assert start_script(JOB, run, 1, 100, 200, "kill", fresh=True).wait() == -signal.SIGKILL
    assert by_step(run) == [(100, 2, 1), (200, 2, 1), (None, 2, 1)]
    run_script(JOB, run, 5, 200, 300)
    assert by_step(run) == [(100, 2, 1), (200, 2, 5), (300, 2, 5), (None, 2, 1)]
    episodes = list_episodes(run)
    assert [(e.episode_return, e.counted) for e in episodes if e.step == 200] == [
        *[(1, False)] * 2,
        *[(5, True)] * 2,
    ]
    assert len({episode.job for episode in episodes}) == 2
    assert [(e.pending, e.counted) for e in episodes if e.episode_return is None] == [(True, False)]


@pytest.mark.slow
def test_ranks_do_not_replace_each_other(run):
    for rank in "01":
        run_script(JOB, run, rank, 100, env={"RANK": rank}, fresh=True)
    assert by_step(run) == [(100, 4, 0.5)]


def test_a_running_evaluation_is_apart_from_the_last(run):
    recorder = Recorder(run, "t", per_env=True)
    for step, has_won in ((100, False), (None, True)):
        recorder.reset(FRAME)
        recorder.step(FRAME, 0, True, info={"success": has_won})
        if step:
            recorder.dump(step=step)
    assert [(row["step"], row["success_rate"]) for row in summarize(run)] == [(100, 0), (None, 1)]
    recorder.close()


def test_a_loop_that_resets_after_each_episode_has_the_step_of_step_fn(run):
    with Recorder(run, "t", per_env=True, step_fn=lambda: now) as recorder:
        now = 0
        recorder.reset(FRAME)
        for now in (1000, 1000, 2000):
            recorder.step(FRAME, now)
            recorder.reset(FRAME)
        recorder.step(FRAME, now)
        now = 9999
    assert by_step(run) == [(1000, 2, 1000), (2000, 2, 2000)]


def test_a_dump_after_a_close_names_its_episodes(run):
    with Recorder(run, "t", per_env=True) as recorder:
        recorder.reset(FRAME)
        recorder.step(FRAME, 1, True)
    recorder.dump(step=1000)
    assert [clip.step for clip in list_clips(run)] == [1000]
    assert by_step(run) == [(1000, 1, 1)]


def test_a_contest_and_its_episodes_have_one_step(run):
    recorder = Recorder(run, "t", keep=Best(1), step_fn=lambda: 7)
    recorder.reset(FRAME)
    recorder.step(FRAME, 1, True)
    assert [clip.step for clip in recorder.dump(step=1000)] == [1000]
    assert by_step(run) == [(1000, 1, 1)]


def test_each_evaluation_may_have_a_recorder_of_its_own(run):
    for length in (6, 9):
        env = PaintedEnv().append_transform(VideoRecorder(run, "t", step_fn=length.__int__))
        env.rollout(length)
        env.close()
    assert [row["step"] for row in summarize(run)] == [6, 9]


def test_counts_go_on_under_a_suffix(run):
    for _ in range(2):
        env = PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t"))
        for _ in range(2):
            env.rollout(3)
            recorder.dump("x")
    assert [row["step"] for row in summarize(run)] == [0, 1, 2, 3]


def test_without_dumps_each_step_of_step_fn_is_an_evaluation(run):
    env = RecordVideo(Painted([2]), run, episodes=2, step_fn=lambda: now)
    for now in (10, 20, 30):  # noqa: B007
        play(env, 3)
    env.close()
    assert [(step, count) for step, count, _ in by_step(run)] == [(10, 2), (20, 2), (30, 2)]
    assert len(list_clips(run)) == 6


def test_a_collector_that_has_closed_its_env_before_the_last_batch(run):
    env = PaintedEnv([4]).append_transform(VideoRecorder(run, "t", per_env=True))
    collector = Collector(env, env.rand_action, frames_per_batch=8, total_frames=24)
    for number, _ in enumerate(collector, start=1):
        dump_recorders(collector, step=100 * number, split=False)
    collector.shutdown()
    assert [(step, count) for step, count, _ in by_step(run)] == [(100, 2), (200, 2), (300, 2)]
