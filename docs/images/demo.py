"""Evaluate a CartPole policy, and play its best and its worst episode side by side for the README.

python docs/images/demo.py
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from torchrl_video import Best, RecordVideo, Worst, write_video
from torchrl_video.media.lettering import BACKGROUND, GREEN, RED, font

EPISODES, STEPS, NOISE, FPS = 16, 100, 0.22, 20
TITLE, GAP = 36, 8


class CloseUp(gymnasium.Wrapper):
    def render(self):
        return self.env.render()[152:332, 127:473]  # The rest of CartPole's picture is empty.


def evaluate(run):
    env = CloseUp(gymnasium.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=STEPS))
    options = {"keep": [Best(1), Worst(1)], "overlay": ["step", "return", "action"]}
    rng = np.random.default_rng(0)
    with RecordVideo(env, run, episode_trigger=1, lossless=True, **options) as env:
        for seed in range(EPISODES):
            (place, speed, angle, spin), _ = env.reset(seed=seed)
            fell = is_over = False
            while not (fell or is_over):
                push = int(angle + 0.3 * spin + 0.1 * (place + speed) + NOISE * rng.normal() > 0)
                (place, speed, angle, spin), _, fell, is_over, _ = env.step(push)
        return sorted(env.dump(), key=lambda clip: -clip.episode_return)


def side_by_side(clips):
    """Each stays on its last frame, and both do for a second."""
    videos = [clip.read().permute(0, 2, 3, 1).numpy() for clip in clips]
    length, height, width, _ = videos[0].shape
    page = Image.new("RGB", (2 * width + GAP, TITLE + height), BACKGROUND)
    for left, title, colour in ((0, "Best", GREEN), (width + GAP, "Worst", RED)):
        text = f"{title} of {EPISODES} episodes"
        ImageDraw.Draw(page).text((left + width / 2, TITLE / 2), text, colour, font(19), "mm")
    for number in range(length + FPS):
        for left, video in zip((0, width + GAP), videos, strict=True):
            page.paste(Image.fromarray(video[min(number, len(video) - 1)]), (left, TITLE))
        yield np.array(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as run:
        write_video(Path(__file__).with_name("demo.gif"), side_by_side(evaluate(run)), fps=FPS)
