"""Evaluate a CartPole policy five times. Count all episodes, and film the best and the worst.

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

from torchrl_video import Best, PixelRenderTransform, VideoRecorder, Worst


def shaky_policy(noise, td):
    """Push the cart under the pole. With less noise it does better, as if it had learnt."""
    _, _, angle, spin = td["observation"].unbind(-1)
    return td.set("action", (angle + 0.3 * spin + noise * torch.randn_like(angle) > 0).long())


def make_env():
    return GymEnv("CartPole-v1", render_mode="rgb_array", categorical_action_encoding=True)


def main(run):
    recorder = VideoRecorder(
        run,
        "eval",
        per_env=True,  # Each env's episodes are clips of their own, and not a grid.
        keep=[Best(1), Worst(1)],
        success_key="truncated",  # To last until the time limit is to succeed.
        overlay=["step", "return", "action"],
        skip=2,
    )
    env = SerialEnv(8, make_env).append_transform(StepCounter(150))
    env.append_transform(PixelRenderTransform(on_demand=True)).append_transform(recorder)
    env.set_seed(0)
    torch.manual_seed(0)

    for number, noise in enumerate((2.0, 0.8, 0.5, 0.3, 0.1)):
        env.rollout(150, partial(shaky_policy, noise), break_when_all_done=True)
        recorder.dump(step=1000 * number)
    env.close()

    for command in ("summary", "gallery"):  # The same as `torchrl-video summary RUN` in a shell.
        subprocess.run([sys.executable, "-m", "torchrl_video", command, run], check=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")
