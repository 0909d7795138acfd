import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av
import psutil
import torch

from test.envs import PaintedEnv, read
from torchrl_video import VideoRecorder, list_clips

ROOT = Path(__file__).parents[1]


class Call(NamedTuple):
    name: str
    video: torch.Tensor
    step: int
    kwargs: dict


class TensorLogger:
    """A logger that the package knows nothing about. Its first ``failures`` calls raise."""

    def __init__(self, failures=0):
        self.calls = []
        self.failures = failures

    def log_video(self, name, video, step=None, **kwargs):
        if self.failures:
            self.failures -= 1
            raise ConnectionError("the tracker is down")
        self.calls.append(Call(name, video, step, kwargs))

    @property
    def videos(self):
        return [call.video[0] for call in self.calls]


def noise(*shape, seed=0):
    return torch.randint(
        256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(seed)
    )


def moving_ramp(frames=10, height=48, width=64):
    """A smooth ``(T, 3, H, W)`` video, which a lossy codec keeps well."""
    t, y, x = torch.meshgrid(*map(torch.arange, (frames, height, width)), indexing="ij")
    return torch.stack([x * 255 // width, y * 255 // height, t * 255 // frames], 1).to(torch.uint8)


def mean_error(a, b):
    assert a.shape == b.shape
    return (a.float() - b.float()).abs().mean().item()


def duration(path):
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def leftovers(folder):
    """Unlike rglob, os.walk passes over a folder that the encoder is just deleting."""
    found = (Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in found if path.name.startswith(".")]


def encoder():
    """This process's encoder, if it runs."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any("encoder.server" in word for word in child.cmdline()):
                return child
    return None


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def start_script(source, *arguments, env=None, **options):
    """Run Python source as a script file, with the test helpers importable."""
    script = Path(f"script_{time.monotonic_ns()}.py").absolute()
    script.write_text(textwrap.dedent(source))
    return subprocess.Popen(
        [sys.executable, script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def run_script(source, *arguments, **options):
    with start_script(source, *arguments, **options) as process:
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    return output


def record_run(run, steps=(0, 100, 200), tag="eval", fps=10, stretch=1):
    """At the n-th step, env i has an episode of ``stretch * (2 + i + 3 * n)`` steps."""
    lengths = [[stretch * (2 + i + 3 * n) for n in range(len(steps))] for i in range(2)]
    recorder = VideoRecorder(run, tag, per_env=True, fps=fps, resize=4, step_fn=lambda: step)
    env = PaintedEnv(lengths, (2,)).append_transform(recorder)
    for step in steps:  # noqa: B007  The recorder reads it.
        env.rollout(999, break_when_all_done=True)
        recorder.dump()
    return list_clips(run)


def read_enlarged(frames):
    return read(frames[..., 2::4, 2::4])
