"""Record a small sweep of CartPole, and take the picture of its gallery for the manual.

python docs/images/gallery.py [FOLDER]

It needs the test extra, and Chromium on the PATH. A FOLDER keeps the runs for the next time.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import gymnasium
import numpy as np
from playwright.sync_api import sync_playwright

from torchrl_video import Recorder
from torchrl_video.gallery.page import PAGE_NAME, write_page

NOISES = {"3e-4": (3.0, 0.7, 0.4, 0.2, 0.1), "1e-3": (3.0, 1.2, 0.6, 0.4, 0.45)}
POLES = {"short pole": 0.3, "long pole": 0.6}


def record(run, noises, rng):
    """A policy with less and less noise stands in for one that learns."""
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=60)
    with Recorder(run, "eval", per_env=True, info_keys=["task"], curves=["angle"]) as recorder:
        for stage, noise in enumerate(noises):
            for task, seed in ((task, seed) for task in POLES for seed in range(2)):
                env.unwrapped.length = POLES[task]
                (_, _, angle, spin), _ = env.reset(seed=seed)
                recorder.reset(env.render(), info={"seed": seed, "task": task, "angle": angle})
                fell = is_over = False
                while not (fell or is_over):
                    push = int(angle + 0.3 * spin + noise * rng.normal() > 0)
                    (_, _, angle, spin), reward, fell, is_over, _ = env.step(push)
                    info = {"success": is_over and not fell, "angle": angle}
                    recorder.step(env.render(), reward, fell, is_over, info=info)
            recorder.dump(step=50_000 * stage)


def main(folder):
    if not (sweep := folder / "multirun").exists():
        for number, (rate, seed) in enumerate((r, s) for r in NOISES for s in range(3)):
            record(sweep / f"lr={rate},seed={seed}", NOISES[rate], np.random.default_rng(number))
    write_page([sweep], sweep / PAGE_NAME)
    with sync_playwright() as playwright:
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 1280, "height": 970})
        page.goto(f"{(sweep / PAGE_NAME).as_uri()}#group=seeds")
        page.click("#evaluation")
        page.wait_for_function("document.querySelector('video').currentTime > 0")
        page.locator("#scrubber").fill("20")
        page.mouse.move(0, 0)
        page.wait_for_timeout(3000)  # For the frames and the thumbnails.
        page.screenshot(path=Path(__file__).with_name("gallery.png"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary).resolve())
