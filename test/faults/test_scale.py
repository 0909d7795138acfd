"""Thousands of envs, large rows and long backlogs."""

import pytest
import torch

from test.envs import PaintedEnv, read
from test.helpers import all_warnings, posix_only, run_script
from torchrl_video import (
    EpisodeDataset,
    EpisodeWriter,
    Recorder,
    VideoRecorder,
    list_clips,
)


def test_a_sparse_trigger_watches_thousands_of_envs(run):
    asked = iter(range(10**6))
    recorder = VideoRecorder(
        run, "t", per_env=True, episode_trigger=lambda _: next(asked) % 1500 == 7
    )
    env = PaintedEnv([3], (4096,)).append_transform(recorder)
    env.rollout(3)
    env.close()
    clips = {clip.env_index: read(clip.read()) for clip in list_clips(run)}
    assert clips == {env: [(env % 256, 0, step) for step in range(4)] for env in (7, 1507, 3007)}


@pytest.mark.slow
def test_clips_that_find_no_room_are_skipped_counted_and_warned_of_once(run):
    script = """
        import sys, warnings
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        recorders = [VideoRecorder(sys.argv[1], tag, per_env=True) for tag in ("train", "eval")]
        train, evaluation = (PaintedEnv([4], (count,)) for count in (200, 100))
        with warnings.catch_warnings(record=True) as caught:
            (train := train.append_transform(recorders[0])).rollout(2)
            evaluation.append_transform(recorders[1]).rollout(4)
        print(sum("skipped" in str(w.message) for w in caught))
        print(*(r.stats.skipped for r in recorders))
    """
    assert run_script(script, run).split() == ["1", "0", "44"]
    clips = [clip for clip in list_clips(run) if clip.tag == "eval"]
    assert [read(clip.read()) for clip in clips] == [
        [(e, 0, s) for s in range(5)] for e in range(56)
    ]


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(("envs", "cameras", "steps"), [(1100, 0, 2), (256, 2, 4)])
def test_every_episode_is_stored_with_1024_open_files(run, envs, cameras, steps):
    script = """
        import resource, sys, torch
        from torchrl_video import EpisodeWriter

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        envs, cameras, steps = map(int, sys.argv[2:])
        seen = {f"camera{n}": torch.zeros(envs, 16, 16, 3).byte() for n in range(cameras)}
        seen["who"] = torch.arange(envs)
        with EpisodeWriter(sys.argv[1], num_envs=envs) as writer:
            for step in range(steps):
                if step % 2 == 0:
                    writer.reset(seen)
                writer.step(seen["who"], seen, torch.ones(envs), torch.full([envs], step % 2))
    """
    run_script(script, run, envs, cameras, steps)
    dataset = EpisodeDataset(run).filter(lambda episode: episode.complete)
    assert len(dataset) == envs * steps // 2
    assert dataset[len(dataset) - 1]["action"].tolist() == [envs - 1] * 2


@pytest.mark.slow
@posix_only
def test_a_trackers_outage_loses_no_clip_with_few_open_files():
    script = """
        import resource, warnings, numpy
        from test.helpers import TensorLogger
        from torchrl_video import Recorder

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        warnings.simplefilter("ignore")
        recorder = Recorder(logger := TensorLogger(failures=10**9), "t", per_env=True, step_fn=int)
        for _ in range(400):
            recorder.reset(frame := numpy.zeros((8, 8, 3), "u1"))
            recorder.step(frame, 0, True)
        for logger.failures in (10**9, 0):
            try:
                recorder.flush()
            except RuntimeError:
                pass
        print(len(logger.calls))
    """
    assert run_script(script).strip() == "400"


@pytest.mark.slow
def test_a_row_larger_than_the_ring(run):
    depth = torch.rand(2160, 3840)
    with EpisodeWriter(run) as writer:
        writer.reset(depth)
        writer.step(0, depth + 1, 0, True)
    assert torch.equal(EpisodeDataset(run)[0]["next", "observation"][0], depth + 1)


def test_a_video_too_large_for_some_players_is_warned_of_once(run):
    with all_warnings() as caught, Recorder(run, "t") as recorder:
        recorder.reset(frame := torch.zeros(8, 4098, 3, dtype=torch.uint8))
        recorder.step(frame)
    (warning,) = caught
    assert "env_indices" in str(warning.message)
    assert "resize" in str(warning.message)
