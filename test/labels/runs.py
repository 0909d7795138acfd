import shutil

import numpy as np

from test.envs import paint
from test.helpers import ROOT
from torchrl_video import EpisodeWriter


def observe(n, t):
    return {"pixels": paint(0, n, t), "state": np.float32([n, t]), "task": "stored"}


def take(writer, n, letter, steps=range(4)):
    """Episode n earns n at each step, and ends with its third."""
    for t in steps:
        if t == 0:
            writer.reset(observe(n, 0), seed=n)
        else:
            info = {"success": letter == "s" and t == 3}
            writer.step(np.float32([t]), observe(n, t), float(n), t == 3, info=info)


def store(run, letters, **options):
    with EpisodeWriter(run, fps=10, **options) as writer:
        for n, letter in enumerate(letters):
            take(writer, n, letter)
        writer.dump(step=100)


def fixture(name, target):
    return shutil.copytree(ROOT / "test/fixtures" / name, target)


def files_of(run):
    return {
        path.relative_to(run).as_posix(): path.read_bytes()
        for path in run.rglob("*")
        if path.is_file() and not path.name.startswith(".owner")
    }
