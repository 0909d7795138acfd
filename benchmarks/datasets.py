"""Stored episodes: their size, the memory that storing takes, and how fast they are sampled."""

import gc
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from statistics import median

from torchrl.data import LazyMemmapStorage, ReplayBuffer, SliceSampler

from benchmarks.measure import added_memory, print_table
from benchmarks.workloads import WORKLOADS, ReplayEnv, loop, small_footage, start
from torchrl_video import EpisodeDataset, EpisodeRecorder

SLICES, SLICE_LENGTH = 8, 32


def store(workload, folder):
    gc.collect()
    env = workload.make().append_transform(EpisodeRecorder(folder))
    loop(env, start(env), workload.steps)
    env.close()
    return EpisodeDataset(folder)


def steps_per_second(storage, repeats):
    sampler = SliceSampler(slice_len=SLICE_LENGTH, traj_key="episode")
    buffer = ReplayBuffer(storage=storage, sampler=sampler, batch_size=SLICES * SLICE_LENGTH)
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        buffer.sample()
        seconds.append(time.perf_counter() - started)
    return SLICES * SLICE_LENGTH / median(seconds)


def compare(repeats):
    rows = []
    for title, steps in (("atari", 1500), ("cheetah", 300)):
        with tempfile.TemporaryDirectory() as folder:
            dataset = store(replace(WORKLOADS[title], steps=steps), folder)
            ours = sum(path.stat().st_size for path in Path(folder).rglob("*.mp4"))
            storage = dataset.storage()
            data = storage.get(slice(None))
            frames = data["pixels"].numpy()
            zipped = sum(len(zlib.compress(frame)) for frame in frames)
            memmap = LazyMemmapStorage(len(data), scratch_dir=Path(folder, "memmap"))
            ReplayBuffer(storage=memmap).extend(data)
            speeds = [f"{steps_per_second(s, 2 * repeats):,.0f}" for s in (storage, memmap)]
            ratios = (frames.nbytes / ours, frames.nbytes / zipped, zipped / ours)
            rows.append([f"{title}, {steps} steps", *(f"{ratio:.1f}" for ratio in ratios), *speeds])
    header = [
        "Footage",
        "Raw / ours",
        "Raw / zlib",
        "zlib / ours",
        "Steps/s, ours",
        "Steps/s, memmap",
    ]
    print_table(header, rows)


def store_one_episode(ready, frames, steps):
    with tempfile.TemporaryDirectory() as folder:
        env = ReplayEnv(64, frames)
        env.limit += steps
        env = env.append_transform(EpisodeRecorder(folder, env_indices=[0]))
        ready()
        loop(env, start(env), steps)
        env.close()
        return len(EpisodeDataset(folder))


def long_episode():
    frames, rows = small_footage(), []
    for steps in (2000, 20_000):
        peak, episodes = added_memory(store_one_episode, frames, steps)
        rows.append([steps, episodes, f"{peak:.0f} MB"])
    print_table(["Steps at 64x64", "Episodes", "Added memory"], rows)
