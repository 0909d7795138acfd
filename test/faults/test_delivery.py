"""What is left when loggers, disks and processes fail."""

import os
import re
import shutil
import signal
import sys
import threading
import time

import psutil
import pytest
import torch
from tensordict import TensorDict

from test.envs import PaintedEnv, steps
from test.helpers import (
    TensorLogger,
    all_warnings,
    encoder,
    feed,
    has_ended,
    leftovers,
    noise,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import VideoRecorder, list_clips
from torchrl_video.encoder import client

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_encoder():
    client.stop_encoder()
    yield
    client.stop_encoder()


RECORDING = """
    import os, signal, sys, time
    from test.envs import PaintedEnv
    from test.helpers import TensorLogger
    from torchrl_video import CSVLogger, VideoRecorder

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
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
    options = {"env": {"TMPDIR": str(tmp_path)}}
    with start_script(RECORDING, *arguments, **options) as trainer:
        assert trainer.stdout.readline() == "recorded\n"
        children = psutil.Process(trainer.pid).children()
        (helper,) = [child for child in children if "encoder.server" in " ".join(child.cmdline())]
        assert not any("/dev/shm" in m.path for m in helper.memory_maps())
        if ending == signal.SIGINT:
            os.killpg(trainer.pid, ending)  # As a terminal does.
        else:
            trainer.send_signal(ending)
    wait_until(lambda: has_ended(helper), 15)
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
    assert run_script(source, fresh=True) == "7\n"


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


def test_a_clip_that_a_logger_always_refuses_is_set_aside():
    class Picky(TensorLogger):
        def log_video(self, name, video, step=None):
            if step == 0:
                raise ValueError("too large")
            super().log_video(name, video, step)

    recorder, failures = VideoRecorder(logger := Picky(), "t"), []
    with all_warnings() as caught:
        for step in range(10):
            feed(recorder, [step])
            try:
                recorder.dump(step=step)
            except RuntimeError:
                failures.append(step)
    assert re.search("not tried again.*undelivered_videos", str(caught[-1].message))
    assert failures == list(range(len(failures)))
    assert 0 < len(failures) < 6
    assert [call.step for call in logger.calls] == list(range(1, 10))
    assert [steps(clip.read()) for clip in list_clips("undelivered_videos")] == [[0]]


def test_an_outage_costs_a_few_calls_for_each_dump():
    recorder = VideoRecorder(logger := TensorLogger(failures=10_000), "t")
    with all_warnings():
        for step in range(100):
            feed(recorder, [step])
            with pytest.raises(RuntimeError, match="tracker is down"):
                recorder.dump(step=step)
    assert 10_000 - logger.failures < 250
    logger.failures = 0
    recorder.dump()
    assert sorted(call.step for call in logger.calls) == list(range(100))


def test_a_failing_logger_warns_once_and_never_raises_from_a_step():
    logger = TensorLogger(failures=3)
    env = PaintedEnv([2]).append_transform(
        recorder := VideoRecorder(logger, "t", dump_on_done=True)
    )
    with all_warnings() as caught:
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


def test_the_save_for_slow_envs_leaves_short_clips_alone(run):
    recorder, files = VideoRecorder(run, "t"), []
    while len(files) < 60:  # For longer than the time between two saves.
        for number in range(3):
            time.sleep(0.05 if number else 0)
            feed(recorder, [number])
        files.append(recorder.dump()[0].path.read_bytes())
    assert len(set(files)) == 1


def test_a_frame_larger_than_the_ring():
    logger, video = TensorLogger(), noise(2, 3, 4200, 4200)
    with VideoRecorder(logger, "t") as recorder:
        recorder(TensorDict(pixels=video, batch_size=[2]))
    assert torch.equal(logger.videos[0], video)


def test_a_clip_that_cannot_be_published_waits_for_the_next_dump(run):
    recorder = VideoRecorder(run, "t")
    (run / "videos").touch()
    feed(recorder, range(5))
    with pytest.raises(RuntimeError, match="1 undelivered"):
        recorder.dump()
    (run / "videos").unlink()
    client.stop_encoder()
    assert [steps(clip.read()) for clip in list_clips(run)] == [list(range(5))]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_full_disk_keeps_what_fits_and_recording_goes_on(run):
    recorder = VideoRecorder(run, "t", lossless=True)
    video = noise(200, 32, 32, 3)
    recorder(TensorDict(pixels=video[0]))
    unlimited = psutil.RLIM_INFINITY
    encoder().rlimit(psutil.RLIMIT_FSIZE, (200_000, unlimited))
    rest = TensorDict(pixels=video[1:], batch_size=[199])
    with pytest.warns(RuntimeWarning, match="too large") as warned:
        wait_until(lambda: recorder(rest) is None or len(warned))
    recorder.obs[0]
    encoder().rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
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
