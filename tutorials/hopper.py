"""Teaches Hopper to hop by random search, and films the best and worst episode of each round.

It trains from state, and only the kept episodes are ever drawn.

Needs: pip install . "gymnasium[mujoco]"
"""

import subprocess
import sys

import gymnasium
import numpy as np

from torchrl_video import Best, RecordVideo, Worst

RUN, ROUNDS, UPDATES, DIRECTIONS, NOISE = "runs/hopper", 4, 15, 8, 0.1


def play(env, weights):
    observation, _ = env.reset()
    earned, is_done = 0.0, False
    while not is_done:
        observation, reward, *ends, _ = env.step((weights @ observation).clip(-1, 1))
        earned, is_done = earned + reward, any(ends)
    return earned


def improve(env, weights, rng):
    directions = rng.normal(size=(DIRECTIONS, *weights.shape))
    returns = np.array([[play(env, weights + s * NOISE * d) for s in (1, -1)] for d in directions])
    gains = (returns[:, 0] - returns[:, 1]) / (returns.std() + 1e-8)
    return weights + NOISE * np.tensordot(gains, directions, 1) / DIRECTIONS


if __name__ == "__main__":
    env = gymnasium.make("Hopper-v5", max_episode_steps=400, width=240, height=240)
    env = RecordVideo(env, RUN, keep=[Best(1), Worst(1)], render_later=True, skip=4, overlay=True)
    env.reset(seed=0)
    rng, weights = np.random.default_rng(0), np.zeros((3, 11))
    for round_number in range(1, ROUNDS + 1):
        for _ in range(UPDATES):
            weights = improve(env, weights, rng)
        env.dump(step=round_number * UPDATES, wait=False)  # They are drawn while it trains on.
    env.close()
    for command in ("summary", "gallery"):
        subprocess.run([sys.executable, "-m", "torchrl_video", command, RUN], check=True)
