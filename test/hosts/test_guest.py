"""The package leaves alone what is the program's: its imports, its threads and its folder."""

import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from test.envs import PaintedEnv, steps
from test.exports import demonstrations
from test.helpers import (
    ROOT,
    TensorLogger,
    kill_together,
    leftovers,
    needs,
    posix_only,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    Recorder,
    VideoRecorder,
    VideoWriter,
    list_clips,
)


@pytest.mark.slow
@needs("h5py")
@posix_only
@needs("pyarrow")
def test_a_script_without_torchrl_keeps_its_start_method(run):
    source = """
        import multiprocessing, os, sys
        import torchrl_video
        from torchrl_video.cli.main import main

        dataset = torchrl_video.EpisodeDataset(sys.argv[1]).filter(lambda clip: clip.complete)
        dataset.to_minari("a-v0", root="minari"), dataset.to_lerobot("lerobot", fps=10)
        dataset.write_video(0, "a.mp4", overlay=True)
        assert main(["export", sys.argv[1], "--lerobot", "other", "--fps", "10"]) == 0
        assert not {"torchrl", "tensordict"} & sys.modules.keys()
        assert len(dataset[0]) == 5 and "torchrl" not in sys.modules
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        dataset.storage() if child else torchrl_video.CSVLogger
        assert "torchrl" in sys.modules
        assert multiprocessing.get_start_method(allow_none=True) is None
        torchrl_video.VideoRecorder  # So it is a program of TorchRL's after all.
        assert multiprocessing.get_start_method(allow_none=True) == "spawn"
    """
    demonstrations.record(run)
    run_script(source, run, fresh=True)


@pytest.mark.slow
def test_threads_with_a_recorder_each(run):
    def train(tag):
        frames, ends = np.zeros((12, 16, 16, 3), np.uint8), np.ones(12, bool)
        with Recorder(run, tag, num_envs=12, per_env=True) as recorder:
            for _ in range(8):
                recorder.reset(frames)
                recorder.step(frames, np.ones(12), terminated=ends)

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(train, "abcd"))
    finally:
        sys.setswitchinterval(before)
    assert sorted(clip.tag for clip in list_clips(run)) == sorted("abcd" * 12 * 8)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the masks from /proc")
def test_our_threads_take_no_signals(run):
    PaintedEnv([3]).append_transform(recorder := VideoRecorder(run, "t")).rollout(3)
    recorder.dump()
    ours = [thread for thread in threading.enumerate() if "torchrl-video" in thread.name]
    assert {"torchrl-video-replies", "torchrl-video-closer"} <= {thread.name for thread in ours}
    for thread in filter(threading.Thread.is_alive, ours):
        with open(f"/proc/self/task/{thread.native_id}/status") as status:
            (mask,) = (int(line.split()[1], 16) for line in status if line.startswith("SigBlk"))
        assert all(mask >> (number - 1) & 1 for number in (signal.SIGTERM, signal.SIGUSR1))


@pytest.mark.parametrize("format", ["mp4", "webm", "gif"])
def test_no_draft_has_a_videos_suffix(tmp_path, format):
    def drafts():
        return [path for path in tmp_path.rglob(".partial-*/**/*") if path.is_file()]

    (tracker := TensorLogger()).log_dir = tmp_path
    recorders = [
        VideoRecorder(tmp_path, "open", format=format),
        VideoRecorder(tmp_path, "waiting", format=format, per_env=True, keep=Best(1)),
        VideoRecorder([tracker, TensorLogger()], "for a tracker", per_env=True),
        EpisodeRecorder(tmp_path, keep=Best(1)),
    ]
    env = PaintedEnv([[3, 1000]])
    for recorder in recorders:
        env = env.append_transform(recorder)
    env.rollout(100, break_when_any_done=False)
    with VideoWriter(tmp_path / f"a.{format}") as writer:
        writer.add(np.zeros((16, 16, 3), np.uint8))
        wait_until(lambda: sum(path.name.startswith("video") for path in drafts()) == 2)
        wait_until(lambda: sum(path.name.startswith("part") for path in drafts()) >= 7)
        assert not {path.suffix for path in drafts()} & {".mp4", ".webm", ".gif"}
    env.close()


@pytest.mark.parametrize("version", ["release-0.1", "v3"])
def test_drafts_that_earlier_releases_have_left(run, cli, version):
    shutil.copytree(ROOT / "test/fixtures/drafts" / version, run)
    assert "Recovered" in cli("recover", run, "--force").out
    clips = sorted(list_clips(run), key=lambda clip: clip.episode)
    assert [(clip.complete, steps(clip.read())) for clip in clips] == [
        (True, [0, 1, 2, 3]),
        (False, [0, 1, 2, 3, 4, 5]),
    ]
    episodes = [episode["who"][:, 2].tolist() for episode in EpisodeDataset(run)]
    assert episodes == [[0, 1, 2], [0, 1, 2, 3, 4]]
    assert not leftovers(run)


TRAINER = """
    import os, signal, sys, time
    from test.envs import PaintedEnv
    from torchrl_video import EpisodeRecorder, VideoRecorder
    from torchrl_video.arrays import host

    if "swallows" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: None)
    else:
        host.is_on_host = lambda values: False  # As on an accelerator.
    env = PaintedEnv().append_transform(VideoRecorder("run", "plain", skip=1))
    env = env.append_transform(VideoRecorder("run", "episodic", per_env=True, skip=1))
    td = (env := env.append_transform(EpisodeRecorder("run"))).reset()
    for step in range(1, 250):
        td = env.step_and_maybe_reset(env.rand_action(td))[1]
        os.write(1, b"%d\\n" % step)
        time.sleep(float(sys.argv[1]) * (step > 10))
    time.sleep(100)
"""


def recorded_steps():
    clips = [steps(clip.read()) for clip in list_clips("run")]
    assert all(clip == [*range(len(clip))] for clip in clips)
    return [*(clip[-1] for clip in clips), *map(len, EpisodeDataset("run"))]


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("pause", [0, 100])
def test_sigterm_brings_home_what_waits_on_an_accelerator(pause):
    with start_script(TRAINER, pause) as trainer:
        while trainer.stdout.readline() != "11\n":
            pass
        trainer.terminate()
        finished = int(["11", *trainer.stdout][-1])
    assert trainer.returncode == -signal.SIGTERM
    assert [steps >= finished for steps in recorded_steps()] == [True] * 3


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("is_running", [False, True])
def test_a_swallowed_sigterm_makes_the_kill_after_it_cheap(cli, is_running):
    with start_script(TRAINER, 0.04 if is_running else 100, "swallows") as trainer:
        while trainer.stdout.readline() != "11\n":
            pass
        (encoder,) = psutil.Process(trainer.pid).children()
        encoder.terminate(), trainer.terminate()
        while is_running and trainer.stdout.readline() != "115\n":
            pass
        wait_until(lambda: is_running or encoder.cpu_percent(0.6) < 5)
        kill_together(trainer, encoder)
    cli("recover", "run")
    least = 115 - 5 if is_running else 11  # Otherwise a fragment of 30 frames is the unit.
    assert [steps >= least for steps in recorded_steps()] == [True] * 3


@pytest.mark.slow
@posix_only
def test_a_sigterm_at_any_line_of_a_step_ends_the_program_with_that_step():
    source = """
        import os, signal, sys
        import numpy as np
        from test.faults.test_signals import Interrupt
        from torchrl_video import Recorder

        frame = np.zeros((16, 16, 3), np.uint8)
        for line in range(0, 400, 57):
            if not os.fork():
                (recorder := Recorder(f"run{line}", "t", per_env=True, skip=1)).reset(frame)
                recorder.step(frame)
                sys.settrace(Interrupt(line, signal.SIGTERM, times=2).trace)
                recorder.step(frame, 1.0, terminated=True)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(source).split() == ["-15"] * 8
    for run in Path().glob("run*"):
        assert list_clips(run)[0].num_frames >= 2
