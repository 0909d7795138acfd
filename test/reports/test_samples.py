from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from test.helpers import TensorLogger, duration, mean_error, moving_ramp
from torchrl_video import LogRLSamplesCallback, Tracker, list_clips, read_video

VIDEO = moving_ramp(8, 84, 84)


class Spy:
    def __init__(self, fails=False):
        self.videos, self.logged, self.fails = [], [], fails

    def video(self, path, caption, fps):
        self.videos.append(
            SimpleNamespace(path=Path(path), frames=read_video(path), caption=caption, fps=fps)
        )
        return None if caption == "skip" else Path(path).name

    def log_artifacts(self, artifacts, step):
        assert all(video.path.exists() for video in self.videos)
        if self.fails:
            raise ConnectionError("down")
        self.logged.append((artifacts, step))


def samples(count=3):
    return VIDEO.transpose(0, 1).expand(count, -1, -1, -1, -1)


def call(tracker, iteration=6, callback=None, **outputs):
    callback = callback or LogRLSamplesCallback()
    callback.on_before_optimizer_step(SimpleNamespace(tracker=tracker), iteration, outputs)
    return tracker


def test_the_protocol():
    callback = LogRLSamplesCallback(every_steps="3", max_videos=3.0, fps="8")
    spy = call(Spy(), 6, callback, sample_videos=samples(5), sample_prompts=["a cat", "skip"])
    assert spy.logged == [({"rl_sample_videos": ["sample_6_0.mp4", "sample_6_2.mp4"]}, 6)]
    assert [(v.caption, v.fps) for v in spy.videos] == [("a cat", 8), ("skip", 8), (None, 8)]
    assert not spy.videos[0].path.parent.exists()


def test_when_it_stays_quiet(monkeypatch):
    callback = LogRLSamplesCallback(every_steps=4)
    callback.on_before_optimizer_step(SimpleNamespace(tracker=Spy()))
    callback.on_before_optimizer_step(object(), 0, {"sample_videos": samples()})
    assert not call(Spy(), 6, callback, sample_videos=samples()).videos
    assert not call(Spy(), 8, callback, sample_prompts=["a"]).videos
    assert not call(Spy(), sample_videos=samples(1), sample_prompts=["skip"]).logged
    assert call(Spy(), 7, LogRLSamplesCallback(every_steps=0), sample_videos=samples()).logged
    monkeypatch.setenv("RANK", "1")
    assert not call(Spy(), sample_videos=samples()).videos


@pytest.mark.parametrize(
    "convert",
    [
        lambda v: v,
        lambda v: (v / 255).requires_grad_(),
        lambda v: (v / 255).bfloat16(),
        lambda v: v.numpy(),
    ],
)
def test_any_dtype_gives_the_picture_at_its_own_size(convert):
    spy = call(Spy(), sample_videos=convert(samples(2)), sample_prompts="one prompt")
    assert [video.caption for video in spy.videos] == ["one prompt"] * 2
    assert mean_error(spy.videos[1].frames, VIDEO) < 3


def test_only_the_videos_used_leave_the_device():
    videos = [samples(1)[0], torch.empty(3, 8, 84, 84, device="meta")]
    assert len(call(Spy(), 0, LogRLSamplesCallback(max_videos=1), sample_videos=videos).videos) == 1


def test_a_bad_video_warns_and_the_others_are_logged():
    with pytest.warns(RuntimeWarning, match=r"video 0 .*\(B, 3, T, H, W\)"):
        spy = call(Spy(), sample_videos=[VIDEO, samples(1)[0]])
    assert spy.logged == [({"rl_sample_videos": ["sample_6_1.mp4"]}, 6)]


def test_a_tracker_that_raises_loses_nothing():
    with pytest.warns(RuntimeWarning, match="undelivered_videos"):
        spy = call(Spy(fails=True), sample_videos=samples(2), sample_prompts=["a", "b"])
    assert [(clip.step, clip.caption) for clip in list_clips("undelivered_videos")] == [
        (6, "a"),
        (6, "b"),
    ]
    assert not spy.videos[0].path.exists()


def test_it_mixes_in_beside_a_trainers_callback_and_logs_anywhere(run):
    class Callback:
        def __init__(self):
            self.name = "set by the trainer's class"

        def on_before_optimizer_step(self, method, iteration=0, outputs=None):
            pass

    class Samples(LogRLSamplesCallback, Callback):
        pass

    callback = Samples(max_videos=2)
    call(Tracker(run), 6, callback, sample_videos=samples(), sample_prompts=["a cat"])
    clips = list_clips(run)
    assert callback.name
    found = [(clip.tag, clip.step, clip.caption, duration(clip.path)) for clip in clips]
    assert found == [("rl_sample_videos/0", 6, "a cat", 0.5), ("rl_sample_videos/1", 6, None, 0.5)]
    assert mean_error(clips[0].read(), VIDEO) < 3


def test_bad_arguments():
    for options in ({"fps": 0}, {"max_videos": "many"}, {"every_steps": None}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            LogRLSamplesCallback(**options)
    with pytest.raises(TypeError, match="log_video method"):
        Tracker(3)


def test_only_the_video_that_a_logger_refuses_is_set_aside():
    logger = TensorLogger(failures=1)
    with pytest.warns(RuntimeWarning, match="undelivered_videos"):
        call(Tracker(logger), sample_videos=samples(3))
    assert [entry.name for entry in logger.calls] == ["rl_sample_videos/1", "rl_sample_videos/2"]
    assert [clip.tag for clip in list_clips("undelivered_videos")] == ["rl_sample_videos/0"]
