"""What a recorder costs inside the step, and what an overlay adds to that."""

import ctypes
import tempfile
import time
from collections import defaultdict
from statistics import median

import numpy as np
from torchrl.envs import Compose, TransformedEnv

from benchmarks.peers import Nothing
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS, loop, start
from torchrl_video import VideoRecorder

BLOCK = 100


class Copy(Nothing):
    """A transform, written as TorchRL's are, that copies each frame into the same buffer."""

    buffer = None

    def _call(self, td):
        frame = td["pixels"].numpy()
        if self.buffer is None:
            self.buffer = np.empty_like(frame)
        np.copyto(self.buffer, frame)
        return td


class BareCopy(Copy):
    """The least that a recorder can do: the same copy, past TorchRL's and NumPy's overhead."""

    def _step(self, td, next_td):
        if self.buffer is None:
            self._call(next_td)
            self.address, self.size = self.buffer.ctypes.data, self.buffer.size
        ctypes.memmove(self.address, next_td._get_str("pixels", None).data_ptr(), self.size)
        return next_td


class Timed(Compose):
    """Times each step's way through its transforms."""

    def __init__(self, *transforms):
        super().__init__(*transforms)
        self.seconds = []

    def _step(self, td, next_td):
        times, (transform,) = self.seconds, self.transforms
        started = time.perf_counter()
        next_td = transform._step(td, next_td)
        times.append(time.perf_counter() - started)
        return next_td

    def _post_step_mdp_hooks(self, *tds):
        times, (transform,) = self.seconds, self.transforms
        started = time.perf_counter()
        tds = transform._post_step_mdp_hooks(*tds)
        times[-1] += time.perf_counter() - started
        return tds


def take_turns(workload, transforms, rounds):
    """Step an env for each transform in short blocks, so that all meet the same machine.

    Returns each one's seconds inside every step, and for every block. A block ends with a pause
    that is not timed, in which the encoder catches up before the next env's turn.
    """
    envs = {name: TransformedEnv(workload.make(), Timed(t)) for name, t in transforms.items()}
    blocks = defaultdict(list)
    for turn in range(rounds + 1):
        for name, env in envs.items():
            blocks[name].append(loop(env, start(env), BLOCK))
            time.sleep(0.03 if turn else 0.5)
    for env in envs.values():
        env.close()
    steps = {name: env.transform.seconds[BLOCK:] for name, env in envs.items()}
    return steps, {name: seconds[1:] for name, seconds in blocks.items()}


def own_cost(repeats):
    rows = []
    for title in ("atari", "cartpole"):
        with tempfile.TemporaryDirectory() as folder:
            transforms = {
                "bare copy": BareCopy(),
                "copying transform": Copy(),
                "ours": VideoRecorder(folder, "clip", skip=1),
                "ours, per_env": VideoRecorder(folder, "clip", skip=1, per_env=True),
            }
            steps, _ = take_turns(WORKLOADS[title], transforms, 6 * repeats)
        costs = {name: median(seconds) for name, seconds in steps.items()}
        for name, cost in costs.items():
            ratios = (f"{cost / costs[other]:.2f}" for other in ("copying transform", "bare copy"))
            rows.append([title, name, f"{cost * 1e6:.0f} us", *ratios])
    print_table(["Env", "Transform", "Step", "To the copying transform", "To the bare copy"], rows)


def overlay(repeats):
    with tempfile.TemporaryDirectory() as folder:
        transforms = {
            "none": Nothing(),
            "plain": VideoRecorder(folder, "clip", skip=1),
            "overlay": VideoRecorder(folder, "clip", skip=1, overlay=True),
        }
        steps, blocks = take_turns(WORKLOADS["atari"], transforms, 60 * repeats)
    added = {name: median(np.subtract(blocks[name], blocks["none"])) / BLOCK for name in blocks}
    inside = {name: median(seconds) for name, seconds in steps.items()}
    print_table(
        ["Recorder", "Added to each step of the loop", "Of that, inside the recorder"],
        [
            [
                name,
                *(f"{s[name] * 1e6:.0f} us ({s[name] / s['plain']:.2f})" for s in (added, inside)),
            ]
            for name in ("plain", "overlay")
        ],
    )
