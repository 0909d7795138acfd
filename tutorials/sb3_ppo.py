"""Trains Stable-Baselines3's PPO on CartPole in worker processes, and films whole episodes.

Needs: pip install ".[sb3,demo]"
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from torchrl_video import VecVideoRecorder

ENVS = 2

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    steps = parser.parse_args().steps

    env = make_vec_env("CartPole-v1", ENVS, seed=0, vec_env_cls=SubprocVecEnv)
    # Every 1,000 steps of the batch, each env's next episode is filmed. Nothing else is rendered.
    env = VecVideoRecorder(
        env, "runs/sb3", lambda step: step % 1000 == 0, per_env=True, overlay=True
    )
    PPO("MlpPolicy", env, n_steps=512, seed=0, device="cpu").learn(steps)
    env.close()
    print("To watch the clips: torchrl-video gallery runs/sb3")
