import pytest
import torch

from test.envs import PaintedEnv, steps
from test.helpers import TensorLogger, all_warnings, duration, leftovers, noise, start_script
from test.loggers.stores import tensorboard_videos
from torchrl_video import (
    CSVLogger,
    VideoRecorder,
    list_clips,
    log_video,
    publish_clips,
    write_video,
)


def record(logger, episodes):
    env = PaintedEnv([2]).append_transform(VideoRecorder(logger, "t", skip=1, per_env=True, fps=10))
    env.rollout(2 * episodes, break_when_any_done=False)
    env.close()


def test_an_unknown_logger_gets_the_exact_tensor(tmp_path):
    logger, video = TensorLogger(), noise(2, 3, 3, 9, 7)
    log_video(logger, "v", video)
    log_video(logger, "v", write_video(tmp_path / "a.mp4", video, lossless=True))
    log_video(logger, "w", video / 255, step=4, fps=5, caption="hi")
    assert [(c.name, c.step, c.kwargs) for c in logger.calls] == [
        ("v", 0, {}),
        ("v", 1, {"fps": 30}),
        ("w", 4, {"fps": 5, "caption": "hi"}),
    ]
    assert all(torch.equal(call.video, video.view(1, 6, 3, 9, 7)) for call in logger.calls)


def test_a_clip_keeps_its_description_and_its_file(run, tmp_path):
    record(run, 2)
    clip = list_clips(run)[1]
    log_video(tmp_path / "copy", "again", clip)
    log_video(tmp_path / "copy", "slow", clip, fps=1, step=9)
    log_video(run, "twin", clip)
    same, slow = list_clips(tmp_path / "copy")
    assert (same.tag, same.step, same.episode, same.episode_return) == (
        "again",
        clip.step,
        1,
        clip.episode_return,
    )
    assert torch.equal(same.rewards(), clip.rewards())
    assert same.path.read_bytes() == clip.path.read_bytes()
    assert (slow.step, duration(slow.path), steps(slow.read())) == (9, 3, [0, 1, 2])
    assert not leftovers(tmp_path)


def test_bad_input(run, tmp_path):
    for video, message in [
        (noise(0, 3, 8, 8), "no frames"),
        (noise(8), "shape"),
        (tmp_path / "no.mp4", "no.mp4"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            log_video(run, "v", video)
    with pytest.raises(TypeError, match="log_video method"):
        log_video(object(), "v", noise(1, 3, 8, 8))
    with pytest.raises(ValueError, match="itself"):
        publish_clips(run, run)
    assert not list(run.iterdir())


@pytest.mark.parametrize("format", ["mp4", "pt", "memmap"])
def test_each_logger_gets_each_clip_once(tmp_path, format):
    source, first, second = CSVLogger("run", tmp_path, format), TensorLogger(), TensorLogger()
    counts = []
    for episodes in (2, 1, 0):
        if episodes:
            record(source, episodes)
        counts.append(len(publish_clips(tmp_path / "run", first)))
    assert counts == [2, 1, 0]
    assert len(publish_clips(tmp_path / "run", second)) == 3
    assert [steps(video) for video in first.videos] == [[0, 1, 2]] * 3


def test_a_failure_or_a_missing_file_holds_up_no_other_clip(run):
    record(run, 3)
    logger = TensorLogger(failures=1)
    missing = list_clips(run)[2].path
    missing.rename(run / "away")
    with pytest.warns(RuntimeWarning, match="1 clip.* not sent.*tracker is down"):
        assert [clip.step for clip in publish_clips(run, logger)] == [4]
    (run / "away").rename(missing)
    with all_warnings("error"):
        publish_clips(run, logger)
    assert [call.step for call in logger.calls] == [4, 2, 6]


@pytest.mark.slow
def test_other_jobs_send_only_what_is_new(run, tmp_path):
    source = """
        import sys
        from torch.utils.tensorboard import SummaryWriter
        from torchrl_video import publish_clips

        with SummaryWriter(sys.argv[2]) as writer:
            publish_clips(sys.argv[1], writer)
    """
    record(run, 12)
    for job in [start_script(source, run, tmp_path / "board") for _ in range(2)]:
        with job:
            assert job.wait() == 0
    assert sorted(video.step for video in tensorboard_videos(tmp_path / "board")) == list(
        range(2, 26, 2)
    )
