import os
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import av
import numpy as np
import pytest
import torch
from packaging.version import Version
from tensordict import TensorDict

from test.envs import PaintedEnv, paint, read
from test.namespaces import need_namespaces
from test.nursery import Script
from torchrl_video import Recorder, VideoRecorder, list_clips
from torchrl_video.compat.features import PLAIN_LOAD

ROOT = Path(__file__).parents[1]
ROUNDS_WELL = Version(av.__version__).major >= 18


def has(name):
    try:
        resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def needs(name):
    """Skips a test on a stack that lacks this module, class or attribute."""
    return pytest.mark.skipif(not has(name), reason=f"this stack has no {name}")


def needs_torchrl(release):
    found = Version(metadata.version("torchrl"))
    return pytest.mark.skipif(found < Version(release), reason=f"needs TorchRL {release}")


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")


def load(path):
    """As the manual says to open saved rows."""
    return torch.load(path, weights_only=PLAIN_LOAD.is_present)


@contextmanager
def all_warnings(action="always"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        yield caught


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


def feed(recorder, numbers):
    for number in numbers:
        recorder(TensorDict(pixels=paint(0, 0, number)))


def encoder():
    """This process's encoder, if it runs."""
    import psutil  # The GPU's tests run without it.

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any("encoder.server" in word for word in child.cmdline()):
                return child
    return None


def kill_encoder():
    """Returns once this process knows. The system may count the encoder as gone well before."""
    wait_until(encoder)
    listening = [each for each in threading.enumerate() if each.name == "torchrl-video-replies"]
    encoder().kill()
    wait_until(lambda: not any(each.is_alive() for each in listening))


def has_ended(process):
    """A zombie holds its locks until its other threads have ended too."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    return True


def kill_together(trainer, encoder):
    """As a machine that goes down does."""
    encoder.suspend()
    trainer.kill()
    encoder.kill()
    wait_until(lambda: has_ended(encoder))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def start_script(source, *arguments, env=None, fresh=False, **options):
    """Run Python source as a script file, in a session of its own, with the test helpers at hand.

    Args:
        fresh: In a new interpreter, which a test of imports or of the exit needs.
    """
    script = Path(f"script_{time.monotonic_ns()}.py").absolute()
    script.write_text(textwrap.dedent(source))
    command = [str(word) for word in (script, *arguments)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    if not fresh and sys.platform == "linux":
        return Script(command, env, **options)
    options |= {"stdout": subprocess.PIPE, "text": True, "start_new_session": os.name == "posix"}
    return subprocess.Popen([sys.executable, *command], env=env, **options)


def run_script(source, *arguments, **options):
    with start_script(source, *arguments, **options) as process:
        output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


PRELUDE = """
import os, resource, shutil, subprocess, sys, time
import psutil, pytest, torch
from tensordict import TensorDict
from test.envs import *
from test.helpers import *
from torchrl_video import *

def sh(command):
    subprocess.run(command, shell=True, check=True)
"""


def with_own_mounts(source):
    """Run a script that may mount file systems, which nothing else sees."""
    need_namespaces()
    first = "from test.namespaces import own_mounts; own_mounts()"
    run_script(first + PRELUDE + textwrap.dedent(source))


def record_run(run, steps=(0, 100, 200), tag="eval", fps=10, stretch=1):
    """At the n-th step, env i has an episode of ``stretch * (2 + i + 3 * n)`` steps."""
    lengths = [[stretch * (2 + i + 3 * n) for n in range(len(steps))] for i in range(2)]
    recorder = VideoRecorder(run, tag, per_env=True, fps=fps, resize=4, step_fn=lambda: step)
    env = PaintedEnv(lengths, (2,)).append_transform(recorder)
    for step in steps:  # noqa: B007  The recorder reads it.
        env.rollout(999, break_when_all_done=True)
        recorder.dump()
    return list_clips(run)


def record_outcomes(run, outcomes, **options):
    """For each step, some episodes as "s" or "f". The n-th has 3 + n steps, of reward 1."""
    keys = {"info_keys": ["gap", "task"], "curves": ["gap", "force"], "step_fn": lambda: step}
    with Recorder(run, "eval", per_env=True, resize=4, **{"fps": 10} | keys | options) as recorder:
        for step, letters in outcomes.items():  # noqa: B007  The recorder reads it.
            for n, letter in enumerate(letters):
                recorder.reset(paint(0, n, 0), info={"task": f"push {n}", "gap": 9.0})
                for t in range(1, 4 + n):
                    info = {"success": letter == "s", "gap": 1 / t, "force": np.array([t, -t])}
                    recorder.step(paint(0, n, t), 1.0, terminated=t == 3 + n, info=info)
    return list_clips(run)


def read_enlarged(frames):
    return read(frames[..., 2::4, 2::4])


tiny_and_whole = pytest.mark.parametrize(
    "is_tiny", [True, pytest.param(False, marks=pytest.mark.long)]
)


def tutorial(name, *arguments, smaller=None, **options):
    """Run one as it is, or with the texts in ``smaller`` replaced, such as a number of steps."""
    source = (file := ROOT / "tutorials" / name).read_text()
    for large, small in (smaller or {}).items():
        assert large in source
        source = source.replace(large, small)
    options["env"] = {"PYTHONPATH": f"{ROOT}{os.pathsep}{file.parent}"} | options.get("env", {})
    return run_script(source, *arguments, **options)
