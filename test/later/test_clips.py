"""A clip that is drawn later is the one that would have been filmed."""

import os
import random
import threading
import tracemalloc
from collections import namedtuple
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

from test.envs import PaintedEnv, read, steps
from test.helpers import TensorLogger, leftovers
from test.later.drawing import counting, draw, two_cameras
from test.loops.envs import Painted, run_single, run_vector, vector
from torchrl_video import (
    Best,
    FlightRecorder,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    VideoRecorder,
    Worst,
    list_clips,
    list_episodes,
)

LATER = {"render_later": draw, "in_keys": ["who"]}


def described(run):
    return [
        (replace(clip, id="", path=None), clip.path.name, clip.read().numpy().tobytes(), told(clip))
        for clip in sorted(list_clips(run), key=lambda c: (c.step, c.env_index, c.episode, c.tag))
    ]


def told(clip):
    curves = [clip.rewards(), *map(clip.curve, clip._curves)]
    return [None if curve is None else curve.numpy().tobytes() for curve in curves]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"skip": 3, "overlay": ["step", "return", "action"], "grid_padding": 2},
        {"dump_on_done": True, "skip": 2},
        {"per_env": True, "skip": 3, "overlay": True, "curves": ["action", "reward"]},
        {"per_env": True, "episode_trigger": 2, "max_frames": 3, "resize": 2},
        {"per_env": True, "step_trigger": 7, "video_length": 5},
        {"per_env": True, "keep": [Best(2), Worst(1, by="episode_length")]},
        {"per_env": True, "keep": lambda clip: clip.episode_length > 4, "env_indices": [2, 0]},
        {"per_env": True, "episodes": 4, "format": "gif"},
    ],
    ids=lambda options: "+".join(options),
)
def test_the_same_clips_as_when_rendering_now(tmp_path, options):
    env = PaintedEnv([[3, 9, 2], [70, 4], [6]], (3,))
    exact = {} if "format" in options else {"lossless": True}
    env = env.append_transform(VideoRecorder(tmp_path / "now", "t", **options, **exact))
    env.append_transform(VideoRecorder(tmp_path / "later", "t", **LATER, **options, **exact))
    for step, length in ((10, 75), (20, 8)):
        env.rollout(length, break_when_any_done=False)
        now, later = (recorder.dump(step=step) for recorder in env.transform)
        assert len(now) == len(later)
    env.close()
    now, later = (described(tmp_path / name) for name in ("now", "later"))
    assert [own[:1] + own[2:] for own in later] == [own[:1] + own[2:] for own in now] != []
    assert not leftovers(tmp_path / "later")
    kept = {path.stem for path in (tmp_path / "later/states").iterdir()}
    assert kept == {clip.id for clip in list_clips(tmp_path / "later")}


@pytest.mark.parametrize("seed", range(6))
def test_the_winners_of_many_envs_are_those_of_the_ledger(run, seed):
    rng, count = np.random.default_rng(seed), 300
    keep = random.Random(seed).choice([[Best(2)], [Best(1), Worst(2)], [Worst(1, by="gap")]])
    options = {"num_envs": count, "autoreset": "same_step", "per_env": True, "info_keys": ["gap"]}
    recorder = Recorder(run, "t", render_later=draw, keep=keep, **options)
    who = np.zeros((count, 3), int)
    who[:, 0] = np.arange(count) % 256
    recorder.reset(who)
    for _ in range(40):
        who[:, 2] += 1
        last, is_done = who.copy(), rng.random(count) < 0.05
        who[is_done, 1:] = who[is_done, 1:] * [1, 0] + [1, 0]
        info = {"gap": rng.random(count)}
        recorder.step(who, rng.normal(size=count), is_done, info=info, final_frames=last)
    clips = recorder.dump(step=1)
    counted, expected = [e for e in list_episodes(run) if e.counted], []
    for ranking in keep:
        ranked = sorted(counted, key=lambda e: e.info.get(ranking.by, e.episode_return))
        expected += (ranked[::-1] if isinstance(ranking, Best) else ranked)[: ranking.k]
    assert [clip.id for clip in clips] == [episode.id for episode in expected]
    for clip in clips:
        frames = [(clip.env_index % 256, clip.episode, n) for n in range(clip.episode_length + 1)]
        assert read(clip.read()) == frames


def test_only_kept_frames_are_drawn_in_another_process_of_low_priority(run, tmp_path):
    later = partial(counting, tmp_path / "calls")
    recorder = VideoRecorder(run, "t", ["who"], 2, keep=Best(1), render_later=later)
    env = PaintedEnv([5, 7, 3], pixels=False).append_transform(recorder)
    env.rollout(15, break_when_any_done=False)
    (clip,) = recorder.dump()
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) == clip.num_frames == recorder.stats.frames
    assert {call.split()[1] for call in calls} == {str(max(10, os.nice(0)))}


def test_memory_follows_the_running_episodes():
    count, floats, rng = 1024, 32, np.random.default_rng(0)
    states, ages = np.zeros((count, floats), np.float32), rng.integers(200, size=count)
    options = {"num_envs": count, "autoreset": "same_step", "per_env": True, "keep": Best(1)}
    recorder = Recorder(None, "t", render_later=lambda state: draw([0, 0, 0]), **options)
    tracemalloc.start()
    recorder.reset(states)
    for step in range(700):
        recorder.step(states, 0 * ages, (ages + step) % 200 == 0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    recorder.close()
    assert held < 1.5 * 100 * states.nbytes


@pytest.mark.parametrize("mosaic", [False, True])
def test_cameras(run, mosaic):
    recorder = VideoRecorder(run, "t", ["who"], 1, mosaic=mosaic, render_later=two_cameras)
    PaintedEnv([3]).append_transform(recorder).rollout(3)
    clips = recorder.dump("x", step=5)
    assert [clip.tag for clip in clips] == (["t_x"] if mosaic else ["t_x/front", "t_x/back"])
    assert len({clip.id for clip in clips}) == len(clips)
    assert mosaic or steps(clips[0].read()) == steps(clips[1].read().flip(-2)) == [0, 1, 2, 3]


def test_loggers_get_the_step_of_the_next_dump(run):
    loggers = [TensorLogger(), TensorLogger()]
    recorders = [
        VideoRecorder(where, "t", per_env=True, skip=1, caption=lambda c: f"at {c.step}", **LATER)
        for where in (loggers[0], [run, loggers[1]])
    ]
    env = PaintedEnv([2]).append_transform(recorders[0]).append_transform(recorders[1])
    env.rollout(4, break_when_any_done=False)
    env.transform.dump(step=7)
    for logger in loggers:
        assert [
            (call.step, steps(video))
            for call, video in zip(logger.calls, logger.videos, strict=True)
        ] == [(7, [0, 1, 2])] * 2
    assert [(clip.step, clip.caption) for clip in list_clips(run)] == [(7, "at 7")] * 2


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_a_state_that_is_a_dict(run, kind):
    def from_dict(state):
        assert type(state["time"]["step"]) in (np.float64, np.float32)
        return draw([*state["who"], state["time"]["step"]])

    with Recorder(run, "t", render_later=from_dict) as recorder:
        recorder.reset({"who": kind([4, 2]), "time": {"step": kind(0)}})
        for step in (1.0, 2.0):
            recorder.step({"who": kind([4, 2]), "time": {"step": kind(step)}})
    assert read(list_clips(run)[0].read()) == [(4, 2, 0), (4, 2, 1), (4, 2, 2)]


class Who(Painted):
    def __init__(self, *arguments):
        super().__init__(*arguments, render_mode=None)
        self.observation_space = gymnasium.spaces.Box(0, 255, (3,), int)

    def picture(self):
        return np.array([self.index, self.episode, self.t])


def test_the_wrappers_draw_observations(run):
    run_single(RecordVideo(Who([3]), run / "one", episode_trigger=2, render_later=draw), 9)
    assert [(clip.path.name, steps(clip.read())) for clip in list_clips(run / "one")] == [
        (f"rl-video-episode-{number}.mp4", [0, 1, 2, 3]) for number in (0, 2)
    ]
    envs = vector([[3], [4]], "same_step", Who)
    run_vector(RecordVectorVideo(envs, run, per_env=True, episodes=2, render_later=draw), 4)
    assert [read(clip.read()) for clip in list_clips(run)] == [
        [(env, 0, step) for step in range(4 + env)] for env in (0, 1)
    ]


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # With --device-path, the host has tensors.
def test_a_flight_recorder_films_the_steps_before_a_fault(run):
    recorder = FlightRecorder(
        run, last=4, when=lambda td: td["next", "who"][2] == 6, render_later=draw
    )
    env = PaintedEnv(pixels=False).append_transform(recorder)
    with pytest.warns(RuntimeWarning, match="when"):
        env.rollout(8)
    assert [file.suffix for file in recorder.save()] == [".pt"]
    assert [(clip.step, steps(clip.read())) for clip in list_clips(run)] == [
        (5, [3, 4, 5, 6]),
        (7, [5, 6, 7, 8]),
    ]


def test_wrong_arguments(run):
    with pytest.raises(TypeError, match="must be a function"):
        VideoRecorder(run, "t", render_later="mujoco")
    with pytest.raises(TypeError, match="cannot be pickled"):
        VideoRecorder(run, "t", render_later=partial(print, threading.Lock()))
    with pytest.raises(ValueError, match="leave out in_keys"):
        VideoRecorder(run, "t", ["who"], render_later=True)
    with pytest.raises(KeyError, match=r"no observation 'observation'.*'who'"):
        PaintedEnv().append_transform(VideoRecorder(run, "t", render_later=draw)).reset()
    with pytest.raises(ValueError, match="render_later"):
        RecordVideo(Painted(), run, render_later=True).reset()
    recorder = Recorder(None, "t", render_later=draw)
    recorder.reset([0, 0, 0])
    with pytest.raises(ValueError, match="must keep its shape"):
        recorder.step([0, 0, 0, 0])


def test_a_last_state_of_zeros_is_a_true_one(run):
    env = PaintedEnv([3], pixels=False).append_transform(lambda td: td.set("who", 0 * td["who"]))
    env.append_transform(VideoRecorder(run, "t", per_env=True, skip=1, **LATER)).rollout(3)
    assert [clip.num_frames for clip in (*env.transform[-1].dump(), *list_clips(run))] == [4]


def test_a_masked_reset_with_ints_leaves_the_other_envs_states(run):
    with Recorder(run, "t", num_envs=2, per_env=True, skip=5, render_later=draw) as recorder:
        recorder.reset(ints := np.zeros((2, 3), int))
        recorder.step(ints + 1.5)
        recorder.reset(ints, [True, False])
    (clip,) = (clip for clip in list_clips(run) if clip.env_index == 1)
    assert np.load(run / "states" / f"{clip.id}.npz")["state_0"][-1, 0].tolist() == [1.5] * 3


def test_no_step_saves_all_of_many_open_clips(run):
    states, drafts = np.zeros((300, 3)), []
    recorder = Recorder(run, "t", num_envs=300, per_env=True, render_later=draw)
    recorder.reset(states)
    for _ in range(70):
        recorder.step(states)
        drafts.append(len(list(run.glob(".partial-*"))))
    recorder._core.discard()
    assert 0 < np.diff(drafts).max() <= 4


def test_an_episode_that_a_pause_has_broken_pushes_no_whole_one_out(run):
    options = {"num_envs": 2, "per_env": True, "keep": Best(1), "render_later": draw}
    with Recorder(run, "t", **options) as recorder:
        recorder.reset([[0, 0, 0], [1, 0, 0]])
        with recorder.paused():
            recorder.step([[0, 0, 1], [1, 0, 1]], [0, 0])
        recorder.reset([[0, 0, 1], [1, 1, 0]], mask=[False, True])
        recorder.step([[0, 0, 2], [1, 1, 1]], [9, 1], [True, True])
    assert [(clip.env_index, clip.complete) for clip in list_clips(run)] == [(1, True)]


def test_a_state_with_fields_must_be_a_dict(run):
    state = namedtuple("State", "place time")(np.zeros(8), np.zeros(8))
    with pytest.raises(TypeError, match="a dict of them, and not a State"):
        Recorder(run, "t", num_envs=8, render_later=draw).reset(state)
