"""The video wrappers, beside those of Gymnasium and Stable-Baselines3."""

import copy
import random

import gymnasium
import numpy as np
import pytest

import torchrl_video
from test.envs import read, read_tiles, steps
from test.helpers import TensorLogger, all_warnings, needs, posix_only
from test.loops.envs import (
    MODES,
    Copying,
    Painted,
    episodes,
    expected,
    makers,
    run_sb3,
    run_single,
    run_vector,
    vector,
)
from torchrl_video import Best, RecordVectorVideo, RecordVideo, list_clips, read_video


def videos(folder, lone_frames=True):
    found = {path.name: read_tiles(read_video(path)) for path in folder.glob("*.mp4")}
    return {
        n: tiles for n, tiles in found.items() if lone_frames or len(tiles[0]) > 1 or "-step-" in n
    }


def assert_same_files(tmp_path):
    """Theirs also writes a video of one frame for a reset that no step has followed."""
    theirs = videos(tmp_path / "theirs", lone_frames=False)
    assert theirs
    assert videos(tmp_path / "ours") == theirs
    assert {clip.path.name for clip in list_clips(tmp_path / "ours")} == theirs.keys()
    assert {clip.fps for clip in list_clips(tmp_path / "ours")} == {16}


SCHEDULES = [
    {},
    {"episode_trigger": lambda n: n % 3 != 2, "name_prefix": "a"},
    {"episode_trigger": lambda n: n % 2 == 0, "video_length": 6},
    {"step_trigger": lambda n: n % 7 == 0},
    {"step_trigger": lambda n: n % 9 == 2, "video_length": 5},
    {
        "step_trigger": lambda n: n % 11 == 5,
        "episode_trigger": lambda n: n == 3,
        "video_length": 12,
    },
]
LENGTHS = [[3, 1, 4], [2, 5], [6], [4], [3], [2]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_record_video_writes_gymnasiums_files(tmp_path, moviepy, schedule):
    for name, wrapper in (("theirs", gymnasium.wrappers.RecordVideo), ("ours", RecordVideo)):
        env = wrapper(Copying(LENGTHS[0]), str(tmp_path / name), **schedule)
        env.reset()
        run_single(env, 24)
    assert_same_files(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(len(SCHEDULES)))
def test_record_vector_video_writes_gymnasiums_files(tmp_path, moviepy, seed, mode):
    rng = random.Random(f"{seed}{mode}")
    lengths = LENGTHS[: rng.choice([1, 2, 4, 6])]
    shape = {
        "video_aspect_ratio": rng.choice([(1, 1), (16, 1)]),
        "record_first_only": seed == 1 and mode != "disabled",
    }
    for name, wrapper in (
        ("theirs", gymnasium.wrappers.vector.RecordVideo),
        ("ours", RecordVectorVideo),
    ):
        env = vector(lengths, mode, Copying)
        run_vector(wrapper(env, str(tmp_path / name), **shape, **SCHEDULES[seed]), 20)
    assert_same_files(tmp_path)


@needs("stable_baselines3")
@pytest.mark.parametrize(
    ("count", "period", "length"), [(1, 8, 3), (2, 1, 4), (3, 5, 7), (5, 9, 30)]
)
def test_vec_video_recorder_writes_sb3s_files(tmp_path, moviepy, count, period, length):
    from stable_baselines3.common import vec_env

    for name, kind in (("theirs", vec_env), ("ours", torchrl_video)):
        env = vec_env.DummyVecEnv(makers(LENGTHS[:count], Copying))
        env = kind.VecVideoRecorder(env, str(tmp_path / name), lambda n: n % period == 0, length)
        if period > 1:  # A trigger that fires in a reset makes theirs lose the open video.
            env.reset(), env.step(np.zeros(count, int))
        run_sb3(env, 20)
    assert_same_files(tmp_path)


def test_recording_by_hand(run):
    env = RecordVideo(Painted(), run, episode_trigger=lambda n: False)
    env.reset()
    for _ in range(2):
        env.step(0)
        env.start_recording("../mine")
        assert env.recording
        env.step(0), env.step(0)
        env.stop_recording()
        assert not env.recording
    first, second = list_clips(run)
    assert [steps(clip.read()) for clip in (first, second)] == [[2, 3], [5, 6]]
    assert first.path != second.path
    assert first.path.resolve().is_relative_to(run)
    assert env.unwrapped.renders == 4


def test_an_episodes_clip_has_its_totals_and_reaches_a_tracker_too(run):
    logger = TensorLogger(failures=1)
    env = RecordVideo(Painted([3, 4]), run, episode_trigger=1, skip=2, logger=logger)
    with pytest.raises(RuntimeError, match="tracker is down"), all_warnings():
        run_single(env, 7)
    env.flush()
    assert episodes(run) == {(0, 0): expected(0, 0, 3, 2), (0, 1): expected(0, 1, 4, 2)}
    assert [(clip.step, clip.fps) for clip in list_clips(run)] == [(3, 8), (7, 8)]
    assert sorted((call.step, steps(call.video[0])) for call in logger.calls) == [
        (3, [0, 2, 3]),
        (7, [0, 2, 4]),
    ]


def test_a_skipped_last_frame_is_rendered_in_time_or_never(run):
    env = RecordVideo(Painted(), run, skip=3)
    env.reset(), env.dump()
    for name in ("b", None):
        for _ in range(5):
            env.step(0)
        if name:
            env.start_recording(name)
    with env.paused():
        env.step(0)
    env.close()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 3, 5], [6, 9]]
    assert not env.recording


def test_a_window_may_begin_with_an_episodes_last_step(run):
    env = vector([[3]], "same_step")
    run_vector(RecordVectorVideo(env, run, per_env=True, step_trigger=lambda n: n == 2), 5)
    assert [read(clip.read()) for clip in list_clips(run)] == [[(0, 0, 3)]]


def test_keep_judges_every_episode(run):
    run_single(RecordVideo(Painted([3]), run, keep=Best(1)), 15)
    assert [clip.path.name for clip in list_clips(run)] == ["rl-video-episode-2.mp4"]


@pytest.mark.parametrize("is_async", [False, True])
def test_only_the_envs_and_steps_that_are_kept_are_rendered(run, is_async):
    env = vector([[4], [9], [4]], "next_step", is_async=is_async)
    env = RecordVectorVideo(
        env, run, per_env=True, env_indices=[1, 2], episode_trigger=lambda n: n == 0, skip=2
    )
    env.reset()
    for _ in range(20):
        env.step(np.zeros(3, int))
    assert env.unwrapped.get_attr("renders") == (0, 6, 3)
    env.close()
    assert episodes(run) == {(1, 0): expected(1, 0, 9, 2), (2, 0): expected(2, 0, 4, 2)}
    assert (run / "rl-video-env-2-episode-0.mp4").exists()


def test_a_last_frame_out_of_reach_is_warned_of_and_never_the_next_episodes(run):
    class Redrawn(gymnasium.vector.VectorWrapper):
        def render(self):
            return self.env.render()

    with pytest.warns(UserWarning, match="last frame"):
        env = RecordVectorVideo(Redrawn(vector([[3], [4]], "same_step")), run, per_env=True)
    run_vector(env, 8)
    lengths = {(0, 0): 3, (0, 1): 3, (1, 0): 4, (1, 1): 4}
    assert episodes(run) == {key: expected(*key, n, has_last=False) for key, n in lengths.items()}


@pytest.mark.parametrize(
    "kind",
    [
        "AsyncVectorEnv",
        "SyncVectorEnv",
        pytest.param("SubprocVecEnv", marks=[needs("stable_baselines3"), posix_only]),
    ],
)
def test_last_frames_are_caught_only_in_the_envs_that_are_filmed(run, kind):
    lengths = [[4], [3], [2]]
    options = {"per_env": True, "env_indices": [1, 2], "episode_trigger": lambda n: n == 1}
    if kind == "SubprocVecEnv":
        from stable_baselines3.common.vec_env import SubprocVecEnv

        env = SubprocVecEnv(makers(lengths), "fork")
        env = torchrl_video.VecVideoRecorder(env, run, 1, **options)
    else:
        env = vector(lengths, "same_step", is_async=kind == "AsyncVectorEnv")
        env = RecordVectorVideo(env, run, **options)
    env.reset()
    for _ in range(12):
        env.step(np.zeros(3, int))
    assert list(env.unwrapped.get_attr("renders")) == [0, 4, 3]
    env.close()
    assert episodes(run) == {(1, 1): expected(1, 1, 3), (2, 1): expected(2, 1, 2)}


def test_a_copy_catches_its_own_last_frames(run):
    env = RecordVectorVideo(vector([[3]], "same_step"), run, per_env=True, episode_trigger=1)
    env.reset(), env.step(np.zeros(1, int))
    run_vector(copy.deepcopy(env), 3)
    env.close()
    assert [read(c.read()) for c in list_clips(run) if c.complete] == [expected(0, 1, 3)[0]]


@needs("stable_baselines3")
def test_sb3s_trigger_has_each_envs_next_episode_filmed(run):
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = DummyVecEnv(makers([[3], [7]]))
    run_sb3(torchrl_video.VecVideoRecorder(env, run, lambda n: n in (0, 10), per_env=True), 25)
    lengths = {(0, 0): 3, (0, 4): 3, (1, 0): 7, (1, 2): 7}
    assert episodes(run) == {key: expected(*key, length) for key, length in lengths.items()}


@needs("stable_baselines3")
def test_returns_are_the_envs_own_around_vec_normalize(run):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv(makers([[3]])), norm_obs=False)
    run_sb3(torchrl_video.VecVideoRecorder(env, run, lambda n: n == 0, per_env=True), 4)
    assert episodes(run) == {(0, 0): expected(0, 0, 3)}


def test_a_list_render_mode_still_gives_the_user_every_frame(run):
    env = RecordVideo(gymnasium.wrappers.RenderCollection(Copying()), run, skip=3)
    env.reset(), env.step(0), env.step(0)
    assert len(env.render()) == 3
    env.close()
    assert steps(list_clips(run)[0].read()) == [0, 2]


def test_a_spec_and_a_copy_record_too(run):
    env = RecordVideo(gymnasium.make("CartPole-v1", render_mode="rgb_array"), run, resize=0.1)
    for twin in (gymnasium.make(env.spec), copy.deepcopy(env)):
        run_single(twin, 3)
    assert [clip.read().shape for clip in list_clips(run)] == [(4, 3, 40, 60)] * 2


def test_an_env_that_cannot_render_is_named(run):
    with pytest.raises(ValueError, match=r"render_mode=None.*rgb_array"):
        RecordVideo(Painted(render_mode=None), run)
    env = RecordVideo(Painted(), run)
    env.unwrapped.render = lambda: None
    with pytest.warns(UserWarning, match="render_mode='rgb_array'"):
        run_single(env, 3)
    run_single(RecordVideo(Painted([2], render_mode=None), run, in_keys=["observation"]), 2)
    assert read(list_clips(run)[0].read()) == expected(0, 0, 2)[0]
