"""What `render_later` costs: in a MuJoCo loop beside rendering at once, and in a large batch."""

import multiprocessing
import os
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from statistics import median

import gymnasium
import numpy as np
import psutil

from benchmarks import workloads  # noqa: F401  It chooses OSMesa.
from benchmarks.tables import print_table, seconds
from torchrl_video import Best, Recorder, RecordVideo

EPISODES, LENGTH = 8, 100
ENVS, FLOATS, SHORTEST, LONGEST = 4096, 32, 500, 1000


def _cpu_seconds():
    """Of this process and of all its children, dead or alive."""
    process = psutil.Process()
    total = sum(process.cpu_times()[:4])
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def _cheetah(length=LENGTH, **size):
    return gymnasium.make(
        "HalfCheetah-v5", render_mode="rgb_array", max_episode_steps=length, **size
    )


def _play(env, episodes=EPISODES):
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, 6)).astype(np.float32)
    began = time.perf_counter()
    for seed in range(episodes):
        env.reset(seed=seed)
        for action in actions:
            if any(env.step(action)[2:4]):
                break
    return time.perf_counter() - began


WRAPPERS = {
    "No recorder": lambda env, run: env,
    "Gymnasium's RecordVideo": lambda env, run: gymnasium.wrappers.RecordVideo(
        env, run, lambda _: True
    ),
    "Best(1), rendering at once": lambda env, run: RecordVideo(env, run, keep=Best(1)),
    "Best(1), render_later": lambda env, run: RecordVideo(
        env, run, keep=Best(1), render_later=True
    ),
}


def whole_cost(repeats):
    """From the first reset until the video is there. Each turn is a new process and its helpers."""
    times = {name: [] for name in WRAPPERS}
    for name in [*times] * repeats:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            times[name].append(pool.submit(_whole_turn, name).result())
    rows = []
    for name, turns in times.items():
        totals, loops, cpus = zip(*turns, strict=True)
        rows.append((name, *seconds(totals), f"{median(loops):.2f} s", f"{median(cpus):.1f} s"))
    print_table(("HalfCheetah", "Whole time", "Range", "The loop alone", "CPU time"), rows)


def _whole_turn(name):
    with tempfile.TemporaryDirectory() as folder:
        env = WRAPPERS[name](_cheetah(), f"{folder}/run")
        cpu, began = _cpu_seconds(), time.perf_counter()
        loop = _play(env)
        env.close()
        return time.perf_counter() - began, loop, _cpu_seconds() - cpu


def loop_cost(repeats):
    """Episodes of the usual 1,000 steps, by turns. The picture's size matters only at the end."""
    with tempfile.TemporaryDirectory() as run:
        bare = _cheetah(1000)
        recorded = RecordVideo(
            _cheetah(1000, width=16, height=16), run, keep=Best(1), render_later=True
        )
        times = [(_play(bare, 2), _play(recorded, 2)) for _ in range(1 + 6 * repeats)][1:]
        recorded.close()
    ratio, step = median(ours / own for own, ours in times), median(own for own, _ in times) / 2000
    print_table(
        ("A bare step", "The loop, to the bare loop"), [(f"{1e6 * step:.0f} us", f"{ratio:.2f}")]
    )


def _draw(state):
    return np.zeros((16, 16, 3), np.uint8)


class _Floor:
    """As in `yardsticks.Floor`: one copy of each array, and one system call."""

    def __init__(self):
        self.memory, self.place = np.zeros(8 << 20, np.uint8), 0
        self.descriptor = os.open(os.devnull, os.O_WRONLY)

    def step(self, *arrays):
        for values in arrays:
            start = self.place if self.place + values.nbytes <= len(self.memory) else 0
            self.place = start + values.nbytes
            self.memory[start : self.place] = values.reshape(-1).view(np.uint8)
        os.write(self.descriptor, bytes(8))


def _batch(run):
    """A recorder, a function that gives the arguments of its next step, and the envs' ages."""
    rng = np.random.default_rng(0)
    states = rng.random((ENVS, FLOATS), np.float32)
    options = {"num_envs": ENVS, "autoreset": "same_step", "per_env": True, "keep": Best(2)}
    recorder = Recorder(run, "t", render_later=_draw, **options)
    recorder.reset(states)
    ages, limits = np.zeros(ENVS, int), rng.integers(1, LONGEST, ENVS)

    def advance():
        ages[:] += 1
        is_done = ages >= limits
        ages[is_done], limits[is_done] = 0, rng.integers(SHORTEST, LONGEST, is_done.sum())
        return states, rng.random(ENVS, np.float32), is_done, is_done & False

    return recorder, advance, ages


def large_batch(repeats):
    with tempfile.TemporaryDirectory() as run:
        (recorder, advance, _), floor, times = _batch(run), _Floor(), []
        for _ in range(2 * LONGEST + 200 * repeats):
            arguments, began = advance(), time.thread_time()
            floor.step(*arguments)
            middle = time.thread_time()
            recorder.step(*arguments)
            times.append((middle - began, time.thread_time() - middle))
        recorder.close()
        least, added = np.mean(times[2 * LONGEST :], 0)
        tracemalloc.start()
        recorder, advance, ages = _batch(run)
        needed = 0
        for _ in range(3 * LONGEST):
            recorder.step(*advance())
            needed = max(needed, (ages + 1).sum() * FLOATS * 4)
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        recorder.close()
    row = (
        f"{added / least:.1f}",
        f"{1e6 * added:.0f} us",
        f"{1e6 * least:.0f} us",
        f"{held / needed:.2f}",
    )
    print_table(("Times the floor", "Added", "The floor", "Memory, to the running states"), [row])
