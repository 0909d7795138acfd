"""Films each episode of a ManiSkill task from the camera in its observation.

Needs: pip install . mani_skill
It renders with Vulkan. Without a GPU, that takes a recent Mesa, such as conda-forge's
mesa-lavapipe.
"""

import gymnasium
import mani_skill.envs  # noqa: F401  It registers the tasks.
import torch
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

from torchrl_video import RecordVectorVideo

backends = {"num_envs": 16} if torch.cuda.is_available() else {"render_backend": "cpu"}
env = gymnasium.make("PushCube-v1", obs_mode="rgb", max_episode_steps=10, **backends)
camera = ("sensor_data", "base_camera", "rgb")
envs = RecordVectorVideo(
    ManiSkillVectorEnv(env), "runs/maniskill", per_env=True, in_keys=[camera], episode_trigger=1
)
envs.reset(seed=0)
for _ in range(20):
    envs.step(envs.action_space.sample())
envs.close()
