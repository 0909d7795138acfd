from test.helpers import ROOT, run_script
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
