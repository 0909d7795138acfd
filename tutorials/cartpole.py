"""Record CartPole: one video for each episode, and a grid of all four envs.

python tutorials/cartpole.py [RUN_FOLDER]
"""

import os
import sys

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # CartPole draws without a window.
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import torch
from torchrl.envs import GymEnv, SerialEnv

from torchrl_video import PixelRenderTransform, VideoRecorder, list_clips


def shaky_policy(td):
    """Push the cart under the pole, with enough noise to drop it now and then."""
    _, _, angle, spin = td["observation"].unbind(-1)
    return td.set("action", (angle + 0.3 * spin + 0.3 * torch.randn_like(angle) > 0).long())


def make_env():
    return GymEnv("CartPole-v1", render_mode="rgb_array", categorical_action_encoding=True)


def main(run):
    env = SerialEnv(4, make_env).append_transform(PixelRenderTransform(on_demand=True))
    env.append_transform(VideoRecorder(run, "episode", per_env=True))
    env.append_transform(VideoRecorder(run, "grid", resize=0.5, grid_padding=2))
    env.set_seed(0)
    torch.manual_seed(0)

    env.rollout(250, shaky_policy, break_when_any_done=False)
    env.close()

    for clip in list_clips(run):
        about = "all envs"
        if clip.episode_return is not None:
            about = f"env {clip.env_index}, episode {clip.episode}, return {clip.episode_return:g}"
        print(f"{clip.path}  {clip.num_frames / clip.fps:4.1f} s  {about}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")
