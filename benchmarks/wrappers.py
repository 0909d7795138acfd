"""Our wrappers beside those of Gymnasium and Stable-Baselines3, on Atari."""

import contextlib
import io
import tempfile
import time
import warnings
from functools import partial
from statistics import median, quantiles

import gymnasium
import numpy as np
from stable_baselines3.common import vec_env

import torchrl_video
from benchmarks.measure import added_memory
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS

STEPS, ENVS = 1500, 4
OWN_TURNS = 3


def atari():
    return gymnasium.make(WORKLOADS["atari"].env_id, render_mode="rgb_array")


ONE_VIDEO = {"step_trigger": lambda step: step == 0, "video_length": 10**6}
KINDS = {
    "RecordVideo": (atari, gymnasium.wrappers.RecordVideo, ONE_VIDEO),
    "RecordVectorVideo": (
        partial(gymnasium.vector.SyncVectorEnv, [atari] * ENVS),
        gymnasium.wrappers.vector.RecordVideo,
        ONE_VIDEO,
    ),
    "VecVideoRecorder": (
        partial(vec_env.DummyVecEnv, [atari] * ENVS),
        vec_env.VecVideoRecorder,
        {"record_video_trigger": lambda step: step == 0, "video_length": 10**6},
    ),
}


def record(name, whose, steps, ready=lambda: None):
    """The seconds of the whole loop, and of the call that ends the video."""
    make, theirs, options = KINDS[name]
    env = make()
    count = getattr(env, "num_envs", None)
    actions = np.random.default_rng(0).integers(18, size=(steps, count) if count else steps)
    env.seed(0) if isinstance(env, vec_env.VecEnv) else env.reset(seed=0)
    quiet = contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), quiet[0], quiet[1]:
        warnings.simplefilter("ignore")
        if whose != "nobody":
            env = (getattr(torchrl_video, name) if whose == "ours" else theirs)(
                env, folder, **options
            )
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
    rows = []
    for name in KINDS:
        steps = STEPS if name == "RecordVideo" else STEPS // 2
        record(name, "ours", 50)
        added, stalls = {"ours": [], "theirs": []}, {"ours": [], "theirs": []}
        for whose in (["ours"] * OWN_TURNS + ["theirs"]) * repeats:
            bare, (total, stall) = record(name, "nobody", steps), record(name, whose, steps)
            added[whose].append(1000 * (total - bare[0]))
            stalls[whose].append(1000 * (stall - bare[1]))
        for whose in added:
            time_ratio = median(added[whose]) / median(added["theirs"])
            stall_ratio = median(stalls[whose]) / median(stalls["theirs"])
            low, _, high = quantiles(added[whose] * (2 if repeats == 1 else 1), method="inclusive")
            memory = [
                added_memory(_record_apart, name, whose, n, interval=0.1)[0]
                for n in (steps, 4 * steps)
            ]
            rows.append(
                (
                    f"{name}, {whose}",
                    f"{median(added[whose]):.0f} ms ({time_ratio:.3f})",
                    f"{low:.0f} to {high:.0f} ms",
                    f"{median(stalls[whose]):.0f} ms ({stall_ratio:.3f})",
                    *(f"{megabytes:.0f} MB" for megabytes in memory),
                )
            )
    print_table(
        ("Wrapper", "Added time", "Quartiles", "Stall", "Added memory", "4 times as long"), rows
    )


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
