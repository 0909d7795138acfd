"""Our wrappers beside those of Gymnasium and Stable-Baselines3."""

import contextlib
import io
import tempfile
import time
import warnings
from functools import partial
from statistics import median

import gymnasium
import numpy as np
from stable_baselines3.common import vec_env

import torchrl_video
from benchmarks.measure import added_memory
from benchmarks.tables import print_table, seconds
from benchmarks.workloads import WORKLOADS

STEPS, ENVS = 1500, 4


def make(workload="atari"):
    return gymnasium.make(WORKLOADS[workload].env_id, render_mode="rgb_array")


ONE_VIDEO = {"step_trigger": lambda step: step == 0, "video_length": 10**6}
# For each job: its env, our wrapper, the library's, and their arguments.
JOBS = {
    "Atari": (make, torchrl_video.RecordVideo, gymnasium.wrappers.RecordVideo, ONE_VIDEO),
    "CartPole": (
        partial(make, "cartpole"),
        torchrl_video.RecordVideo,
        gymnasium.wrappers.RecordVideo,
        ONE_VIDEO,
    ),
    "Atari, SyncVectorEnv": (
        partial(gymnasium.vector.SyncVectorEnv, [make] * ENVS),
        torchrl_video.RecordVectorVideo,
        gymnasium.wrappers.vector.RecordVideo,
        ONE_VIDEO,
    ),
    "Atari, DummyVecEnv": (
        partial(vec_env.DummyVecEnv, [make] * ENVS),
        torchrl_video.VecVideoRecorder,
        vec_env.VecVideoRecorder,
        {"record_video_trigger": lambda step: step == 0, "video_length": 10**6},
    ),
}


def record(name, whose, steps, ready=lambda: None):
    """The seconds of the whole loop, and of the call that ends the video."""
    make_env, ours, theirs, options = JOBS[name]
    env = make_env()
    count = getattr(env, "num_envs", None)
    choices = getattr(env, "single_action_space", env.action_space).n
    shape = (steps // 2, count) if count else steps
    actions = np.random.default_rng(0).integers(choices, size=shape)
    env.seed(0) if isinstance(env, vec_env.VecEnv) else env.reset(seed=0)
    quiet = contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), quiet[0], quiet[1]:
        warnings.simplefilter("ignore")
        if whose != "none":
            env = (ours if whose == "ours" else theirs)(env, folder, **options)
        env.reset()
        ready()
        began = time.perf_counter()
        for action in actions:
            result = env.step(action)
            if count is None and any(result[2:4]):
                env.reset()
        closing = time.perf_counter()
        env.close()
        return time.perf_counter() - began, time.perf_counter() - closing


def _record_apart(ready, *arguments):
    return record(*arguments, ready)


def compare(repeats):
    """From the first step until the video is there. The loop without a wrapper renders nothing."""
    rows = []
    for name in JOBS:
        record(name, "ours", 50)
        times = {"none": [], "ours": [], "theirs": []}
        for whose in [*times] * repeats:
            times[whose].append(record(name, whose, STEPS))
        for whose, turns in times.items():
            totals, stalls = zip(*turns, strict=True)
            megabytes, _ = added_memory(_record_apart, name, whose, STEPS, interval=0.1)
            costs = (*seconds(totals), f"{1e3 * median(stalls):.0f} ms", f"{megabytes:.0f} MB")
            rows.append((name, whose, *costs))
    print_table(("Env", "Wrapper", "Whole time", "Range", "Wait at the end", "Added memory"), rows)


class Still(gymnasium.Env):
    """Costs nothing, so that only a wrapper is timed."""

    render_mode = "rgb_array"
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def idle(repeats, steps=20_000):
    with tempfile.TemporaryDirectory() as folder:
        never = {"episode_trigger": lambda episode: False}
        envs = {
            "a wrapper that does nothing": gymnasium.Wrapper(Still()),
            "Gymnasium's RecordVideo": gymnasium.wrappers.RecordVideo(
                Still(), f"{folder}/a", **never
            ),
            "ours": torchrl_video.RecordVideo(Still(), folder, **never),
            "ours, per_env": torchrl_video.RecordVideo(Still(), folder, per_env=True, **never),
        }
        times = {name: [] for name in envs}
        for name, env in [*envs.items()] * 2 * repeats:
            env.reset()
            began = time.perf_counter()
            for _ in range(steps):
                env.step(0)
            times[name].append(1e6 * (time.perf_counter() - began) / steps)
        for env in envs.values():
            env.close()
    print_table(
        ("While nothing is filmed", "Step"), [(n, f"{median(t):.1f} us") for n, t in times.items()]
    )
