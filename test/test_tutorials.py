import json
import re
from pathlib import Path

from test.helpers import ROOT, mean_error, run_script
from test.loggers.stores import tensorboard_videos
from torchrl_video import list_clips


def tutorial(name, *arguments):
    return run_script((ROOT / "tutorials" / name).read_text(), *arguments)


def test_cartpole():
    output = tutorial("cartpole.py")
    *episodes, grid = list_clips("runs/demo")
    assert sum(clip.episode_length for clip in episodes) == 4 * 250
    assert grid.read().shape[2:] == (406, 606)
    assert all(str(clip.path) in output for clip in episodes)


def test_ppo_learns_and_films_each_evaluation():
    tutorial("ppo_eval.py", "--short")
    clips = {(clip.tag, clip.step): clip for clip in list_clips("runs/ppo")}
    assert sorted(clips) == [
        (f"eval/{kind}", step) for kind in ("best", "worst") for step in (0, 10240)
    ]
    before, after = clips["eval/best", 0], clips["eval/best", 10240]
    assert after.episode_return > max(150, 2 * before.episode_return)
    assert len(after.read()) == (after.episode_length + 1) // 2 + 1


def test_collector_workers():
    tutorial("collector_workers.py", "--short")
    found = {(clip.source.worker, clip.episode) for clip in list_clips("runs/workers")}
    assert found >= {(0, 0), (0, 10), (1, 0), (1, 10)}
    assert all(episode % 10 == 0 for _, episode in found)


def test_trackers():
    assert "Published 1 new" in tutorial("trackers.py", "tensorboard")
    found = [(video.name, video.step) for video in tensorboard_videos("runs/trackers")]
    assert found == [("eval", 0), ("eval", 1000), ("eval", 2000), ("backwards", 2000), ("train", 0)]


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


def test_behaviour_cloning():
    before, after = map(int, re.findall(r"(\d+)%", tutorial("behaviour_cloning.py", "--short")))
    assert before < 20 < 60 < after
