"""Folders of videos as other tools leave them."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from playwright.sync_api import expect

from test.envs import paint, read
from test.gallery.screen import cards, sees
from test.helpers import wait_until
from torchrl_video import log_video, read_video, write_video
from torchrl_video.gallery.catalogue import Catalogue

TOOLS = """
import sys
from pathlib import Path
import gymnasium, numpy, wandb
from gymnasium.wrappers import RecordVideo
from stable_baselines3.common.vec_env import DummyVecEnv, VecVideoRecorder

def make():
    return gymnasium.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=3)

def play(env):
    env.reset(seed=0)
    for _ in range(8):
        if any(env.step(0)[2:4]):
            env.reset()
    env.close()

top = sys.argv[1]
play(RecordVideo(make(), f"{top}/gym", episode_trigger=lambda n: n % 2 == 0))
for run in ("2025-03-01_10-00-00", "2025-03-02_11-00-00"):
    folder = f"{top}/isaac/{run}/videos/train"
    play(RecordVideo(make(), folder, step_trigger=lambda n: n % 5 == 0, video_length=2))
envs = VecVideoRecorder(DummyVecEnv([make]), f"{top}/sb3", lambda n: n % 5 == 0, 2)
envs.reset()
for _ in range(8):
    envs.step(numpy.array([0]))
envs.close()
Path(top, "tracked").mkdir()
with wandb.init(dir=f"{top}/tracked", mode="offline") as run:
    for step, file in zip((10, 200), sorted(Path(top, "gym").glob("*.mp4"))):
        run.log({"eval/camera_2": wandb.Video(str(file), format="mp4")}, step=step)
"""


def videos(top, *names):
    for number, name in enumerate(names):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(top / name, paint(0, number, torch.arange(3)), fps=10)
    return top


def listed(cli, folder):
    clips = json.loads(cli("ls", folder, "--json").out)
    return sorted(((clip["tag"], clip["step"], clip["episode"]) for clip in clips), key=str)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("pygame"), reason="needs pygame")
def test_the_folders_of_the_real_tools(cli, tmp_path):
    if subprocess.run([sys.executable, "-c", "import moviepy"], check=False).returncode:
        pytest.skip("Gymnasium's own wrapper needs moviepy")
    subprocess.run([sys.executable, "-c", TOOLS, tmp_path], check=True, capture_output=True)
    for name, clips in {
        "gym": [("rl-video", None, 0), ("rl-video", None, 2)],
        "isaac": [("train/rl-video", step, None) for step in (0, 0, 5, 5)],
        "sb3": [("rl-video", 0, None), ("rl-video", 5, None)],
        "tracked": [("eval/camera_2", None, None)] * 2,
    }.items():
        before = set((folder := tmp_path / name).rglob("*"))
        assert listed(cli, folder) == clips
        assert f"{len(clips)} clips" in cli("gallery", folder).out
        assert f"{len(clips)} rows" in cli("strip", folder, "--clips", 2, "--force").out
        cli("reel", folder, "--force")
        assert set(folder.rglob("*")) - before == {folder / "gallery.html"}


@pytest.mark.parametrize(
    ("opened", "files"),
    [
        ("", {"a-episode-3.mp4": ("a", None, 3), "best_2.mp4": ("best_2", None, None)}),
        ("", {"x/a-step-7.mp4": ("a", 7, None), "y/a-step-1-to-step-9.mp4": ("a", 1, None)}),
        ("", {"eval/videos_step_0200/pusht_0/eval_episode_3.mp4": ("pusht_0", 200, 3)}),
        ("", {"eval/videos_step_9/eval_episode_0.mp4": ("eval", 9, 0)}),
        ("videos_step_9", {"videos_step_9/push/eval_episode_1.mp4": ("push", 9, 1)}),
        ("", {"videos/push/eval_episode_1.mp4": ("push", None, 1)}),
        ("", {"IMG_12.mp4": ("IMG_12", None, None), "b/c_3.gif": ("b/c_3", None, None)}),
        ("videos", {"videos/eval_5.mp4": ("eval", 5, None), "videos/a/b_6.mp4": ("a/b", 6, None)}),
    ],
)
def test_a_name_gives_only_what_it_says(cli, tmp_path, opened, files):
    torch.save(torch.zeros(1), videos(tmp_path, *files) / "model.pt")
    assert listed(cli, tmp_path / opened) == sorted(files.values(), key=str)


def test_figures_and_a_trackers_copies_are_no_clips_of_a_run(cli, tmp_path):
    log_video(tmp_path / "a", "eval", paint(0, 0, torch.arange(2)), step=1)
    copy = f"wandb/run-1/files/media/videos/eval_1_{'a' * 20}.mp4"
    videos(tmp_path, "training.mp4", "a/figure.mp4", copy)
    assert listed(cli, tmp_path) == [("eval", 1, None)]


@pytest.mark.parametrize("name", ["take {}.mp4", "a-episode-{}.mp4"])
def test_a_reel_goes_from_the_first_to_the_last(cli, tmp_path, name):
    cli("strip", videos(tmp_path, *map(name.format, (1, 2, 10))), "--clips", 2, "--no-labels")
    cli("reel", tmp_path)
    assert len(read_video("reel.mp4")) > 3 * 9
    cli("strip", tmp_path, "--at", 1, "--no-labels", "--force")
    assert read(read_video("strip.png")) == [(0, 2, 1)]


def test_a_served_folder_may_become_a_run_or_hold_runs(tmp_path):
    def files():
        catalogue.refresh()
        latest = {entry["id"]: entry for entry in catalogue.entries}
        return [entry["file"] for entry in latest.values() if "file" in entry]

    catalogue = Catalogue([videos(tmp_path, "mine.mp4")])
    assert files() == ["mine.mp4"]
    log_video(tmp_path / "a", "eval", paint(0, 0, torch.arange(2)), step=1)
    wait_until(lambda: files() == ["videos/eval_1.mp4"])
    shutil.rmtree(tmp_path / "a")
    log_video(tmp_path, "eval", paint(0, 0, torch.arange(2)), step=2)
    wait_until(lambda: files() == ["videos/eval_2.mp4"])


@pytest.mark.slow
def test_the_page_plays_them_and_names_no_step_that_it_was_not_told(page, open_gallery, run):
    open_gallery(videos(run, "a-episode-4.mp4", "a-episode-9.mp4"))
    sees(page, (0, 1))
    assert sorted(cards(page)) == ["a-episode-4.mp4", "a-episode-9.mp4"]
    expect(page.locator(".pane .facts")).to_have_text("episode 9")
    expect(page.locator(".card").first).to_contain_text("episode 9")
    assert "step" not in page.locator(".card").first.inner_text()
