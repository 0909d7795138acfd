"""Runs the CUDA tests, and then times a batch of 4,096 envs whose step takes 5 ms on a GPU.

It needs only this package's own requirements and pytest.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from statistics import median

import torch
from torchrl.record import VideoRecorder as TorchRLVideoRecorder

from benchmarks.batches import BankEnv, Dropping, Loop, Nothing
from benchmarks.tables import print_table
from torchrl_video import EpisodeRecorder, FlightRecorder, VideoRecorder

ENVS, WATCHED, SIDE, STEP_SECONDS = 4096, 16, 64, 0.005


class BusyEnv(BankEnv):
    """Multiplies matrices for as long as a simulator's step would take."""

    def __init__(self, bank, products):
        super().__init__(ENVS, bank)
        self.products, self.matrix = products, torch.rand(1024, 1024, device=bank.device)

    def _step(self, td):
        for _ in range(self.products):
            self.matrix @ self.matrix
        return super()._step(td)


class TorchRLsOnSome(TorchRLVideoRecorder):
    """It has no env_indices."""

    def _apply_transform(self, observation):
        super()._apply_transform(observation[:WATCHED])
        return observation


def compare(device, turns):
    def clock():
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    ramp = torch.arange(600)[:, None, None, None] + 3 * torch.arange(SIDE)[:, None]
    bank = (ramp % 256).expand(-1, SIDE, -1, 3).byte().contiguous().to(device)
    probes = [Loop(BusyEnv(bank, products), Nothing()) for products in (0, 20)]
    idle, busy = (min(probe.block(clock) for _ in range(2)) for probe in probes)
    products = max(0, round(20 * (STEP_SECONDS - idle) / max(busy - idle, 1e-5)))
    watched = {"env_indices": range(WATCHED)}
    recorders = {
        "TorchRL's grid, before it encodes": lambda _: TorchRLsOnSome(Dropping(), "t"),
        "A grid": lambda run: VideoRecorder(run, "t", **watched),
        "per_env": lambda run: VideoRecorder(run, "t", per_env=True, **watched),
        "per_env with an overlay": lambda run: VideoRecorder(
            run, "t", per_env=True, overlay=True, **watched
        ),
        "EpisodeRecorder": lambda run: EpisodeRecorder(run, **watched),
        "FlightRecorder, with all envs' images": lambda run: FlightRecorder(run, last=20),
    }
    rows = []
    for name, make in recorders.items():
        with tempfile.TemporaryDirectory() as run:
            loops = [Loop(BusyEnv(bank, products), each) for each in (Nothing(), make(run))]
            times = [[loop.block(clock) for loop in loops] for _ in range(1 + turns)][1:]
            loops[1].env.close()
        step, added = median(t[0] for t in times), median(t[1] - t[0] for t in times)
        rows.append((name, f"{1e3 * step:.2f} ms", f"{1e6 * added:.0f} us", f"{added / step:.1%}"))
    print_table((f"{WATCHED} of {ENVS} envs on {device}", "Bare step", "Added", "Share"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--turns", type=int, default=15)
    arguments = parser.parse_args()
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU")
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "test/devices",
        "test/genrl",
        "-k",
        "real_cuda or on_cuda or test_races",
    ]
    status = subprocess.run(tests, check=False).returncode
    compare(arguments.device, arguments.turns)
    sys.exit(status)
