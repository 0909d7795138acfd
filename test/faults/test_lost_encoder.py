"""What is left when the encoder dies or hangs, and the trainer lives on."""

import subprocess
import threading

import pytest

from test.envs import PaintedEnv, steps
from test.helpers import all_warnings, encoder, feed, kill_encoder, leftovers, wait_until
from torchrl_video import VideoRecorder, list_clips, system
from torchrl_video.encoder import client, process
from torchrl_video.media.part import count_packets

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _first_encoder():
    """Only a process's first encoder looks for the drafts of a dead run."""
    client.stop_encoder()
    client._client.process, client._client._has_lost_one = None, False


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_recording_resumes_when_the_encoder_is_lost(run, monkeypatch, fault):
    monkeypatch.setattr(process, "HANG_SECONDS", 2)
    recorder = VideoRecorder(run, "t")
    feed(recorder, range(10))
    assert steps(recorder.obs) == list(range(10))
    lost = encoder()
    lost.kill() if fault == "dies" else lost.suspend()

    def go_on():
        wait_until(lambda: feed(recorder, [99] * 100) or encoder() not in (None, lost))
        feed(recorder, range(10, 20))

    with pytest.warns(RuntimeWarning, match="encoder process .* may lack frames"):
        wait_until(lambda: fault == "hangs" or not lost.is_running()) or go_on()
    with pytest.raises(RuntimeError, match="encoder process"):
        recorder.dump()
    (clip,) = list_clips(run)
    assert [step for step in steps(clip.read()) if step != 99] == list(range(20))
    assert clip.complete == (clip.num_frames == recorder.stats.frames)
    assert not leftovers(run)


def test_a_clip_goes_on_in_a_replacement_that_starts_before_the_loss_is_told(run, monkeypatch):
    recorder = VideoRecorder(run, "t")
    feed(recorder, range(10))
    assert steps(recorder.obs) == list(range(10))
    is_noticed, may_tell, wait = threading.Event(), threading.Event(), subprocess.Popen.wait

    def slow_wait(child, timeout=None):
        is_noticed.set()
        may_tell.wait(30)
        return wait(child, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", slow_wait)
    encoder().kill()
    assert is_noticed.wait(30)
    try:
        feed(recorder, range(10, 20))
        assert steps(recorder.obs) == list(range(20))
        assert not list_clips(run)
    finally:
        may_tell.set()
    with all_warnings() as caught:
        wait_until(lambda: feed(recorder, [99]) or any("lack frames" in str(w) for w in caught))
    with pytest.raises(RuntimeError, match="encoder process"):
        recorder.dump()
    (clip,) = list_clips(run)
    assert [step for step in steps(clip.read()) if step != 99] == list(range(20))


def test_a_clip_that_loses_frames_after_it_has_ended_is_not_complete(run):
    env = PaintedEnv([20]).append_transform(r := VideoRecorder(run, "t", skip=1, per_env=True))
    last = env.step_mdp(env.rollout(9)[-1])
    r.obs[0]
    encoder().suspend()
    env.rollout(20, tensordict=last, auto_reset=False)
    encoder().kill()
    errors = []
    for _ in range(2):  # The second may be the one to deliver.
        try:
            r.flush()
        except RuntimeError as error:
            errors.append(error)
    (clip,) = list_clips(run)
    assert errors
    assert (steps(clip.read()), clip.complete, clip.rewards()) == (list(range(10)), False, None)


@pytest.mark.prompt
def test_a_gif_for_tensorboard_that_lost_frames_is_not_complete(run):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    made = []
    with SummaryWriter(run) as writer, all_warnings():
        recorder = VideoRecorder(writer, "t", skip=1, per_env=True, keep=made.append)
        env = PaintedEnv([30]).append_transform(recorder)
        last = env.step_mdp(env.rollout(9)[-1])
        recorder.obs[0]
        encoder().suspend()
        last = env.step_mdp(env.rollout(10, tensordict=last, auto_reset=False)[-1])
        kill_encoder()
        env.rollout(11, tensordict=last, auto_reset=False)
        with pytest.raises(RuntimeError, match="encoder process"):
            recorder.dump()
    assert [(clip.num_frames, clip.complete) for clip in made] == [(21, False)]


def test_a_clip_is_listed_once_if_the_encoder_dies_as_it_publishes(run, monkeypatch):
    def spawn_one_that_dies(command, *arguments):
        monkeypatch.undo()
        fault = "import os, torchrl_video.encoder.writer as w; "
        fault += "w.ClipWriter.discard = lambda self: os._exit(1); "
        command[2] = command[2].replace("main(", f"{fault}main(")
        return system.spawn_detached(command, *arguments)

    monkeypatch.setattr(system, "spawn_detached", spawn_one_that_dies)
    recorder = VideoRecorder(run, "t")
    feed(recorder, range(10))
    with pytest.raises(RuntimeError, match="encoder process"):
        recorder.dump()
    recorder.flush()
    assert [steps(clip.read()) for clip in list_clips(run)] == [list(range(10))]
    assert len(list(run.glob("videos/*"))) == 1
    assert not leftovers(run)


def test_the_frames_of_a_stuck_env_reach_the_disk(run):
    recorder = VideoRecorder(run, "t")
    feed(recorder, range(5))
    wait_until(lambda: sum(map(count_packets, run.glob(".*/part-*"))) == 5)
    kill_encoder()
    with all_warnings(), pytest.raises(RuntimeError, match="encoder process"):
        recorder.dump()
    assert [steps(clip.read()) for clip in list_clips(run)] == [list(range(5))]
