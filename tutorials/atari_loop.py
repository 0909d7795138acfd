"""A single-file loop on Atari: a clip of each episode, and the episodes themselves as data.

Needs: pip install ".[gymnasium]" ale-py
"""

import argparse

import ale_py
import gymnasium

from torchrl_video import EpisodeDataset, EpisodeWriter, Recorder

ENVS, RUN = 4, "runs/atari"


def make_env():
    gymnasium.register_envs(ale_py)
    return gymnasium.make("ALE/Breakout-v5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps

    envs = gymnasium.vector.AsyncVectorEnv([make_env] * ENVS)
    envs.action_space.seed(0)
    batch = {
        "num_envs": ENVS,
        "autoreset": "next_step",
    }  # As Gymnasium's vector envs do by default.
    with (
        Recorder(RUN, "train", per_env=True, fps=15, overlay=True, **batch) as recorder,
        EpisodeWriter(RUN, **batch) as writer,
    ):
        observations, _ = envs.reset(seed=0)
        recorder.reset(observations)
        writer.reset(observations)
        for _ in range(steps):
            actions = envs.action_space.sample()  # Your policy goes here.
            observations, rewards, terminated, truncated, _ = envs.step(actions)
            recorder.step(observations, rewards, terminated, truncated)
            writer.step(actions, observations, rewards, terminated, truncated)
    envs.close()
    print(f"Stored {len(EpisodeDataset(RUN))} episodes. To watch them: torchrl-video gallery {RUN}")
