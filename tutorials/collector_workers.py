"""Record inside the workers of a collector.

Each worker encodes its own clips into one shared folder, so no pixel travels to the trainer.

    python tutorials/collector_workers.py [--short] [--run runs/workers]
"""

import argparse
import os
from functools import partial

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

from torchrl.collectors import MultiSyncCollector
from torchrl.envs import GymEnv

from torchrl_video import PixelRenderTransform, VideoRecorder, dump_recorders, list_clips


def make_env(run):
    env = GymEnv("CartPole-v1", render_mode="rgb_array")
    env = env.append_transform(PixelRenderTransform(on_demand=True))
    return env.append_transform(VideoRecorder(run, "train", episode_trigger=10))


def main(run, frames):
    collector = MultiSyncCollector(
        [partial(make_env, run)] * 2, frames_per_batch=200, total_frames=-1
    )
    for _ in zip(range(frames // 200), collector, strict=False):
        pass  # Train here. Every tenth episode of each worker is being filmed.
    dump_recorders(collector)  # Also saves the episodes that are still running.
    collector.shutdown()

    for clip in list_clips(run):
        print(
            f"{clip.path}  worker {clip.source.worker}, episode {clip.episode}, "
            f"return {clip.episode_return:g}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="collect a tenth of the frames")
    parser.add_argument("--run", default="runs/workers")
    arguments = parser.parse_args()
    main(arguments.run, frames=1000 if arguments.short else 10_000)
