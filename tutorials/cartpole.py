"""Record CartPole: one video for each episode, a grid of all four envs, and their gallery.

python tutorials/cartpole.py [RUN_FOLDER]
"""

import os
import subprocess
import sys
from functools import partial

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # CartPole draws without a window.
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import torch
from torchrl.envs import GymEnv, SerialEnv, StepCounter

from torchrl_video import PixelRenderTransform, VideoRecorder


def shaky_policy(noise, td):
    """Push the cart under the pole. With less noise it does better, as if it had learnt."""
    _, _, angle, spin = td["observation"].unbind(-1)
    return td.set("action", (angle + 0.3 * spin + noise * torch.randn_like(angle) > 0).long())


def make_env():
    return GymEnv("CartPole-v1", render_mode="rgb_array", categorical_action_encoding=True)


def main(run):
    env = SerialEnv(4, make_env).append_transform(PixelRenderTransform(on_demand=True))
    env.append_transform(StepCounter(150))
    step = 0
    options = {"overlay": ["step", "return", "action"], "step_fn": lambda: step}
    env.append_transform(VideoRecorder(run, "episode", per_env=True, **options))
    env.append_transform(VideoRecorder(run, "grid", resize=0.5, **options))
    env.set_seed(0)
    torch.manual_seed(0)

    for noise in (2.0, 0.8, 0.5, 0.3, 0.1):
        env.rollout(150, partial(shaky_policy, noise), break_when_all_done=True)
        env.transform.dump()
        step += 1000
    env.close()

    for command in ("ls", "gallery"):  # The same as `torchrl-video ls RUN` in a shell.
        subprocess.run([sys.executable, "-m", "torchrl_video", command, run], check=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")
