"""Which episodes count, and which of them ``keep`` chooses."""

import random

import numpy as np
import pytest
from torchrl.envs import ObservationNorm, StepCounter, check_env_specs

from test.envs import PaintedEnv, reward_of, steps
from test.loops.envs import Painted
from test.summaries.envs import INFO_KEYS, goal_env, roll, summary
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    RecordEpisodes,
    Recorder,
    RecordVideo,
    VideoRecorder,
    Worst,
    list_clips,
    list_episodes,
    summarize,
)

FRAME = np.zeros((8, 8, 3), np.uint8)


def told(run):
    return [(e.episode_length, e.complete, e.counted) for e in list_episodes(run)]


@pytest.mark.parametrize("lengths", [[99, 3, 99], [3, 3, 99]])
def test_a_rollout_that_reaches_its_limit_counts(run, lengths):
    recorder = VideoRecorder(run, "t", keep=Best(1, by="episode_length"))
    env = PaintedEnv([lengths]).append_transform(recorder)
    for _ in range(3):
        env.rollout(8)
    (best,) = recorder.dump(step=1)
    assert (best.episode, best.episode_length) == (lengths.index(99), 8)
    assert told(run) == [(min(lengths[0], 8), True, True), (3, True, True), (8, False, True)]
    env.rollout(2)
    env.close()
    assert [row["episodes"] for row in summarize(run)] == [3, 1]


def test_what_a_rollout_begins_in_mid_run_and_does_not_finish_is_a_leftover(run):
    env = PaintedEnv([5]).append_transform(recorder := VideoRecorder(run, "t", keep=Worst(9)))
    for _ in range(2):
        env.rollout(7, break_when_any_done=False)
    assert [clip.episode_length for clip in recorder.dump(step=1)] == [5, 5]
    assert told(run) == [(5, True, True), (2, False, False)] * 2
    assert summarize(run)[0]["length_mean"] == 5


@pytest.mark.parametrize("goes_on", [False, True])
def test_set_truncated_completes_an_episode(run, goes_on):
    env = PaintedEnv().append_transform(StepCounter(99))
    env.append_transform(VideoRecorder(run, "t", per_env=True, skip=1))
    env.append_transform(EpisodeRecorder(run))
    start = {"auto_reset": False, "tensordict": env.reset()} if goes_on else {}
    data = env.rollout(4, set_truncated=True, **start)
    env.transform.dump(step=1)
    assert [clip.complete for clip in (*list_clips(run), *EpisodeDataset(run).episodes)] == [
        True
    ] * 2
    assert (EpisodeDataset(run)[0]["next", "truncated"] == data["next", "truncated"]).all()
    if goes_on:
        for _ in range(2):
            env.step(data[0].exclude("next"))
        env.close()
        assert steps(list_clips(run)[-1].read()) == [5, 6]


def test_what_torchrl_rolls_out_for_itself_is_not_recorded(run):
    env = PaintedEnv([2]).append_transform(EpisodeRecorder(run))
    env.append_transform(VideoRecorder(run, "t", per_env=True))
    env.append_transform(norm := ObservationNorm(in_keys=["who"], out_keys=["norm"]))
    env.transform.insert(2, lambda td: td.set("who", td["who"].float()))
    norm.init_stats(9)
    check_env_specs(PaintedEnv([2]).append_transform(VideoRecorder(run, "t", per_env=True)))
    env.transform.dump()
    assert (len(EpisodeDataset(run)), list_clips(run), list_episodes(run)) == (0, [], [])
    env.rollout(2)
    env.close()
    assert [(e.episode, e.step) for e in (*EpisodeDataset(run).episodes, *list_clips(run))] == [
        (0, 2)
    ] * 2


@pytest.mark.parametrize(
    ("key", "at", "expected"),
    [
        ("is_success", None, False),
        ("is_success", "any", True),
        ("success", None, True),
        ("success", "end", False),
    ],
)
def test_success_at(run, key, at, expected):
    with Recorder(run, "t", success_at=at) as recorder:
        recorder.reset(FRAME)
        for step in range(3):
            recorder.step(FRAME, 0, step == 2, info={key: step == 1})
    assert [e.success for e in (*list_clips(run), *list_episodes(run))] == [expected] * 2


def test_an_env_that_speaks_only_of_success_has_failed_until_then(run):
    with Recorder(run, "t", episode_trigger=lambda number: False) as recorder:
        for info in ({}, {}, {"success": True}, {}):
            recorder.reset(FRAME)
            recorder.step(FRAME, 0, True, info=info)
        recorder.dump(step=1)
    assert summarize(run)[0]["success_rate"] == 0.25


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_env": True},
        {"per_env": True, "episode_trigger": 3},
        {"per_env": True, "keep": Best(1)},
        {"step_trigger": 9, "video_length": 2},
    ],
)
def test_every_episode_is_listed_whatever_is_filmed(run, options):
    roll(goal_env(VideoRecorder(run, "t", info_keys=INFO_KEYS, **options)))
    episodes = list_episodes(run)
    lengths = [[e.episode_length for e in episodes if e.env_index == env] for env in range(3)]
    assert lengths == [[3, 5, 2, 3, 3], [4, 2, 4, 2, 4], [6, 6, 4]]
    for e in episodes:
        assert (e.success, e.info) == summary(e.env_index, e.episode, e.episode_length)
        assert e.episode_return == sum(
            reward_of(e.env_index, e.episode, n + 1) for n in range(e.episode_length)
        )
    filmed = {clip.id: clip.path for clip in list_clips(run) if clip.env_index is not None}
    assert {e.id: e.path for e in episodes if e.path} == filmed
    assert len({e.id for e in episodes}) == len(episodes)


def test_a_summary_by_a_field(run):
    roll(
        env := goal_env(VideoRecorder(run, "t", info_keys=["contact", "task"]), lengths=[4, 2, 2]),
        8,
    )
    rows = summarize(run, by="contact")
    assert [(r["contact"], r["episodes"], r["length_mean"]) for r in rows] == [
        (False, 8, 2),
        (True, 2, 4),
    ]
    assert [row["env_index"] for row in summarize(run, by="env_index", tag="t")] == [0, 1, 2]
    assert len(summarize(run, by="task")) == 10
    with pytest.raises(ValueError, match="'contact', 'task'"):
        summarize(run, by="tsak")
    with pytest.raises(ValueError, match="The tags are: 't'"):
        summarize(run, tag="eval")
    assert env.is_closed


def test_the_best_and_the_worst(run):
    recorder = Recorder(run, "t", keep=[Best(1), Worst(2)])
    for returns in ([3, 9, 1, 5, 2], [4]):
        for earned in returns:
            recorder.reset(FRAME)
            recorder.step(FRAME, earned, True)
        kept = [clip.episode_return for clip in recorder.dump(step=len(returns))]
        assert kept == ([9, 1, 2] if len(returns) > 1 else [4])
    assert [row["return_mean"] for row in summarize(run)] == [4, 4]


@pytest.mark.parametrize("seed", range(8))
def test_keep_chooses_among_the_episodes_that_the_summary_counts(run, seed):
    rng, recorder = random.Random(seed), VideoRecorder(run, "t", per_env=True, keep=Worst(2))
    lengths = [[rng.randint(2, 9) for _ in range(5)] for _ in range(3)]
    env = PaintedEnv(lengths, (3,)).append_transform(recorder)
    for step in range(4):
        for _ in range(rng.randint(1, 3)):
            env.rollout(rng.randint(2, 12), break_when_any_done=rng.random() < 0.3)
        kept = [clip.episode_return for clip in recorder.dump(step=step)]
        counted = [e.episode_return for e in list_episodes(run) if e.step == step and e.counted]
        assert kept == sorted(counted)[:2]


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("every", [1, 3, 5])
def test_an_episode_that_outlasts_dumps_is_listed_once(run, split, every):
    env = PaintedEnv([7, 4], (2,)).append_transform(
        recorder := VideoRecorder(run, "t", per_env=True)
    )
    td = env.reset()
    for step in range(1, 31):
        td = env.step_and_maybe_reset(env.rand_action(td))[1]
        if step % every == 0:
            recorder.dump(step=step, split=split)
            recorder.dump(step=step, split=split)
    env.close()
    episodes = list_episodes(run)
    assert sorted(e.episode_length for e in episodes) == [2] * 2 + [4] * 7 + [7] * 4
    whole = [e for e in episodes if e.complete]
    assert all(0 <= e.step - (e.episode + 1) * e.episode_length < every for e in whole)


@pytest.mark.parametrize("kind", [RecordVideo, RecordEpisodes])
def test_an_evaluation_begins_with_an_episode_whose_reset_came_before_the_dump(run, kind):
    env = kind(Painted([3]), run, episodes=2)
    env.reset()
    for step in (1, 2):
        for _ in range(3 * 3):
            if any(env.step(0)[2:4]):
                env.reset()
        env.dump(step=step)
    env.close()
    kept = EpisodeDataset(run).episodes if kind is RecordEpisodes else list_clips(run)
    for found in (kept, list_episodes(run)):
        assert [(e.step, e.episode) for e in found] == [(1, 0), (1, 1), (2, 3), (2, 4)]
    assert {clip.num_frames for clip in kept} == {4}


def test_a_grid_films_only_the_rounds_of_its_evaluation(run):
    env = PaintedEnv([3], (2,)).append_transform(VideoRecorder(run, "t", episodes=4))
    env.rollout(14, break_when_any_done=False)
    env.close()
    assert (len(list_clips(run)), len(list_episodes(run))) == (2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"success_at": "last"}, "'any' or 'end'"),
        ({"keep": []}, "a list of those"),
        ({"keep": [Best(1), len]}, "a list of those"),
    ],
)
def test_wrong_arguments(run, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        VideoRecorder(run, "t", **options)


@pytest.mark.parametrize("masks", [[[1, 1]], [[1, 0], [0, 1]]])
def test_a_masked_reset_after_a_dump_adds_nothing_to_the_next_evaluation(run, masks):
    recorder, frames = Recorder(run, "t", num_envs=2, autoreset="same_step"), np.stack([FRAME] * 2)
    recorder.reset(frames)
    for step in (1, 2):
        for move in range(7):
            recorder.step(frames, np.ones(2), np.full(2, move == 4))
        recorder.dump(step=step)
        for mask in masks:
            recorder.reset(frames, np.array(mask, bool))
    recorder.close()
    assert [(row["step"], row["episodes"], row["return_mean"]) for row in summarize(run)] == [
        (1, 2, 5),
        (2, 2, 5),
    ]
    assert len(list_episodes(run)) == 8


def test_in_training_an_episode_that_is_to_go_on_puts_out_no_other(run):
    recorder = Recorder(run, "t", num_envs=2, autoreset="same_step", per_env=True, keep=Best(1))
    recorder.reset(frames := np.stack([FRAME] * 2))
    for step in (1, 2):
        recorder.step(frames, [1, 5], [True, False])
        kept = recorder.dump(step=step)
    assert [clip.episode_return for clip in kept] == [1]
    recorder.reset(frames)
    recorder.step(frames, [1, 5])
    recorder.dump(step=3)
    assert summarize(run)[-1]["return_mean"] == 3


def test_an_interrupted_episode_is_a_leftover(run):
    def interrupt():
        raise KeyboardInterrupt

    with Recorder(run, "t", per_env=True) as recorder:
        recorder.reset(lambda: FRAME)
        recorder.step(lambda: FRAME, 1)
        with pytest.raises(KeyboardInterrupt):
            recorder.step(interrupt, 1)
    assert told(run) == [(None, False, False)]


@pytest.mark.parametrize("odd", [10**400, float("nan"), -5, "text", np.float16(0.5), [1, 2], {}])
@pytest.mark.filterwarnings("error")
def test_other_things_under_the_usual_names_change_nothing(run, odd):
    with Recorder(run, "t") as recorder:
        recorder.reset(FRAME, info={"seed": odd})
        recorder.step(FRAME, 3, True, info={"episode": {"l": odd}})
    assert [(e.seed, e.episode_length, e.episode_return) for e in list_episodes(run)] == [
        (None, 1, 3)
    ]
