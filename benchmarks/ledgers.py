"""What it costs to list every episode of a training run with 4,096 envs, and to sum them up."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import added_memory
from benchmarks.tables import print_table
from torchrl_video import Recorder, summarize

ENVS, ENDS_PER_STEP, STEPS_PER_DUMP = 4096, 200, 24


def _train(run, episodes):
    """The seconds for each step, in which nothing is filmed."""
    rng, frames = np.random.default_rng(0), np.zeros((ENVS, 2, 2, 3), np.uint8)
    rewards, places = rng.random(ENVS), np.arange(ENVS)
    options = {"num_envs": ENVS, "autoreset": "same_step", "step_trigger": lambda step: False}
    with Recorder(run, "train", per_env=True, **options) as recorder:
        recorder.reset(frames)
        for step in range(1, 1 + (steps := episodes // ENDS_PER_STEP)):
            is_done = (places + step * ENDS_PER_STEP) % ENVS < ENDS_PER_STEP
            recorder.step(frames, rewards, is_done, info={"success": rewards > 0.5})
            if step % STEPS_PER_DUMP == 0:
                recorder.dump(step=step * ENVS, split=False)
    return recorder.stats.seconds / steps


def _summarize(ready, run):
    ready()
    began = time.perf_counter()
    count = sum(row["episodes"] for row in summarize(run))
    return count, time.perf_counter() - began


def many_episodes():
    rows = []
    for episodes in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as run:
            ratio = _train(run, episodes) / _train(None, episodes // 10)
            files = list(Path(run, "ledgers").iterdir())
            memory, (count, seconds) = added_memory(_summarize, run)
            size = sum(file.stat().st_size for file in files) / count
        rows.append(
            (
                f"{count:,}",
                f"{ratio:.2f}",
                len(files),
                f"{size:.1f}",
                f"{seconds:.1f} s",
                f"{memory:.0f} MB",
            )
        )
    print_table(
        (
            "Episodes",
            "A step, to one without a folder",
            "Files",
            "Bytes each",
            "Summary",
            "Its memory",
        ),
        rows,
    )
