"""What an exact LeRobot export costs, beside the same steps from LeRobot's own writer.

It needs LeRobot: .stacks/lerobot/bin/python -m benchmarks.exports
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from benchmarks.tables import print_table
from torchrl_video import EpisodeDataset, EpisodeWriter

SIDE, EPISODES, STEPS, FPS, SAMPLES = 224, 3, 150, 10, 300
ACTION = np.zeros(2, np.float32)


def footage():
    sides = {"observation_width": SIDE, "observation_height": SIDE}
    with gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels", **sides) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        return np.stack([env.step(env.action_space.sample())[0] for _ in range(STEPS + 1)])


def export(frames, name, folder):
    with EpisodeWriter(folder / "stored", fps=FPS) as writer:
        for _ in range(EPISODES):
            writer.reset({name: frames[0]})
            for step in range(1, STEPS + 1):
                writer.step(ACTION, {name: frames[step]}, 0, step == STEPS)
    dataset = EpisodeDataset(folder / "stored")
    return [dataset.to_lerobot(folder / f"{exact}", lossless=exact) for exact in (True, False)]


def write_with_lerobot(frames, name, folder):
    camera = {"dtype": "video", "shape": frames.shape[1:], "names": ["height", "width", "channels"]}
    features = {
        (key := f"observation.images.{name}"): camera | {"info": {"is_depth_map": name == "depth"}},
        "action": {"dtype": "float32", "shape": ACTION.shape, "names": None},
    }
    dataset = LeRobotDataset.create("any/name", FPS, features, root=folder)
    for _ in range(EPISODES):
        for frame in frames[:STEPS]:
            dataset.add_frame({key: frame, "action": ACTION, "task": ""})
        dataset.save_episode()
    dataset.finalize()
    return folder


def measure(frames, name):
    """The three take turns at the same random steps."""
    with tempfile.TemporaryDirectory() as top:
        roots = [
            write_with_lerobot(frames, name, Path(top, "own")),
            *export(frames, name, Path(top)),
        ]
        sizes = [sum(p.stat().st_size for p in root.rglob("*") if p.is_file()) for root in roots]
        loaded = [LeRobotDataset("any/name", root) for root in roots]
        seconds = [[] for _ in roots]
        for index in np.random.default_rng(0).integers(EPISODES * STEPS, size=SAMPLES).tolist():
            for dataset, own in zip(loaded, seconds, strict=True):
                started = time.perf_counter()
                dataset[index]
                own.append(time.perf_counter() - started)
    times = [*map(median, seconds)]
    return [
        *(f"{sizes[0] / 1e6:.2f} MB", *(f"{size / sizes[0]:.1f}" for size in sizes[1:])),
        *(f"{times[0] * 1e3:.1f} ms", *(f"{each / times[0]:.1f}" for each in times[1:])),
    ]


def compare():
    frames, noise = footage(), np.random.default_rng(0).normal
    noisy = (frames + noise(0, 2, frames.shape)).round().clip(0, 255).astype(np.uint8)
    depth = np.float32(0.5 + frames[..., :1] / 255 + noise(0, 0.002, (*frames.shape[:-1], 1)))
    rows = [
        ["Rendered pictures", *measure(frames, "front")],
        ["Pictures with noise of 2 levels", *measure(noisy, "front")],
        ["Float depth with noise of 2 mm", *measure(depth, "depth")],
    ]
    columns = [f"{what}: {who}" for what in ("Size", "Sample") for who in ("own", "exact", "lossy")]
    print_table([f"PushT, {SIDE}x{SIDE}", *columns], rows)


if __name__ == "__main__":
    compare()
