"""What is left when loggers, disks and processes fail."""

import os
import resource
import shutil
import signal
import threading
import time
import warnings

import psutil
import pytest
import torch
from tensordict import TensorDict

from test.envs import PaintedEnv, paint, steps
from test.helpers import (
    TensorLogger,
    encoder,
    leftovers,
    noise,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import VideoRecorder, list_clips
from torchrl_video.encoder import client, process

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_encoder():
    client.stop_encoder()
    yield
    client.stop_encoder()


def feed(recorder, numbers):
    for number in numbers:
        recorder(TensorDict(pixels=paint(0, 0, number)))


RECORDING = """
    import os, sys, time
    from test.envs import PaintedEnv
    from test.helpers import TensorLogger
    from torchrl_video import CSVLogger, VideoRecorder

    logger = {"folder": "run", "pt": CSVLogger("run", "."), "tensor": TensorLogger(), "none": None}
    env = PaintedEnv().append_transform(VideoRecorder(logger[sys.argv[1]], "t", skip=1))
    env.rollout(6)
    if sys.argv[2:] == ["fork"] and os.fork() == 0:
        os.close(1)
        time.sleep(20)
        os._exit(0)
    print("recorded", flush=True)
    time.sleep(100)
"""


@pytest.mark.parametrize(
    ("ending", "arguments", "folder"),
    [
        (signal.SIGKILL, ["folder"], "run"),
        (signal.SIGKILL, ["folder", "fork"], "run"),
        (signal.SIGKILL, ["pt"], "run"),
        (signal.SIGKILL, ["tensor"], "undelivered_videos"),
        (signal.SIGKILL, ["none"], None),
        (signal.SIGTERM, ["folder"], "run"),
        (signal.SIGINT, ["folder"], "run"),
    ],
)
def test_a_killed_process_leaves_a_whole_video_and_nothing_else(
    tmp_path, ending, arguments, folder
):
    options = {"env": {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    with start_script(RECORDING, *arguments, **options) as trainer:
        assert trainer.stdout.readline() == "recorded\n"
        children = psutil.Process(trainer.pid).children()
        (helper,) = [child for child in children if "encoder.server" in " ".join(child.cmdline())]
        assert not any("/dev/shm" in m.path for m in helper.memory_maps())
        if ending == signal.SIGINT:
            os.killpg(trainer.pid, ending)  # As a terminal does.
        else:
            trainer.send_signal(ending)
    wait_until(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE, 15)
    for child in children:
        if child != helper:
            child.kill()
    if folder is not None:
        (clip,) = list_clips(folder)
        assert (steps(clip.read()), clip.num_frames) == (list(range(7)), 7)
        assert (clip.path.name, clip.complete) == ("t_0.mp4", ending == signal.SIGINT)
    assert not leftovers(".")
    assert not list(tmp_path.glob("*video*"))


def test_a_script_that_just_ends_delivers_to_its_logger():
    source = """
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        class Logger:
            def log_video(self, name, video, step):
                print(video.shape[1])

        env = PaintedEnv().append_transform(VideoRecorder(Logger(), "t", skip=1))
        env.rollout(6)
    """
    assert run_script(source) == "7\n"


def test_a_logger_that_raises_loses_nothing():
    logger = TensorLogger(failures=1)
    recorder = VideoRecorder(logger, "t")
    feed(recorder, range(3))
    with pytest.raises(RuntimeError, match=r"the tracker is down.*1 undelivered"):
        recorder.dump("a", 10)
    feed(recorder, range(3, 5))
    assert len(recorder.dump("b", 20)) == 2
    delivered = [(call.name, call.step, steps(call.video[0])) for call in logger.calls]
    assert delivered == [("t_a", 10, [0, 1, 2]), ("t_b", 20, [3, 4])]


def test_a_failing_logger_warns_once_and_never_raises_from_a_step():
    logger = TensorLogger(failures=3)
    env = PaintedEnv([2]).append_transform(
        recorder := VideoRecorder(logger, "t", dump_on_done=True)
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        env.rollout(6, break_when_any_done=False)
        wait_until(lambda: env.reset() is not None and not logger.failures)
    assert len([w for w in caught if "tracker is down" in str(w.message)]) == 1
    with pytest.raises(RuntimeError, match="tracker is down"):
        recorder.flush()
    recorder.flush()
    assert [call.step for call in logger.calls] == [0, 1, 2]


def test_unknown_loggers_are_called_on_the_users_thread():
    threads = []

    class Logger:
        def log_video(self, **_):
            threads.append(threading.current_thread())

    env = PaintedEnv([2]).append_transform(VideoRecorder(Logger(), "t", dump_on_done=True))
    env.rollout(2)
    wait_until(lambda: env.reset() is not None and threads)
    assert threads == [threading.current_thread()]


def test_a_slow_encoder_gets_every_frame_in_order():
    logger, video = TensorLogger(), noise(100, 512, 512, 3)  # More than the ring holds.
    recorder = VideoRecorder(logger, "t")
    recorder(TensorDict(pixels=video[0]))
    helper = encoder()
    helper.suspend()
    threading.Timer(0.5, helper.resume).start()
    for frame in video[1:]:
        recorder(TensorDict(pixels=frame))
    recorder.dump()
    assert torch.equal(logger.videos[0].movedim(1, -1), video)


def test_a_frame_larger_than_the_ring():
    logger, video = TensorLogger(), noise(2, 3, 4200, 4200)
    with VideoRecorder(logger, "t") as recorder:
        recorder(TensorDict(pixels=video, batch_size=[2]))
    assert torch.equal(logger.videos[0], video)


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


def test_a_clip_that_cannot_be_published_waits_for_the_next_dump(run):
    recorder = VideoRecorder(run, "t")
    (run / "videos").touch()
    feed(recorder, range(5))
    with pytest.raises(RuntimeError, match="1 undelivered"):
        recorder.dump()
    (run / "videos").unlink()
    client.stop_encoder()
    assert [steps(clip.read()) for clip in list_clips(run)] == [list(range(5))]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_keeps_what_fits_and_recording_goes_on(run):
    recorder = VideoRecorder(run, "t", lossless=True)
    video = noise(200, 32, 32, 3)
    recorder(TensorDict(pixels=video[0]))
    unlimited = resource.RLIM_INFINITY
    encoder().rlimit(resource.RLIMIT_FSIZE, (200_000, unlimited))
    rest = TensorDict(pixels=video[1:], batch_size=[199])
    with pytest.warns(RuntimeWarning, match="too large") as warned:
        wait_until(lambda: recorder(rest) is None or len(warned))
    recorder.obs[0]
    encoder().rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    time.sleep(1.1)
    recorder(TensorDict(pixels=video[-5:], batch_size=[5]))
    with pytest.raises(RuntimeError, match="too large"):
        recorder.dump()
    (clip,) = list_clips(run)
    frames = clip.read().movedim(1, -1)
    assert not clip.complete
    assert torch.equal(frames[:30], video[:30])
    assert torch.equal(frames[-5:], video[-5:])


def test_a_deleted_run_folder_is_reported_and_made_again(run):
    recorder = VideoRecorder(run, "t")
    feed(recorder, range(5))
    recorder.obs[0]
    shutil.rmtree(run)
    with pytest.raises(RuntimeError, match="reached the disk"):
        recorder.dump()
    feed(recorder, range(3))
    assert steps(recorder.dump()[0].read()) == [0, 1, 2]


def test_a_fork_with_an_open_clip_and_a_chdir(tmp_path):
    run = os.path.abspath("run")
    recorder = VideoRecorder("run", "t")
    feed(recorder, range(3))
    os.chdir(tmp_path)
    if (child := os.fork()) == 0:
        try:
            feed(recorder, [7, 8])
            recorder.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    feed(recorder, range(3, 5))
    recorder.close()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[7, 8], [0, 1, 2, 3, 4]]


def test_the_ring_works_without_memfd(run, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    feed(recorder := VideoRecorder(run, "t"), range(3))
    assert steps(recorder.dump()[0].read()) == [0, 1, 2]


def test_episodes_leave_no_files_or_threads_open(run):
    env = PaintedEnv([2, 3], (4,)).append_transform(
        recorder := VideoRecorder(run, "t", per_env=True)
    )
    counts = []
    for _ in range(3):
        env.rollout(30, break_when_any_done=False)
        recorder.dump()
        counts.append((psutil.Process().num_fds(), threading.active_count(), encoder().num_fds()))
    assert len(list_clips(run)) == 150
    assert all(last <= first for first, last in zip(counts[0], counts[-1], strict=True))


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
