"""What recording costs, beside other recorders."""

import gc
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import torch
from tensordict import TensorDict

from benchmarks.measure import added_memory, psnr
from benchmarks.peers import RECORDERS, Collect
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS, loop, start
from torchrl_video import VideoRecorder
from torchrl_video.encoder.client import stop_encoder


def record(name, workload, folder, steps, ready=lambda: None):
    """Return the seconds in all and in the dump, for a fresh env and recorder."""
    gc.collect()  # Now, because freeing an old MuJoCo env blanks the pictures of a newer one.
    env, dump = RECORDERS[name](workload, Path(folder))
    ready()
    seconds = loop(env, start(env), steps)
    started = time.perf_counter()
    dump()
    stall = time.perf_counter() - started
    env.close()
    return seconds + stall, stall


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
    workload = WORKLOADS[title]
    # RecordVideo wraps a single Gymnasium env.
    names = [name for name in RECORDERS if name != "RecordVideo" or workload.envs == 1]
    frames = footage(workload)
    # Ours adds no frame for a partial reset, so in a grid it has a reference of its own.
    own_frames = frames if workload.envs == 1 else footage(workload, partial_resets=False)
    added, stalls, files, alone = defaultdict(list), defaultdict(list), {}, []
    turns = [turn for name in names[2:] for turn in ["torchrl_video"] * workload.own_turns + [name]]
    for repeat in range(repeats + 1):  # The first round warms everything up, and is not timed.
        for name in turns if repeat else names[1:]:
            with tempfile.TemporaryDirectory() as folder:
                # The machine's speed drifts, so each run has a baseline right before it.
                baseline, _ = record("none", workload, folder, workload.steps)
                total, stall = record(name, workload, folder, workload.steps)
                if repeat:
                    alone.append(baseline)
                    added[name].append(total - baseline)
                    stalls[name].append(stall)
                else:
                    (path,) = Path(folder).rglob("*.mp4")
                    reference = own_frames if name == "torchrl_video" else frames
                    files[name] = (path.stat().st_size, *psnr(path, reference))
    del frames, own_frames, reference
    if min(decibels for _, decibels, _ in files.values()) < 20:
        raise RuntimeError(f"The {title} env did not draw the same footage on every run.")
    memory = {
        name: added_memory(record_for_memory, name, workload, workload.steps)[0] for name in names
    }
    print(f"### {title}: {workload.steps} steps, {median(alone):.2f} s without a recorder\n")
    print_table(
        [
            "Recorder",
            "Added time",
            "Quartiles",
            "Stall at dump",
            "Added memory",
            "Size",
            "PSNR",
            "Frames",
        ],
        [
            [
                name,
                _beside_torchrl(added, name),
                "{:.0f} to {:.0f} ms".format(*np.percentile(added[name], [25, 75]) * 1e3),
                _beside_torchrl(stalls, name),
                f"{memory[name] - memory['none']:.0f} MB",
                f"{files[name][0] / 1e3:.0f} kB ({files[name][0] / files['TorchRL'][0]:.2f})",
                f"{files[name][1]:.2f} dB",
                files[name][2],
            ]
            for name in names[1:]
        ],
    )


def _beside_torchrl(seconds, name):
    own = median(seconds[name])
    return f"{own * 1e3:.0f} ms ({own / median(seconds['TorchRL']):.3f})"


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
