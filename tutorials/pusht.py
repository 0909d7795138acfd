"""Stores and films episodes of gym-pusht, with two wrappers.

Needs: pip install . gym-pusht
"""

import gym_pusht
import gymnasium

from torchrl_video import EpisodeDataset, RecordEpisodes, RecordVideo

RUN = "runs/pusht"

gymnasium.register_envs(gym_pusht)
env = gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", max_episode_steps=40)
env = RecordEpisodes(env, RUN)
env = RecordVideo(
    env, RUN, episode_trigger=1, in_keys=["pixels"], resize=3, overlay=["return", "coverage"]
)

for seed in range(3):
    _, info = env.reset(seed=seed)
    is_done = False
    while not is_done:
        action = info["block_pose"][:2].astype("float32")  # Push towards the block.
        _, _, terminated, truncated, info = env.step(action)
        is_done = terminated or truncated
env.close()

print(EpisodeDataset(RUN)[0])
print(f"To watch the clips: torchrl-video gallery {RUN}")
