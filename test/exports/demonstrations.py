"""Stored episodes of a robot with two cameras, a depth map, labels and an instruction."""

import numpy as np

from test.helpers import noise
from torchrl_video import EpisodeDataset, EpisodeWriter

LENGTHS = (5, 70, 3)
TASKS = ("pick up the cube", "открой ящик", "pick up the cube")


def observe(episode, step):
    y, x = np.mgrid[:24, :34]
    depth = np.float32(0.2 + episode + x / 10 + step / 100)
    depth[0, 0] = 0
    return {
        "joints": np.float32([episode, step, step**2]),
        "gripper": np.bool_(step % 2),
        "front": noise(33, 40, 3, seed=100 * episode + step).numpy(),
        "wrist": np.uint8(np.stack([2 * x + step, 5 * y, 0 * x + 90 * episode])),
        "depth": depth,
        "labels": np.int32(x > step) + y,
        "instruction": TASKS[episode],
    }


def record(folder, change=lambda observation, episode: observation):
    """The first succeeds, the second runs out of time, and the third is not finished."""
    options = {"fps": 30, "success_key": "solved", "in_keys": [("info", "distance")]}
    with EpisodeWriter(folder, **options) as writer:
        for episode, length in enumerate(LENGTHS):
            writer.reset(change(observe(episode, 0), episode))
            for step in range(1, length + 1):
                won, late = (step == length and episode == which for which in (0, 1))
                info = {"solved": won, "distance": 1 / step}
                observation = change(observe(episode, step), episode)
                writer.step(
                    np.float32([step, -episode]), observation, step / 4, won, late, info=info
                )
    return EpisodeDataset(folder)
