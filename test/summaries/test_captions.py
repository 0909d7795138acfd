import pytest

from test.helpers import TensorLogger, all_warnings, moving_ramp
from test.summaries.envs import goal_env, roll
from torchrl_video import CSVLogger, VideoRecorder, list_clips, log_video, publish_clips


class Captioned:
    def __init__(self):
        self.captions = []

    def log_video(self, name, video, step=None, caption=None):
        self.captions.append(caption)


def describe(clip):
    return f"{clip.info['task']} at {clip.step}: {clip.success}"


def test_a_function_sees_the_episode_and_the_step_of_the_dump(run):
    tracker, bare = Captioned(), TensorLogger()
    options = {"per_env": True, "info_keys": ["task"], "caption": describe, "env_indices": [0]}
    recorders = [VideoRecorder(logger, "t", **options) for logger in ([run, tracker], bare)]
    goal_env(*recorders).rollout(8, break_when_any_done=False)
    for recorder in recorders:
        recorder.dump(step=700, split=False)
    wanted = ["κόκκινο <b>0</b> куб 0 at 700: True", "κόκκινο <b>0</b> куб 1 at 700: False"]
    assert [clip.caption for clip in list_clips(run)] == tracker.captions == wanted
    assert [call.kwargs["caption"] for call in bare.calls] == wanted


def test_by_default_a_tracker_is_told_what_the_episode_came_to(run):
    direct, later, bare = Captioned(), Captioned(), TensorLogger()
    loggers = (direct, run, bare)
    roll(goal_env(*(VideoRecorder(x, "t", per_env=True, env_indices=[0]) for x in loggers)), 12)
    publish_clips(run, later)
    assert direct.captions == later.captions
    assert direct.captions[:2] == ["return 0, length 3, success", "return 8.75, length 5, failure"]
    assert direct.captions[-1] == "return 2.25, length 2, unfinished"
    assert {clip.caption for clip in list_clips(run)} == {None}
    assert not any(call.kwargs for call in bare.calls)  # Nobody knows where its **kwargs go.


def test_an_empty_caption_replaces_the_default(run):
    roll(goal_env(VideoRecorder(tracker := Captioned(), "t", per_env=True, caption="")), 4)
    assert set(tracker.captions) == {None}


def test_a_function_that_fails_costs_only_the_caption(run):
    recorder = VideoRecorder(run, "t", per_env=True, env_indices=[0], caption=describe)
    with all_warnings():
        goal_env(recorder).rollout(3)
        with pytest.raises(RuntimeError, match=r"caption raised KeyError.'task'"):
            recorder.dump()
    assert [(clip.caption, clip.num_frames) for clip in list_clips(run)] == [(None, 4)]


def test_log_video_takes_a_function_too(run):
    logger = CSVLogger(run.name, run.parent, video_format="mp4")
    logger.log_video("a", moving_ramp()[None], step=3, caption=lambda clip: f"at {clip.step}")
    log_video(run, "b", moving_ramp(), step=4, caption=lambda clip: f"at {clip.step}")
    assert [clip.caption for clip in list_clips(run)] == ["at 3", "at 4"]
