import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from test.helpers import ROOT, mean_error, needs, run_script, tiny_and_whole, tutorial
from test.loggers.stores import tensorboard_videos
from test.scenes.envs import installed
from torchrl_video import list_clips, list_episodes, summarize

pytestmark = pytest.mark.slow


@tiny_and_whole
def test_cartpole(is_tiny):
    output = tutorial("cartpole.py", smaller={"150": "12"} if is_tiny else {})
    clips, page = list_clips("runs/demo"), Path("runs/demo/gallery.html").absolute()
    assert {clip.step for clip in clips} == set(range(0, 5000, 1000))
    assert {clip.episode_return for clip in clips if clip.step == 4000} == {12 if is_tiny else 150}
    assert all(clip.path.name in page.read_text() for clip in clips)
    assert re.search(r"^eval +4000 +8 +100.0%", output, re.MULTILINE)
    assert output.splitlines()[-1].endswith(page.as_uri())


@installed("mujoco")
@tiny_and_whole
def test_hopper(is_tiny):
    tiny = {"4, 15, 8": "2, 1, 2", "240": "48", "=400": "=12"}
    output = tutorial("hopper.py", smaller=tiny if is_tiny else {}, fresh=True)
    rows, clips = summarize("runs/hopper"), list_clips("runs/hopper")
    assert len(clips) == 2 * len(rows) == (4 if is_tiny else 8)
    assert is_tiny or rows[-1]["return_mean"] > 1.3 * rows[0]["return_mean"]
    assert "gallery.html" in output


@pytest.mark.long
@installed("mujoco", "jax")
def test_mjx():
    tutorial("mjx_cartpole.py", fresh=True)
    returns = sorted(episode.episode_return for episode in list_episodes("runs/mjx"))
    assert len(returns) == 1024
    assert [clip.episode_return for clip in list_clips("runs/mjx")] == returns[:-3:-1]


def test_ppo_films_each_evaluation():
    tutorial(
        "ppo_eval.py",
        "--short",
        smaller={"BATCH = 1024": "BATCH = 32", "range(10)": "[0]", "(500,": "(20,"},
    )
    assert [clip.step for clip in list_clips("runs/ppo")] == [0, 0, 320, 320]


@pytest.mark.long
def test_ppo_learns_and_films_each_evaluation():
    tutorial("ppo_eval.py", "--short")
    clips = {(clip.tag, clip.step): clip for clip in list_clips("runs/ppo")}
    assert sorted(clips) == [
        (f"eval/{kind}", step) for kind in ("best", "worst") for step in (0, 10240)
    ]
    before, after = clips["eval/best", 0], clips["eval/best", 10240]
    assert after.episode_return > max(150, 2 * before.episode_return)
    assert len(after.read()) == (after.episode_length + 1) // 2 + 1


@tiny_and_whole
def test_collector_workers(is_tiny):
    forked = "import multiprocessing; multiprocessing.set_start_method('fork', force=True)"
    tiny = {"import argparse": f"import argparse; {forked}"}
    tutorial("collector_workers.py", "--short", smaller=tiny if is_tiny else {})
    found = {(clip.source.worker, clip.episode) for clip in list_clips("runs/workers")}
    assert found >= {(0, 0), (0, 10), (1, 0), (1, 10)}
    assert all(episode % 10 == 0 for _, episode in found)


def test_trackers():
    assert "Published 1 new" in tutorial("trackers.py", "tensorboard")
    found = [(video.name, video.step) for video in tensorboard_videos("runs/trackers")]
    assert found[:-1] == [("eval", 0), ("eval", 1000), ("eval", 2000), ("backwards", 2000)]
    assert found[-1][0] == "train"


def test_dreamer_logging():
    lines = [line for line in tutorial("dreamer_logging.py").splitlines() if "train_return" in line]
    rows = list(map(json.loads, Path("runs/dreamer/metrics.jsonl").read_text().splitlines()))
    assert [line.split()[0] for line in lines] == [f"[{row['step']}]" for row in rows]
    last = tensorboard_videos("runs/dreamer")[-1]
    assert (len(rows), last.name, last.step) == (3, "eval_policy", rows[-1]["step"])


def test_sample_videos():
    tutorial("sample_videos.py")
    first, *_, last = list_clips("runs/samples")
    assert (last.step, last.caption) == (40, "a blob moves down")
    still, moving = first.read(), last.read()
    assert mean_error(still[0], still[-1]) < 1 < 5 < mean_error(moving[0], moving[-1])


def test_behaviour_cloning_runs():
    smaller = {"(1500, 15)": "(100, 1)", "rollout(99,": "rollout(3,"}
    assert tutorial("behaviour_cloning.py", "--short", smaller=smaller).count("%") == 2


@pytest.mark.long
def test_behaviour_cloning():
    before, after = map(int, re.findall(r"(\d+)%", tutorial("behaviour_cloning.py", "--short")))
    assert before < 20 < 60 < after


@tiny_and_whole
def test_genrl(is_tiny):
    tiny = {"Effort(32, 40, 5)": "Effort(16, 5, 5)", "48, 64, 8": "48, 4, 8", '"spawn"': '"fork"'}
    output = tutorial("genrl/train.py", "--short", "--seeds", 0, smaller=tiny if is_tiny else {})
    clips = {clip.tag: clip for clip in list_clips("runs/genrl/seed0")}
    assert {"openl_pixels", "video_clip_pred", "spin_left/result"} < clips.keys()
    assert clips["spin_left"].read().shape == (16, 3, 96, 3 * 96)
    rows = map(json.loads, Path("runs/genrl/seed0/metrics.jsonl").read_text().splitlines())
    losses = [row["model_image_loss"] for row in rows if "model_image_loss" in row]
    assert is_tiny or losses[-1] < losses[0]
    assert re.search(r"spin_right( +-?\d+){4}", output)


@pytest.mark.long
@needs("transformers")
def test_the_pretrained_encoder_tells_a_movement_from_its_reverse():
    source = """
        import torch
        from arm import Arm, Wander
        from models import PretrainedEncoder
        from tasks import TASKS, scripted

        torch.manual_seed(0)
        env = Arm(64)
        encoder = PretrainedEncoder().fit(env.rollout(8, Wander(env))["pixels"] / 255)
        spin = env.rollout(24, scripted(TASKS["spin_left"], env))["pixels"][0] / 255
        one, again, back = encoder(torch.stack([spin[8:16], spin[16:], spin[8:16].flip(0)]))
        print(one.dot(again) / one.dot(one) > 0.9 > one.dot(back) / one.dot(one) + 0.2)
    """
    env = {"PYTHONPATH": f"{ROOT}:{ROOT}/tutorials/genrl", "HF_HUB_OFFLINE": "0"}
    assert run_script(source, env=env, fresh=True).split() == ["tensor(True)"]


@pytest.mark.long
def test_notebook():
    notebook = nbformat.read(ROOT / "tutorials/watching.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output["data"]["text/html"] for output in outputs if "data" in output]
    assert [page.count("<video") for page in pages] == [1, 2, 3]
