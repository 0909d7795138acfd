"""What a dump in each iteration costs as one stored episode grows."""

import tempfile
import time
from statistics import median

import numpy as np

from benchmarks.tables import print_table
from torchrl_video import EpisodeWriter

STEPS, MARKS = 50, (50, 100, 200)


def seconds_until_marks():
    pictures = np.random.default_rng(0).integers(0, 256, (STEPS, 64, 64, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder, EpisodeWriter(folder) as writer:
        writer.reset(pictures[0])
        ends = []
        for _ in range(MARKS[-1] + 1):  # The first waits for the encoder to start.
            for picture in pictures:
                writer.step(0, picture, 0.0, False)
            writer.dump()
            ends.append(time.perf_counter())
    return [ends[mark] - ends[0] for mark in MARKS]


def long_episode(repeats):
    times = list(map(median, zip(*(seconds_until_marks() for _ in range(repeats)), strict=True)))
    rows = [
        [mark, f"{mark // MARKS[0]}", f"{seconds:.1f} s", f"{seconds / times[0]:.1f}"]
        for mark, seconds in zip(MARKS, times, strict=True)
    ]
    print_table([f"Dumps, each after {STEPS} steps at 64x64", "Ratio", "Time", "Ratio"], rows)
