"""Triggers, windows and keep."""

import math

import pytest

from test.envs import PaintedEnv, read, read_tiles, steps
from test.helpers import TensorLogger, leftovers, wait_until
from torchrl_video import Best, PixelRenderTransform, VideoRecorder, Worst, list_clips


def record(run, env, length, **options):
    env = env.append_transform(VideoRecorder(run, "t", **options))
    env.rollout(length, break_when_any_done=False)
    env.close()
    return list_clips(run)


@pytest.mark.parametrize("trigger", [3, lambda number: number in (0, 3, 6)])
def test_episode_trigger(run, trigger):
    clips = record(run, PaintedEnv([2]), 16, skip=1, episode_trigger=trigger)
    assert [read(clip.read()) for clip in clips] == [
        [(0, n, s) for s in range(3)] for n in (0, 3, 6)
    ]


def test_episodes_are_counted_for_each_env(run):
    clips = record(run, PaintedEnv([2, 5], (2,)), 10, per_env=True, episode_trigger=2)
    assert sorted((c.env_index, c.episode) for c in clips) == [(0, 0), (0, 2), (0, 4), (1, 0)]


def test_a_grid_counts_rounds(run):
    clips = record(run, PaintedEnv([2, 4], (2,)), 12, episode_trigger=2)
    assert [(clip.episode, clip.num_frames) for clip in clips] == [(0, 5), (2, 5)]


def test_a_window_holds_its_steps_across_episodes(run):
    clips = record(run, PaintedEnv([3]), 12, skip=1, step_trigger=7, video_length=4)
    assert [[frame[1:] for frame in read(clip.read())] for clip in clips] == [
        [(0, 1), (0, 2), (0, 3), (1, 1)],
        [(2, 2), (2, 3), (3, 1), (3, 2)],
    ]
    assert [(clip.complete, clip.episode, clip.episode_return) for clip in clips] == [
        (True, None, None)
    ] * 2


def test_without_a_length_a_triggered_clip_ends_with_its_episode(run):
    clips = record(run, PaintedEnv([5]), 10, skip=1, step_trigger=lambda step: step == 6)
    assert [read(clip.read()) for clip in clips] == [[(0, 1, step) for step in (2, 3, 4, 5)]]


def test_an_episode_can_start_a_window(run):
    clips = record(run, PaintedEnv([9]), 27, episode_trigger=2, video_length=3)
    assert [(clip.episode, steps(clip.read())) for clip in clips] == [
        (0, [0, 2, 3]),
        (2, [0, 2, 3]),
    ]


def test_only_kept_frames_are_rendered(run):
    base = PaintedEnv([10**6], pixels=False)
    env = base.append_transform(PixelRenderTransform(on_demand=True))
    clips = record(run, env, 1010, skip=2, step_trigger=500, video_length=20)
    window = [*range(1, 20, 2), 20]
    assert [steps(clip.read()) for clip in clips[:2]] == [window, [(500 + s) % 256 for s in window]]
    assert base.renders == sum(clip.num_frames for clip in clips) == 11 + 11 + 5


def test_a_trigger_that_is_off_renders_nothing(run):
    base = PaintedEnv([3], pixels=False)
    env = base.append_transform(PixelRenderTransform(on_demand=True))
    assert record(run, env, 10, episode_trigger=lambda _: False) == []
    assert base.renders == 0


@pytest.mark.parametrize("keep", [Best(2), Worst(3)])
def test_best_and_worst_between_dumps(run, tmp_path, keep):
    env = PaintedEnv([[2, 5], [3, 4]], (2,))
    env = env.append_transform(VideoRecorder(tmp_path / "all", "t", per_env=True))
    env = env.append_transform(recorder := VideoRecorder(run, "t", per_env=True, keep=keep))
    seen = 0
    for step in (100, 200):
        env.rollout(20, break_when_any_done=False)
        wait_until(lambda: len(leftovers(run)) <= keep.k + 3)  # And two open clips, and a lock.
        winners = recorder.dump(step=step)
        env.transform[0].dump()
        rivals = [clip for clip in list_clips(tmp_path / "all")[seen:] if clip.complete]
        seen = len(list_clips(tmp_path / "all"))
        rivals.sort(key=lambda clip: clip.episode_return, reverse=isinstance(keep, Best))
        assert [read(c.read()) for c in winners] == [read(c.read()) for c in rivals[: keep.k]]
        assert {clip.step for clip in winners} == {step}
    assert len(list_clips(run)) == len(list((run / "videos").iterdir())) == 2 * keep.k
    assert not leftovers(run)


def test_a_leftover_wins_nothing_while_another_episode_counts(run):
    clips = record(run, PaintedEnv([4]), 6, keep=Worst(2))
    assert [(clip.episode, clip.complete) for clip in clips] == [(0, True)]


def test_a_nan_return_is_the_worst(run, tmp_path):
    def spoil(td):
        if td["who"][1] == 1 and "reward" in td:
            td["reward"] = td["reward"] * math.nan
        return td

    for folder, keep, episodes in ((run, Worst(1), [1]), (tmp_path / "best", Best(2), [2, 0])):
        clips = record(folder, PaintedEnv([2]).append_transform(spoil), 6, keep=keep)
        assert [clip.episode for clip in clips] == episodes
    assert math.isnan(list_clips(run)[0].episode_return)


def test_a_predicate_sees_the_whole_clip(run):
    def is_long(clip):
        assert len(clip.read()) == clip.num_frames == len(clip.rewards())
        return clip.episode_length > 2

    assert [c.episode for c in record(run, PaintedEnv([[2, 3]]), 10, keep=is_long)] == [1, 3]
    assert not leftovers(run)


def test_losers_never_reach_a_logger():
    logger = TensorLogger()
    env = PaintedEnv([2]).append_transform(VideoRecorder(logger, "t", keep=Best(1)))
    env.rollout(10, break_when_any_done=False)
    env.close()
    assert [read(video)[0] for video in logger.videos] == [(0, 2, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_env": True, "make_grid": True}, "no grid"),
        ({"per_env": True, "grid_cols": 2}, "no grid"),
        ({"video_length": 5}, "nothing starts one"),
        ({"keep": Best(1), "step_trigger": 5}, "whole episodes"),
        ({"keep": Best}, r"Best\(k\)"),
        ({"keep": 3}, r"Best\(k\)"),
        ({"episode_trigger": 0}, "episode_trigger"),
        ({"step_trigger": "often"}, "step_trigger must be a function"),
        *[({"env_indices": bad}, "env_indices") for bad in ([], [1, 1], [-1], [True, False], "0")],
    ],
)
def test_options_that_cannot_work_raise_at_construction(run, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        VideoRecorder(run, "t", **options)


def test_a_grid_has_no_return_to_rank(run):
    with pytest.raises(ValueError, match="per_env=True"):
        record(run, PaintedEnv(batch=(2,)), 1, keep=Best(1))
    with pytest.raises(ValueError, match="k of Best"):
        Best(0)


def test_a_trigger_ends_the_open_clip_and_starts_another(run, tmp_path):
    clips = record(run, PaintedEnv([10]), 10, skip=1, step_trigger=4)
    assert [steps(clip.read()) for clip in clips] == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]
    asked = []
    options = {"episode_trigger": lambda n: not asked.append(n), "video_length": 5}
    clips = record(tmp_path / "episodes", PaintedEnv([3]), 9, skip=1, **options)
    assert [(c.episode, steps(c.read())) for c in clips] == [(n, [0, 1, 2, 3]) for n in range(3)]
    assert asked == [0, 1, 2]


def test_a_window_on_a_grid_shows_a_waiting_env_as_it_is_now(run):
    recorder = VideoRecorder(run, "t", step_trigger=lambda step: step in (0, 16), video_length=2)
    env = PaintedEnv([3, 10], (2,)).append_transform(recorder)
    for _ in range(2):
        env.rollout(10, break_when_any_done=False, break_when_all_done=True)
    env.close()
    assert read_tiles(list_clips(run)[1].read()) == [[(0, 1, 3)] * 2, [(1, 1, 7), (1, 1, 8)]]
