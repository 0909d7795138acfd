"""Many envs need no more of the encoder than a few, and many dumps no more than their steps."""

import shutil

import numpy as np
import pytest
import torch

from test.envs import PaintedEnv, paint, read, steps
from test.helpers import all_warnings, duration, encoder, leftovers, needs, posix_only
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    VideoRecorder,
    list_clips,
    read_video,
)


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("trigger", [None, 1])
def test_300_envs_with_images_are_all_stored_and_leave_room_for_clips(run, trigger):
    env = PaintedEnv([40], (300,)).append_transform(
        recorder := EpisodeRecorder(run, episode_trigger=trigger)
    )
    env.append_transform(VideoRecorder(run, "t", per_env=True, env_indices=[0]))
    with all_warnings() as caught:
        td = env.step_mdp(env.rollout(35)[:, -1])
        recorder.dump(split=False)
        assert encoder().num_fds() < 100
        env.rollout(5, tensordict=td, auto_reset=False)
        env.close()
    dataset = EpisodeDataset(run)
    assert sorted(clip.env_index for clip in dataset.episodes if clip.complete) == [*range(300)]
    for clip, episode in zip(dataset.episodes[::7], dataset[::7], strict=True):
        assert torch.equal(episode["next", "pixels"], paint(clip.env_index, 0, torch.arange(1, 41)))
    assert len(list_clips(run)) == 1
    assert not caught
    assert not leftovers(run)


def observe(step):
    return {"pixels": paint(0, 0, step), "scan": np.full(600, step), "text": f"step {step}"}


def go(writer, first, count):
    for step in range(first + 1, first + count + 1):
        writer.step(step, observe(step), 1.0, False)
    writer.dump()


def check(episode, count):
    assert read(episode["pixels"].movedim(-1, 1)) == [(0, 0, step % 256) for step in range(count)]
    assert episode["next", "scan"][:, 0].tolist() == episode["action"].tolist()
    assert list(episode["next", "text"]) == [f"step {step + 1}" for step in range(count)]


@pytest.mark.slow
@posix_only
def test_a_late_dump_reads_and_writes_no_more_than_an_early_one(run):
    costs = []
    with EpisodeWriter(run) as writer:
        writer.reset(observe(0))
        for number in range(40):
            go(writer, 20 * number, 20)
            if not hasattr(encoder(), "io_counters"):
                pytest.skip("this system counts no bytes")
            costs.append(encoder().io_counters()[-2:])
        early, late = np.subtract(costs[9], costs[4]), np.subtract(costs[39], costs[34])
        assert (late < 1.2 * early).all()
        check(EpisodeDataset(run)[0], 800)


def test_a_copy_is_whole_whatever_a_dump_has_begun_to_add(run, tmp_path):
    with EpisodeWriter(run) as writer:
        writer.reset(observe(0))
        go(writer, 0, 3)
        go(writer, 3, 70)
        assert steps(read_video(EpisodeDataset(run).episodes[0].path)) == [*range(74)]
        (copy,) = run.glob("episodes/*-so-far")
        manifest = (copy / "episode.json").read_bytes()
        sizes = {path.name: path.stat().st_size for path in copy.iterdir()}
        go(writer, 73, 9)
        (copy,) = run.glob("episodes/*-so-far")
        for extra in (0, 5, 40, 10**6):
            killed = shutil.copytree(copy, tmp_path / str(extra) / "episodes" / copy.name)
            for name, size in sizes.items():
                (killed / name).write_bytes((killed / name).read_bytes()[: size + extra])
            (killed / "episode.json").write_bytes(manifest)
            check(EpisodeDataset(tmp_path / str(extra))[0], 73)
    check(EpisodeDataset(run)[0], 82)


@pytest.mark.parametrize("name", ["rows.bin", "images-0.mp4", "arrays-0.bin", "objects.jsonl"])
def test_damage_to_a_copy_is_noticed(run, name):
    with EpisodeWriter(run) as writer:
        writer.reset(observe(0))
        go(writer, 0, 3)
    (path,) = run.glob(f"episodes/*/{name}")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(ValueError, match=name):
        EpisodeDataset(run)[0]


@needs("pyarrow")
def test_the_video_of_a_copy_is_exported_whole(run, tmp_path):
    with EpisodeWriter(run, fps=15) as writer:
        writer.reset(observe(0))
        go(writer, 0, 3)
        go(writer, 3, 40)
        (video,) = EpisodeDataset(run).to_lerobot(tmp_path / "out", task="go").rglob("*.mp4")
    assert steps(read_video(video)) == [*range(44)]
    assert duration(video) == pytest.approx(44 / 15, abs=0.01)
