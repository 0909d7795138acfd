"""Counts every episode of an mjlab task, and draws the best and the worst from their states.

Needs: pip install . mjlab
"""

import mjlab.tasks  # noqa: F401  It registers the tasks.
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

from torchrl_video import Best, RecordSimulator, Worst

config = load_env_cfg("Mjlab-Cartpole-Balance")
config.scene.num_envs, config.episode_length_s = 16, 1.0
config.viewer.azimuth = 90
env = ManagerBasedRlEnv(config, device="cuda" if torch.cuda.is_available() else "cpu")
env = RecordSimulator(env, "runs/mjlab", keep=[Best(1), Worst(1)])
env.reset()
for _ in range(40):
    env.step(torch.randn(env.action_space.shape))
env.close()
