"""Records demonstrations in gym-pusht, exports them, and loads them in LeRobot and Minari.

Needs Python 3.12: pip install ".[lerobot,minari]" "lerobot[dataset,pusht]" minari
"""

import os
from pathlib import Path

import gym_pusht
import gymnasium
import minari
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from torchrl_video import EpisodeDataset, RecordEpisodes

RUN = Path("runs/pusht_export")


def expert(observation, info):
    """Circle round the block to the side that faces away from the goal, and push from there."""
    block, agent = info["block_pose"][:2], observation["agent_pos"]
    ahead = info["goal_pose"][:2] - block
    ahead /= np.linalg.norm(ahead)
    outward = (agent - block) / np.linalg.norm(agent - block)
    if outward @ ahead < -0.9:
        return np.float32(agent + 25 * ahead).clip(0, 512)
    along = np.array([-outward[1], outward[0]])
    return np.float32(block + 120 * outward - 60 * np.sign(along @ ahead) * along).clip(0, 512)


gymnasium.register_envs(gym_pusht)
env = gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", max_episode_steps=60)
with RecordEpisodes(env, RUN) as env:
    for seed in range(5):
        observation, info = env.reset(seed=seed)
        is_done = False
        while not is_done:
            observation, _, terminated, truncated, info = env.step(expert(observation, info))
            is_done = terminated or truncated

dataset = EpisodeDataset(RUN)
folder = dataset.to_lerobot(RUN / "lerobot", task="Push the T onto the target.")
dataset.to_minari("pusht/scripted-v0", root=RUN / "minari")

sample = LeRobotDataset("me/pusht", folder, delta_timestamps={"action": [0, 0.1, 0.2]})[0]
print("LeRobot:", sample["task"], sample["observation.images.pixels"].shape, sample["action"].shape)

os.environ["MINARI_DATASETS_PATH"] = str(RUN / "minari")
episode = minari.load_dataset("pusht/scripted-v0")[0]
print("Minari:", episode.observations["pixels"].shape, episode.actions.shape)
