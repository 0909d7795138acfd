"""Stored episodes: their size, the memory that storing takes, and how fast they are sampled."""

import tempfile
import time
import zlib
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
import psutil
import torch
from torchrl.data import LazyMemmapStorage, RandomSampler, ReplayBuffer, SliceSampler

from benchmarks.measure import added_memory
from benchmarks.tables import print_table
from benchmarks.workloads import ReplayEnv, loop, small_footage, start
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter, TensorDictRecorder

BATCH, SLICE_LENGTH, EPISODES = 256, 32, 8

_open_envs = []


def footage(env_id, steps, **options):
    env = gymnasium.make(env_id, render_mode="rgb_array", **options)
    env.reset(seed=0)
    env.action_space.seed(0)
    frames = []
    for _ in range(steps):
        frames.append(env.render().copy())
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    env.close()
    return np.stack(frames)


def store(frames, folder, episodes):
    with EpisodeWriter(folder) as writer:
        for _ in range(episodes):
            writer.reset({"pixels": frames[0], "state": np.zeros(16, np.float32)})
            for step, frame in enumerate(frames[1:], start=2):
                observation = {"pixels": frame, "state": np.zeros(16, np.float32)}
                writer.step(np.zeros(6, np.float32), observation, 1.0, step == len(frames))
    return EpisodeDataset(folder)


def batch_times(storages, make_sampler, repeats, clock=time.perf_counter):
    """The median for each storage. They take turns, after some batches to warm up."""
    buffers = [ReplayBuffer(storage=s, sampler=make_sampler(), batch_size=BATCH) for s in storages]
    seconds = [[] for _ in buffers]
    for _ in range(3 + 4 * repeats):
        for buffer, own in zip(buffers, seconds, strict=True):
            started = clock()
            buffer.sample()
            own.append(clock() - started)
    return [median(own[3:]) for own in seconds]


def as_memmap(storage, folder, leave_out=()):
    memmap = LazyMemmapStorage(len(storage), scratch_dir=Path(folder, "memmap"))
    filler = ReplayBuffer(storage=memmap)
    for first in range(0, len(storage), BATCH):
        filler.extend(storage[first : first + BATCH].exclude(*leave_out))
    return memmap


def measure(frames, repeats):
    with tempfile.TemporaryDirectory() as folder:
        dataset = store(frames, folder, EPISODES)
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*.mp4")) / EPISODES
        zipped = sum(len(zlib.compress(frame)) for frame in frames)
        cached = dataset.storage(cache=Path(folder, "cache"))
        memmap = as_memmap(cached, folder)
        cells = [f"{frames.nbytes / stored:.1f}", f"{zipped / stored:.1f}"]
        for sampler in (
            lambda: SliceSampler(slice_len=SLICE_LENGTH, traj_key="episode"),
            RandomSampler,
        ):
            peer, *ours = batch_times((memmap, dataset.storage(), cached), sampler, repeats)
            cells += [f"{1000 * peer:.1f} ms", *(f"{own / peer:.2f}" for own in ours)]
        return cells


def compare(repeats):
    rows = [["Seaquest, 210x160", *measure(footage("ALE/Seaquest-v5", 600), repeats)]]
    for name in ("Pusher", "HalfCheetah"):
        for side in (96, 224):
            frames = footage(f"{name}-v5", 200, width=side, height=side)
            rows.append([f"{name}, {side}x{side}", *measure(frames, repeats)])
    kinds = ("Slices", "Scattered")
    times = [f"{kind}: {who}" for kind in kinds for who in ("memmap", "ours", "cached")]
    print_table(["Footage", "Raw / ours", "zlib / ours", *times], rows)


def store_states(folder, size, episodes, length):
    rng = np.random.default_rng(0)
    with EpisodeWriter(folder) as writer:
        for _ in range(episodes):
            first, *states = rng.standard_normal((length + 1, size))
            writer.reset(first)
            for step, state in enumerate(states, start=1):
                writer.step(state[:6].astype(np.float32), state, 1.0, step == length)


def sample_states(ready, folder):
    """The MB that are the process's own, and not pages of a file which the system may take back."""

    def own():
        return sum(part.anonymous for part in psutil.Process().memory_maps()) / 1e6

    dataset = EpisodeDataset(folder)
    ready()
    before = own()
    storage = dataset.storage()
    for steps in torch.randperm(len(storage)).split(BATCH):
        storage.get(steps)
    return own() - before


def states(repeats):
    """Uniform batches without images, in CPU time."""
    torch.manual_seed(0)
    rows = []
    for size, episodes, length in [(17, 100, 1000), (17, 2000, 50), (348, 100, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            store_states(folder, size, episodes, length)
            storage, started = EpisodeDataset(folder).storage(), time.thread_time()
            storage.get(torch.arange(0, len(storage), length))
            first = time.thread_time() - started
            memmap = as_memmap(storage, folder, leave_out=("episode", "collector"))
            peer, ours = batch_times(
                (memmap, storage), RandomSampler, 50 * repeats, time.thread_time
            )
            _, memory = added_memory(sample_states, folder, interval=1)
        cells = [f"{1e6 * peer:.0f} µs", f"{ours / peer:.2f}", f"{first:.1f} s", f"{memory:.0f} MB"]
        rows.append([f"{episodes} x {length} steps of {size} float64", *cells])
    print_table(["Episodes", "Memmap", "Ours / memmap", "First use of all", "Own memory"], rows)


def record_long(ready, folder, frames, steps, kind):
    """Rows are measured up to their dump, which holds them all."""
    env = ReplayEnv(1, frames)
    env.limit += steps
    env = env.append_transform(
        EpisodeRecorder(folder) if kind == "episodes" else TensorDictRecorder(f"{folder}/a", skip=1)
    )
    ready()
    loop(env, start(env), steps)
    if kind == "episodes":
        env.close()
    _open_envs.append(env)


def export_long(ready, folder, kind):
    import h5py  # noqa: F401
    import pyarrow.parquet  # noqa: F401

    dataset = EpisodeDataset(folder)
    ready()
    dataset.to_lerobot(f"{folder}/out", fps=30) if kind == "LeRobot" else dataset.to_minari(
        "a-v0", root=folder
    )


def long_episode():
    frames, rows = small_footage(), []
    for steps in (2000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            kinds = ("episodes", "rows")
            peaks = [added_memory(record_long, folder, frames, steps, kind)[0] for kind in kinds]
            peaks += [added_memory(export_long, folder, kind)[0] for kind in ("LeRobot", "Minari")]
        rows.append([steps, *(f"{peak:.0f} MB" for peak in peaks)])
    header = ["EpisodeRecorder", "TensorDictRecorder", "to_lerobot", "to_minari"]
    print_table(["Steps at 64x64", *header], rows)
