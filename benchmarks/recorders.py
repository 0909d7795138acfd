"""What recording costs, beside other recorders."""

import gc
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch
from tensordict import TensorDict

from benchmarks.measure import added_memory, psnr
from benchmarks.peers import BASELINES, RECORDERS, Collect
from benchmarks.tables import print_table, seconds
from benchmarks.workloads import WORKLOADS, loop, start
from torchrl_video import VideoRecorder
from torchrl_video.encoder.client import stop_encoder


def record(name, workload, folder, steps, ready=lambda: None):
    """Return the seconds in all and in the dump, for a fresh env and recorder."""
    gc.collect()  # Now, because freeing an old MuJoCo env blanks the pictures of a newer one.
    env, dump = RECORDERS[name](workload, Path(folder))
    ready()
    looped = loop(env, start(env), steps)
    started = time.perf_counter()
    dump()
    stall = time.perf_counter() - started
    env.close()
    return looped + stall, stall


def record_for_memory(ready, name, workload, steps):
    with tempfile.TemporaryDirectory() as folder:
        record(name, workload, folder, steps, ready)


def footage(workload, partial_resets=True):
    gc.collect()
    env = workload.make().append_transform(collect := Collect(partial_resets))
    loop(env, start(env), workload.steps)
    env.close()
    return collect.frames


def compare(title, repeats):
    """From the first step until the video is there, beside loops that record nothing."""
    workload = WORKLOADS[title]
    frames = footage(workload)
    # Ours adds no frame for a partial reset, so in a grid it has a reference of its own.
    own_frames = frames if workload.envs == 1 else footage(workload, partial_resets=False)
    times, files = defaultdict(list), {}
    for name in RECORDERS:  # This round warms everything up, and is not timed.
        with tempfile.TemporaryDirectory() as folder:
            record(name, workload, folder, workload.steps)
            if name not in BASELINES:
                (path,) = Path(folder).rglob("*.mp4")
                decibels, _ = psnr(path, own_frames if name == "torchrl_video" else frames)
                if decibels < 20:
                    raise RuntimeError(f"The {title} env did not draw the same footage again.")
                files[name] = (f"{path.stat().st_size / 1e3:.0f} kB", f"{decibels:.1f} dB")
    del frames, own_frames
    for name in [*RECORDERS] * repeats:
        with tempfile.TemporaryDirectory() as folder:
            times[name].append(record(name, workload, folder, workload.steps))
    rows = []
    for name, turns in times.items():
        totals, stalls = zip(*turns, strict=True)
        megabytes, _ = added_memory(record_for_memory, name, workload, workload.steps)
        costs = (*seconds(totals), f"{1e3 * median(stalls):.0f} ms", f"{megabytes:.0f} MB")
        rows.append((name, *costs, *files.get(name, ("-", "-"))))
    header = ("Whole time", "Range", "Wait at the end", "Added memory", "Size", "PSNR")
    print_table((f"{title}, {workload.steps} steps", *header), rows)


def cold_start(repeats):
    first, delivered = [], []
    for _ in range(repeats):
        stop_encoder()
        with tempfile.TemporaryDirectory() as folder:
            recorder = VideoRecorder(folder, "clip")
            td = TensorDict(pixels=torch.zeros(210, 160, 3, dtype=torch.uint8))
            started = time.perf_counter()
            recorder(td)
            first.append(time.perf_counter() - started)
            recorder.dump()
            delivered.append(time.perf_counter() - started)
    print(
        f"Cold start: the first frame takes {median(first) * 1e3:.0f} ms, and a clip of that "
        f"frame is on disk after {median(delivered) * 1e3:.0f} ms.\n",
        flush=True,
    )
