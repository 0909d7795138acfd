"""Programs that run with the wrappers of Gymnasium and Stable-Baselines3 run with ours."""

import copy
import math
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import torchrl_video
from test.envs import read, read_tiles, steps
from test.helpers import TensorLogger, needs
from test.loops.envs import (
    Copying,
    Painted,
    TensorBatch,
    episodes,
    expected,
    makers,
    run_sb3,
    run_single,
    run_vector,
    vector,
)
from torchrl_video import (
    Best,
    EpisodeDataset,
    RecordEpisodes,
    RecordVectorVideo,
    RecordVideo,
    list_clips,
    list_episodes,
    read_video,
    summarize,
)


def rewarding(reward, lengths=(3,)):
    return gymnasium.wrappers.TransformReward(Painted(lengths), reward)


def filmed(run):
    return {clip.path.stem: steps(clip.read()) for clip in list_clips(run)}


@pytest.mark.parametrize("reward", [np.ones(2), [1.0, 2.0], {"a": 1.0}, None, "much"], ids=str)
def test_a_reward_that_cannot_be_counted_leaves_the_return_unknown(run, reward):
    run_single(RecordVideo(rewarding(lambda _: reward), run, lambda n: n == 0), 6)
    assert episodes(run) == {(0, 0): (expected(0, 0, 3)[0], 3, None)}
    assert list_clips(run)[0].rewards() is None
    for count in (2, 1):  # With its ledger, and from the clip alone.
        found = [(e.episode_return, e.episode_length, e.counted) for e in list_episodes(run)]
        assert found == [(None, 3, True)] * count
        rows = summarize(run)
        assert {(r["return_mean"], r["return_std"], r["length_mean"]) for r in rows} == {
            (None, None, 3)
        }
        shutil.rmtree(run / "ledgers", ignore_errors=True)


def test_means_leave_out_unknown_returns_and_keep_a_nan(run, cli):
    for seed, rewards in enumerate([[1.0, [1, 2], 3.0], [[1, 2]]]):
        given = iter(rewards)
        env = rewarding(lambda _, given=given: next(given), [1])
        env = RecordVideo(env, run / f"seed{seed}", lambda n: False, step_fn=lambda: 5)
        run_single(env, len(rewards))
    (row,) = summarize(run / "seed0")
    assert (row["episodes"], row["return_mean"], row["return_std"]) == (3, 2, 1)
    assert "nan" not in cli("summary", run).out
    run_single(RecordVideo(rewarding(lambda _: math.nan), run / "nan"), 3)
    assert math.isnan(list_episodes(run / "nan")[0].episode_return)


def test_what_needs_a_return_names_reward_key(run):
    env = RecordVideo(rewarding(lambda _: np.ones(2)), run / "refused", keep=Best(1))
    with pytest.raises(ValueError, match="reward_key='reward'"):
        run_single(env, 1)
    env.close()
    run_single(RecordVideo(rewarding(lambda _: np.ones(2)), run / "sum", reward_key="reward"), 3)
    assert list_clips(run / "sum")[0].episode_return == 6


@pytest.mark.parametrize("pack", [tuple, lambda flags: dict(enumerate(flags))])
def test_an_episode_of_several_agents_ends_with_the_last(run, pack):
    class Agents(Painted):
        def step(self, action):
            picture, *_, info = super().step(action)
            return picture, pack([1, 2]), pack([True, self.t == 3]), pack([False, False]), info

    env = RecordVideo(Agents(), run)
    env.reset(), env.step(0), env.step(0), env.step(0), env.close()
    assert episodes(run) == {(0, 0): (expected(0, 0, 3)[0], 3, None)}
    assert list_clips(run)[0].terminated


def test_a_batch_with_one_picture_is_filmed_and_has_no_episodes(run):
    class Viewed(TensorBatch):
        render_mode = "rgb_array"

        def render(self):
            return self.envs[1].render()

    for name, schedule in {"all": {}, "window": {"step_trigger": 9, "video_length": 3}}.items():
        env = RecordVideo(Viewed([[2], [9]]), run / name, **schedule)
        env.reset()
        for _ in range(5):
            env.step(None)
        env.close()
        assert list_episodes(run / name) == []
    assert filmed(run / "all") == {"rl-video-episode-0": [0, 1, 2, 3, 4, 5]}
    assert filmed(run / "window") == {"rl-video-step-0": [1, 2, 3, 4]}


@pytest.mark.parametrize("options", [{}, {"keep": Best(1)}])
def test_an_env_may_add_frames_between_actions_and_set_the_rate(run, options):
    class Fine(Painted):
        def step(self, action):
            self.t += 1
            env._capture_frame()
            return super().step(action)

    env = RecordVideo(Fine([6]), run, lambda n: n == 0, **options)
    env.frames_per_sec = 40
    run_single(env, 5)
    (clip,) = list_clips(run)
    assert (steps(clip.read()), clip.fps, clip.episode_length) == ([0, 1, 2, 3, 4, 5, 6], 40, 3)


def uploading(base, calls):
    class Uploading(base):
        def start_recording(self, video_name):
            super().start_recording(f"my-{video_name}")
            calls.append(("start", video_name))

        def stop_recording(self):
            name, count = self._video_name, len(self.recorded_frames)
            assert self.recording
            super().stop_recording()
            assert not self.recording
            frames = read_video(Path(self.video_folder, f"{name}.mp4"))
            calls.append(("stop", name, count, read_tiles(frames)))

    return Uploading


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", [None, "same_step"])
@pytest.mark.parametrize(
    "schedule",
    [{"episode_trigger": bool}, {"step_trigger": lambda n: n in (1, 3), "video_length": 3}],
)
def test_a_subclass_is_called_as_gymnasium_calls_it(tmp_path, moviepy, mode, schedule):
    theirs, ours = [], []
    for calls, single, batched in (
        (theirs, gymnasium.wrappers.RecordVideo, gymnasium.wrappers.vector.RecordVideo),
        (ours, RecordVideo, RecordVectorVideo),
    ):
        folder = str(tmp_path / single.__module__)
        if mode is None:
            run_single(uploading(single, calls)(Copying([3]), folder, **schedule), 8)
        else:
            env = vector([[3], [2]], mode, Copying)
            run_vector(uploading(batched, calls)(env, folder, **schedule), 8)
    assert len(ours) == 4
    assert ours == theirs


@pytest.mark.parametrize("mode", [None, "next_step", "same_step", "disabled"])
def test_hooks_change_no_clip(run, mode):
    found, base = [], RecordVideo if mode is None else RecordVectorVideo
    for kind in (base, type("Hooked", (base,), {"stop_recording": lambda env: None})):
        env = Painted([3, 4]) if mode is None else vector([[3, 4]], mode)
        options = {"episode_trigger": 1, "step_trigger": lambda n: n == 5, "curves": ["reward"]}
        env = kind(env, run / kind.__name__, skip=2, **options)
        (run_single if mode is None else run_vector)(env, 9)
        found.append(
            [
                (c.path.name, read(c.read()), c.complete, c.episode_return, str(c.curve("reward")))
                for c in list_clips(run / kind.__name__)
            ]
        )
    assert found[0] == found[1]


def test_a_subclass_gets_the_file_that_was_written_with_its_totals(run):
    calls = []
    for length in (2, 3):  # The second finds its name taken. The loop ends each episode.
        env = uploading(RecordVideo, calls)(Painted(), run)
        env.reset(), [env.step(0) for _ in range(length)], env.reset(), env.close()
    assert [call[2] for call in calls if call[0] == "stop"] == [3, 4]
    assert [(c.complete, c.episode_length) for c in list_clips(run)] == [(True, 2), (True, 3)]


@needs("stable_baselines3")
def test_a_subclass_of_sb3s_finds_each_file(run):
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Uploading(torchrl_video.VecVideoRecorder):
        def _stop_recording(self):
            super()._stop_recording()
            found[self.video_name] = steps(read_video(self.video_path))

    found = {}
    run_sb3(Uploading(DummyVecEnv(makers([[9]])), run, 4, 2), 5)
    assert found == {
        "rl-video-step-0-to-step-2.mp4": [0, 1, 2],
        "rl-video-step-4-to-step-6.mp4": [4, 5],
    }


@needs("stable_baselines3")
def test_a_vec_env_with_a_render_of_its_own_is_filmed_by_it(run):
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Viewed(DummyVecEnv):
        def render(self, mode=None):
            return self.envs[1].render()

    run_sb3(torchrl_video.VecVideoRecorder(Viewed(makers([[9], [9]])), run, 9, 2), 3)
    assert read(list_clips(run)[0].read()) == expected(1, 0, 2)[0]


def test_attributes_may_be_set_between_videos(run):
    env = RecordVideo[object, int](Painted(), run / "a", lambda n: True, video_length=math.inf)
    env.reset(), env.step(0)
    assert [frame.shape for frame in env.recorded_frames] == [env.observation_space.shape] * 2
    env.frames_per_sec, env.name_prefix, env.video_length = 5, "x", 1
    env.reset(), env.step(0), env.step(0)
    env.video_folder = run / "b"
    run_single(env, 2)
    assert [(c.path.stem, c.fps, c.num_frames) for c in list_clips(run / "a")] == [
        ("rl-video-episode-0", 16, 2),
        ("x-episode-1", 5, 2),
    ]
    assert [(c.path.stem, c.fps) for c in list_clips(run / "b")] == [("x-episode-2", 5)]


def test_a_tracker_stays_with_a_copy_and_with_another_folder(run):
    logger = TensorLogger()
    logger.lock = threading.Lock()  # No tracker can be copied.
    env = copy.deepcopy(RecordVideo(Painted([2]), run / "a", logger=logger))
    env.video_folder = run / "b"
    run_single(env, 2)
    assert (len(logger.calls), filmed(run / "b")) == (1, {"rl-video-episode-0": [0, 1, 2]})


def test_a_worker_needs_no_torch_to_render():
    script = "import sys, torchrl_video.adapters.wrappers.subenvs; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_wrapping_after_a_reset(run):
    inner = Painted([3])
    inner.reset(), inner.step(0)
    env = RecordVideo(inner, run)
    env.start_recording("rest")
    env.step(0), env.step(0)
    run_single(env, 3)
    assert filmed(run) == {"rest": [2, 3], "rl-video-episode-0": [0, 1, 2, 3]}
    assert [episode.episode_length for episode in list_episodes(run)] == [None, 3]


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_wrapping_a_batch_after_a_reset(run, mode):
    inner = vector([[2], [3]], mode)
    inner.reset()
    env = RecordVectorVideo(inner, run, per_env=True, episode_trigger=1)
    for _ in range(7):
        done = np.logical_or(*env.step(np.zeros(2, int))[2:4])
        if mode == "disabled" and done.any():
            env.reset(options={"reset_mask": done})
    env.close()
    assert episodes(run, 2) == {(0, 1): expected(0, 1, 2), (1, 1): expected(1, 1, 3)}


@pytest.mark.parametrize("lost", [0, 4])
def test_a_render_that_gives_none_costs_one_frame(run, lost):
    class Flaky(Painted):
        def render(self):
            return None if self.t == lost else super().render()

    with pytest.warns(UserWarning, match="gave None"):
        run_single(RecordVideo(Flaky([6]), run, lambda n: n == 0), 6)
    (clip,) = list_clips(run)
    assert (steps(clip.read()), clip.complete) == ([t for t in range(7) if t != lost], False)


def test_of_colour_and_depth_the_colour_is_filmed(run):
    class WithDepth(Painted):
        def render(self):
            return super().render(), np.ones(self.buffer.shape[:2], np.float32)

    run_single(RecordVideo(WithDepth([3], render_mode="rgbd_tuple"), run / "one"), 3)
    run_vector(
        RecordVectorVideo(vector([[3]], "same_step", WithDepth), run / "all", per_env=True), 3
    )
    assert episodes(run / "one") == episodes(run / "all") == {(0, 0): expected(0, 0, 3)}


def test_an_env_that_does_not_reset_itself_is_believed_before_its_metadata(run):
    class LikeManiSkill(gymnasium.vector.VectorEnv):
        auto_reset, num_envs, render_mode = False, 2, "rgb_array"

        def __init__(self):
            self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
            self.envs = [make() for make in makers([[2], [5]])]
            self.single_action_space = self.envs[0].action_space
            self.single_observation_space = self.envs[0].observation_space

        def reset(self, **options):
            return np.stack([env.reset()[0] for env in self.envs]), {}

        def step(self, actions):
            return *map(np.stack, zip(*(env.step(0)[:4] for env in self.envs), strict=True)), {}

        def render(self):
            return np.stack([env.render() for env in self.envs])

    env = RecordEpisodes(LikeManiSkill(), run / "data")
    env = RecordVectorVideo(env, run / "video", per_env=True, episode_trigger=1)
    env.reset(), [env.step(np.zeros(2, int)) for _ in range(5)], env.close()
    assert len(list_clips(run / "video")) == 2
    assert episodes(run / "video") == {(0, 0): expected(0, 0, 2), (1, 0): expected(1, 0, 5)}
    assert [len(episode) for episode in EpisodeDataset(run / "data")] == [2, 5]


def test_an_option_called_env_idx_is_no_mask_to_gymnasiums_batches(run):
    env = RecordVectorVideo(
        gymnasium.vector.SyncVectorEnv([Painted] * 2), run, episode_trigger=bool
    )
    for options in (None, {"env_idx": [1]}):
        env.reset(options=options)
        env.step(env.action_space.sample())
    env.close()
    assert len(list_clips(run)) == 1


def test_a_close_leaves_the_single_envs_as_they_were(run):
    batch = gymnasium.vector.SyncVectorEnv([Painted] * 2, autoreset_mode="SameStep")
    names = set(vars(batch.envs[0]))
    run_vector(RecordVectorVideo(batch, run, per_env=True), 5)
    assert not {"step", "reset"} & (set(vars(batch.envs[0])) - names)


def test_each_vector_env_has_its_own_mode(run):
    inner = vector([[4, 3]], "same_step")
    inner.metadata = vector([[1]], "next_step").metadata  # Up to Gymnasium 1.3 they share it.
    run_vector(RecordEpisodes(gymnasium.vector.VectorWrapper(inner), run), 11)
    assert [len(episode) for episode in EpisodeDataset(run)] == [4, 3, 4]


@needs("stable_baselines3")
def test_a_vec_envs_episodes_are_stored(run):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

    env = RecordEpisodes(DummyVecEnv(makers([[2], [5]])), run, in_keys=[("info", "t")])
    assert isinstance(env, VecEnv)
    run_sb3(env, 5)
    found = EpisodeDataset(run).filter(lambda episode: episode.complete)
    for episode, key, is_cut in zip(
        found, [(0, 0, 2), (0, 1, 2), (1, 0, 5)], [False, True, False], strict=True
    ):
        frames, length, earned = expected(*key)
        assert read(episode["observation"].movedim(-1, 1)) == frames[:-1]
        assert read(episode["next", "observation"].movedim(-1, 1)) == frames[1:]
        assert episode["next", "reward"].sum() == earned
        assert episode["next", "info", "t"].flatten().tolist() == list(range(1, length + 1))
        assert episode["next", "truncated"][-1] == is_cut


@pytest.mark.parametrize(
    "mistake",
    [
        lambda run: RecordVideo(Painted(), run, tag="a"),
        lambda run: RecordVideo(Painted(), run, num_envs=2),
        lambda run: RecordVideo(Painted(), run).start_recording(),
        lambda run: RecordVideo(Painted(), run).dump(steps=1),
        lambda run: RecordVectorVideo(vector([[1]], "next_step"), run, num_envs=2),
        lambda run: RecordEpisodes(vector([[1]], "next_step"), run).step(),
        lambda run: RecordEpisodes(Painted(), run).dump(steps=1),
        lambda run: RecordEpisodes(object(), run),
    ],
)
def test_an_error_names_no_private_class(run, mistake):
    with pytest.raises(TypeError) as caught:
        mistake(run)
    assert not re.search(r"\b_[A-Z]|EnvRecorder|Filming|Storing", str(caught.value))


@pytest.mark.long
def test_highway_envs_recipe(tmp_path, moviepy):
    pytest.importorskip("highway_env")
    shapes = []
    for wrapper in (gymnasium.wrappers.RecordVideo, RecordVideo):
        folder = tmp_path / wrapper.__module__
        env = wrapper(gymnasium.make("highway-fast-v0", render_mode="rgb_array"), str(folder))
        env.unwrapped.set_record_video_wrapper(env)
        env.reset(seed=0)
        for _ in range(3):
            env.step(1), env.render()
        count = len(env.recorded_frames)
        env.close()
        shapes.append((count, env.frames_per_sec))
    (clip,) = list_clips(folder)
    assert shapes == [(clip.num_frames, clip.fps)] * 2 == [(16, 10)] * 2


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_mo_gymnasium(run):
    mo = pytest.importorskip("mo_gymnasium")

    def make():
        return mo.make("deep-sea-treasure-v0", render_mode="rgb_array")

    env = RecordVideo(mo.wrappers.MORecordEpisodeStatistics(make()), run / "one", overlay=True)
    env.reset(), env.step(1), env.close()  # The first treasure lies just below.
    env = mo.wrappers.vector.MOSyncVectorEnv([make] * 2)
    env = RecordVectorVideo(env, run / "all", per_env=True)
    env.reset(), env.step(np.ones(2, int)), env.close()
    clips = [*list_clips(run / "one"), *list_clips(run / "all")]
    assert [(c.num_frames, c.episode_length, c.episode_return) for c in clips] == [(2, 1, None)] * 3
