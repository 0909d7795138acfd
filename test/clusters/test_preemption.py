"""Jobs that are ended from outside, and the runs that come after them."""

import os
import signal
import socket
import time
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from test.envs import PaintedEnv, steps
from test.helpers import (
    has_ended,
    kill_together,
    leftovers,
    start_script,
    wait_until,
)
from test.namespaces import need_namespaces
from torchrl_video import EpisodeDataset, EpisodeRecorder, VideoRecorder, list_clips
from torchrl_video.encoder.client import stop_encoder

pytestmark = pytest.mark.slow

IN_CONTAINER = "from test.namespaces import enter_container; enter_container({})\n"
TRAINER = """
import signal, sys, time
from test.envs import PaintedEnv
from torchrl_video import EpisodeRecorder, VideoRecorder

if "handles" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
before = signal.getsignal(signal.SIGTERM)
env = PaintedEnv([[5, 1000]]).append_transform(VideoRecorder("run", "t", per_env=True, skip=1))
env = env.append_transform(EpisodeRecorder("run"))
env.rollout(105, break_when_any_done=False)
assert signal.getsignal(signal.SIGTERM) == before or before == signal.SIG_DFL
print(flush=True)
time.sleep(100)
"""


@pytest.mark.parametrize(
    ("handler", "status", "to_all"), [("", 143, False), ("", 143, True), ("handles", 3, True)]
)
def test_sigterm_loses_nothing_where_all_processes_end_with_the_trainer(handler, status, to_all):
    """The namespace's first process only waits for the trainer, as a container's init does."""
    need_namespaces()
    with start_script(IN_CONTAINER.format(True) + TRAINER, handler) as job:
        job.stdout.readline()
        _, trainer, encoder = psutil.Process(job.pid).children(recursive=True)
        encoder.suspend()  # So it cannot win a race by luck.
        for process in (trainer, encoder)[: 1 + to_all]:
            process.terminate()
        time.sleep(1)
        encoder.resume()
    assert job.returncode == status
    assert [steps(clip.read()) for clip in list_clips("run")] == [[*range(6)], [*range(101)]]
    assert [len(episode) for episode in EpisodeDataset("run")] == [5, 100]
    assert not leftovers("run")


@pytest.mark.parametrize(
    ("workers", "swallow", "with_init"),
    [(0, False, False), (2, False, False), (2, True, False), (2, False, True)],
)
def test_sigterm_to_the_first_process_of_a_container(workers, swallow, with_init):
    need_namespaces()
    source = f"""
        import os, signal, time
        from torchrl.envs import ParallelEnv
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        def make():
            if {swallow} and os.getpid() != 1:  # As pygame does.
                signal.signal(signal.SIGTERM, lambda *_: None)
            return PaintedEnv().append_transform(VideoRecorder("run", "t", per_env=True, skip=1))

        env = ParallelEnv(2, make, mp_start_method="fork") if {workers} else make()
        if not {workers}:  # A handler for a while.
            signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
        env.rollout(50)
        print(flush=True)
        time.sleep(100)
    """
    with start_script(IN_CONTAINER.format(with_init) + dedent(source)) as job:
        while job.stdout.readline().strip():  # TorchRL logs there too.
            pass
        psutil.Process(job.pid).children(recursive=True)[with_init].terminate()
    assert job.returncode == 143
    assert [steps(clip.read()) for clip in list_clips("run")] == [[*range(51)]] * (workers or 1)


def test_sigterm_still_ends_the_process_by_that_signal():
    with start_script(TRAINER) as trainer:
        trainer.stdout.readline()
        trainer.terminate()
    assert trainer.returncode == -signal.SIGTERM
    assert len(list_clips("run")) == 2


@pytest.mark.parametrize("host", [None, "another"])
def test_a_restarted_run_finishes_the_drafts_of_the_last(host):
    with start_script(TRAINER) as trainer:
        trainer.stdout.readline()
        (encoder,) = psutil.Process(trainer.pid).children()
        wait_until(lambda: encoder.cpu_percent(0.3) < 5)
        kill_together(trainer, encoder)
    assert (len(list_clips("run")), len(EpisodeDataset("run"))) == (1, 1)
    if host is not None:  # It has been silent for long.
        for job in Path("run").rglob("job.json"):
            job.write_text(job.read_text().replace(f'"{socket.gethostname()}"', f'"{host}"'))
        for owner in Path("run").rglob(".owner-*"):
            os.utime(owner, (0, 0))
    env = PaintedEnv([2]).append_transform(VideoRecorder("run", "again", per_env=True, skip=1))
    env = env.append_transform(EpisodeRecorder("run"))
    env.rollout(2)
    env.close()
    stop_encoder()
    (clip,) = (clip for clip in list_clips("run") if not clip.complete)
    assert clip.num_frames >= 101 - 2 * clip.fps
    assert steps(clip.read()) == list(range(clip.num_frames))
    assert len(EpisodeDataset("run")) == 3
    assert not leftovers("run")


@pytest.mark.parametrize("with_encoder", [False, True])
def test_a_killed_clip_has_the_latest_known_step(cli, with_encoder):
    source = """
        import time
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        step = 0
        env = PaintedEnv().append_transform(VideoRecorder("run", "t", skip=1, step_fn=lambda: step))
        for step in (100, 200, 300):
            time.sleep(1.2)
            env.rollout(70)
        print(flush=True)
        time.sleep(100)
    """
    with start_script(source) as trainer:
        trainer.stdout.readline()
        (encoder,) = psutil.Process(trainer.pid).children()
        if with_encoder:
            wait_until(lambda: '"step": 300' in next(Path("run").glob(".*/job.json")).read_text())
        kill_together(trainer, encoder) if with_encoder else trainer.kill()
    wait_until(lambda: has_ended(encoder))
    cli("recover", "run")
    assert [clip.step for clip in list_clips("run")] == [300]


@pytest.mark.long
def test_an_encoder_that_cannot_keep_up_is_not_left_with_a_long_backlog(cli):
    source = """
        import time, torch
        from torchrl_video import Recorder

        frames, ends = torch.randint(256, (32, 16, 16, 3), dtype=torch.uint8), torch.ones(32) > 0
        recorder = Recorder("run", "t", num_envs=32, per_env=True, skip=1)
        while True:
            recorder.reset(frames)
            for step in range(3):
                recorder.step(frames, torch.zeros(32), terminated=ends & (step == 2))
            print(time.monotonic(), flush=True)
    """
    with start_script(source) as trainer:
        ended = [float(trainer.stdout.readline())]
        while ended[-1] < ended[0] + 10:
            ended.append(float(trainer.stdout.readline()))
        kill_together(trainer, *psutil.Process(trainer.pid).children())
    cli("recover", "run")
    # Without a bound, the ring would take 40 times as many clips as the encoder has finished.
    assert sum(clip.complete for clip in list_clips("run")) >= 32 * len(ended) / 2
