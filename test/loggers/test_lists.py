"""A recorder that is given several loggers."""

import pytest

from test.envs import steps
from test.helpers import TensorLogger, all_warnings, feed
from torchrl_video import VideoRecorder, list_clips


def test_a_logger_that_fails_holds_up_no_other(run):
    failing, sound = TensorLogger(failures=1), TensorLogger()
    recorder = VideoRecorder([failing, run, sound], "t")
    feed(recorder, range(3))
    with all_warnings(), pytest.raises(RuntimeError, match="the tracker is down"):
        recorder.dump(step=10)
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 1, 2]]
    assert [steps(video) for video in sound.videos] == [[0, 1, 2]]
    recorder.close()
    assert len(failing.calls) == len(sound.calls) == 1
