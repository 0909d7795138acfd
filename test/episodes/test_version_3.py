"""These files are never written again: every later release must read them.

The encoder was killed in the second episode, after a dump of four steps and with a fifth on disk.
"""

import shutil

import pytest

from test.envs import paint, steps
from test.helpers import ROOT, leftovers
from torchrl_video import EpisodeDataset, EpisodeWriter
from torchrl_video.episode_files.manifest import Manifest

HUGE = 2**62 + 1
FIXTURE = ROOT / "test/fixtures/v3/dataset"


def record(run):
    def observe(episode, step):
        return {"camera": paint(0, episode, step), "text": f"step {step}"}

    writer = EpisodeWriter(run, autoreset="same_step", in_keys=[("info", "id")])
    writer.reset(observe(0, 0), seed=7, options={"goal": 2})
    writer.step(1, observe(0, 1), 1.0, False, info={"is_success": True})
    writer.step(2, observe(1, 0), 1.0, False, True, info={"is_success": False})
    for step, (action, name) in enumerate([(3, HUGE), (0.5, 0.5), (4, 1), (5, 2)], 1):
        writer.step(action, observe(1, step), 1.0, False, info={"id": name})
        if step > 2:
            writer.dump()
    return writer


def check(run, count):
    dataset = EpisodeDataset(run)
    ended, running, clips = dataset[0], dataset[1], dataset.episodes
    assert [(clip.complete, clip.episode_return) for clip in clips] == [(True, 2), (False, count)]
    assert ended["next", "has_observation"].flatten().tolist() == [True, False]
    assert ended["next", "info", "is_success"].tolist() == [True, False]
    manifest = Manifest.read(clips[0].path.parent)
    assert (clips[0].seed, manifest.reset_options, manifest.has_rate) == (7, {"goal": 2}, False)
    assert manifest.success_key == ("info", "is_success")
    assert running["action"].tolist() == [3, 0.5, 4, 5, 0.25][:count]
    assert list(running["next", "info", "id"])[:4] == [HUGE, 0.5, 1, 2]
    assert list(running["text"]) == [f"step {step}" for step in range(count)]
    assert steps(running["next", "camera"].movedim(-1, 1)) == [*range(1, count + 1)]


@pytest.mark.parametrize("is_fresh", [False, True])
def test_an_episode_and_the_copy_of_a_running_one(run, is_fresh):
    record(run).close() if is_fresh else shutil.copytree(FIXTURE, run)
    check(run, 4)


def test_the_draft_is_recovered(cli, run):
    shutil.copytree(FIXTURE, run)
    assert "Recovered 1 episode" in cli("recover", run, "--force").out
    check(run, 5)
    assert not leftovers(run)
