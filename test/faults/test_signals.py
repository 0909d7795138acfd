"""A trainer is stopped at any moment, and every frame of a finished step is kept."""

import itertools
import json
import linecache
import os
import random
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest
import torch

from test.envs import PaintedEnv, read, reward_of, steps
from test.helpers import (
    ROOT,
    TensorLogger,
    has_ended,
    leftovers,
    run_script,
    start_script,
    wait_until,
)
from torchrl_video import EpisodeDataset, EpisodeRecorder, VideoRecorder, list_clips
from torchrl_video.arrays import host

pytestmark = pytest.mark.slow

# It forks a trainer for each request, because importing torch takes longer than a trial.
NURSERY = """
    import json, multiprocessing, os, signal, sys
    from test.envs import PaintedEnv
    from torchrl_video import VideoRecorder

    def train(run, options):
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env = PaintedEnv([[5, 60, 9], 31], options.pop("batch"))
        env = env.append_transform(VideoRecorder(run, "t", skip=1, **options))
        td = env.reset()
        with open(f"{run}.steps", "wb", buffering=0) as log:
            while True:
                step, td = env.step_and_maybe_reset(env.rand_action(td))
                log.write(b"%a\\n" % step["next", "who"].reshape(-1, 3).tolist())

    for line in sys.stdin:
        trainer = multiprocessing.get_context("fork").Process(target=train, args=json.loads(line))
        trainer.start()
        print(trainer.pid, flush=True)
        trainer.join()
"""


@pytest.fixture(scope="module")
def nursery(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("nursery"))
        with start_script(NURSERY, stdin=-1) as process:
            yield process


def recorded(run):
    """Each env's frames. Every clip must decode to as many as its entry says."""
    frames = defaultdict(list)
    for clip in list_clips(run):
        seen = read(clip.read())
        assert len(seen) == clip.num_frames
        frames[seen[0][0]] += seen
    return frames


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{"batch": []}, {"batch": [2], "per_env": True}], ids=str)
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=str)
def test_a_signal_at_a_random_moment(nursery, run, ending, options, seed):
    print(json.dumps([str(run), options]), file=nursery.stdin, flush=True)
    trainer, log = psutil.Process(int(nursery.stdout.readline())), run.with_suffix(".steps")
    wait_until(lambda: log.exists() and log.stat().st_size)
    (encoder,) = trainer.children()
    time.sleep(random.Random(f"{ending}{options}{seed}").uniform(0, 0.5))
    os.killpg(trainer.pid, ending)
    wait_until(lambda: has_ended(trainer) and has_ended(encoder))
    frames = recorded(run)
    finished = [tuple(who) for line in log.read_text().splitlines() for who in json.loads(line)]
    assert set(finished) <= set(itertools.chain(*frames.values()))
    assert all(len(set(seen)) == len(seen) for seen in frames.values())
    assert not leftovers(run)


def test_ctrl_c_one_step_into_an_episode_keeps_that_step(run):
    recorder = VideoRecorder(run, "t", per_env=True, skip=1)
    with suppress(KeyboardInterrupt), recorder:
        (env := PaintedEnv([3]).append_transform(recorder)).rollout(4, break_when_any_done=False)
        raise KeyboardInterrupt
    assert recorded(run)[0][-2:] == [(0, 1, 0), (0, 1, 1)]
    env.close()


def time_out(*_):
    raise TimeoutError


class Interrupt:
    """Sends a signal just before the n-th line of the package that this thread runs."""

    def __init__(self, line, number=signal.SIGINT, handler=signal.default_int_handler, times=1):
        self.lines_left, self.number, self.handler, self.times = line, number, handler, times

    def __enter__(self):
        self.before = signal.signal(self.number, self.handler)
        sys.settrace(self.trace)
        return self

    def __exit__(self, kind, *_):
        sys.settrace(None)
        assert signal.signal(self.number, self.before) is self.handler
        is_ours = kind in (KeyboardInterrupt, TimeoutError)
        assert is_ours == (self.lines_left < 0) or not (kind is None or is_ours)
        return is_ours

    def trace(self, frame, event, argument):
        if not frame.f_code.co_filename.startswith(str(ROOT / "torchrl_video")):
            return None
        # Python runs no handler between the end of a `with` block and its exit.
        if event == "line" and not line_of(frame).startswith("with "):
            self.lines_left -= 1
            for _ in range(self.times if self.lines_left == -1 else 0):
                signal.raise_signal(self.number)
        return self.trace


def line_of(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()


@pytest.mark.parametrize("options", [{}, {"per_env": True}], ids=str)
def test_ctrl_c_at_any_line_leaves_a_recorder_that_works(tmp_path, options):
    """As in a notebook, where the program goes on."""
    lines = random.Random(0)
    trials = 0
    for line in itertools.accumulate(lines.randint(1, 60) for _ in itertools.count()):
        trials += 1
        recorder = VideoRecorder(run := tmp_path / str(line), "t", skip=1, **options)
        env, finished = PaintedEnv([3]).append_transform(recorder), []
        td = env.reset()
        with Interrupt(line) as ctrl_c:
            for _ in range(4):
                step, td = env.step_and_maybe_reset(env.rand_action(td))
                finished.append(tuple(step["next", "who"].tolist()))
            recorder.dump()
        finished += map(tuple, env.rollout(2)["next", "who"].tolist())
        env.close()
        frames = recorded(run)[0]
        assert set(finished) <= set(frames), line
        assert not leftovers(run), line
        if ctrl_c.lines_left >= 0:
            break
    assert trials > 10


@pytest.mark.parametrize("is_delayed", [False, True])
@pytest.mark.parametrize("kind", ["video", "episodes"])
def test_timeouts_at_random_lines_store_nothing_wrong(run, monkeypatch, kind, is_delayed):
    if is_delayed:
        monkeypatch.setattr(host, "is_on_host", lambda values: False)
    rng = random.Random(0)
    is_video = kind == "video"
    recorder = VideoRecorder(run, "t", skip=1, per_env=True) if is_video else EpisodeRecorder(run)
    env = PaintedEnv([3, 5], (2,)).append_transform(recorder)
    td = env.reset()
    for _ in range(150):
        with Interrupt(rng.randrange(2500), signal.SIGUSR2, time_out):
            for _ in range(4):
                td = env.step_and_maybe_reset(env.rand_action(td))[1]
            recorder.flush()
        for _ in range(rng.choice([0, 0, 8])):
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
    env.rollout(5, break_when_any_done=False)
    env.close()
    assert not leftovers(run)
    clips = list_clips(run)
    if not is_video:
        for episode in (dataset := EpisodeDataset(run)):
            assert torch.equal(episode["who"] + torch.tensor([0, 0, 1]), episode["next", "who"])
            assert steps(episode["pixels"].movedim(-1, 1)) == episode["who"][:, 2].tolist()
        dataset.filter(clips.append)
    assert sum(clip.complete for clip in clips) > 20
    for clip in clips:
        frames = read(clip.read())
        assert len(frames) == clip.num_frames
        if clip.complete:
            assert [step for *_, step in frames] == list(range(clip.episode_length + 1))
            assert clip.episode_return == sum(reward_of(*frame) for frame in frames[1:])


def test_sigterm_is_handled_at_once_while_a_logger_blocks():
    class Stuck(TensorLogger):
        def log_video(self, *arguments, **options):
            signal.raise_signal(signal.SIGTERM)
            events.append("logged")

    events = []
    before = signal.signal(signal.SIGTERM, lambda *_: events.append("handled"))
    try:
        env = PaintedEnv().append_transform(recorder := VideoRecorder(Stuck(), "t"))
        env.rollout(5)
        recorder.dump()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert events == ["handled", "logged"]


def test_a_native_handler_outlasts_recording(run):
    script = """
        import faulthandler, signal, sys
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        signal.signal(signal.SIGUSR1, lambda *_: None)
        faulthandler.register(signal.SIGUSR1, sys.stdout)
        PaintedEnv().append_transform(VideoRecorder(sys.argv[1], "t")).rollout(5)
        signal.raise_signal(signal.SIGUSR1)
    """
    assert "most recent call first" in run_script(script, run)


@pytest.mark.parametrize("per_env", [False, True])
@pytest.mark.parametrize("installed_at", [0, 3])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_handler_that_dumps_in_mid_step(monkeypatch, number, installed_at, per_env):
    recorder = VideoRecorder(logger := TensorLogger(), "t", skip=1, per_env=per_env)
    env, write = PaintedEnv().append_transform(recorder), os.write
    td, due, before = env.reset(), [], signal.getsignal(number)

    def write_with_signal(*arguments):
        if due:
            signal.raise_signal(due.pop())
        return write(*arguments)

    monkeypatch.setattr(os, "write", write_with_signal)  # That is how a frame is handed over.
    try:
        for step in range(10):
            if step == installed_at:
                signal.signal(number, lambda *_: recorder.dump(step=77))
            due += [number] * (step == 4)
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
    finally:
        signal.signal(number, before)
    env.close()
    assert [steps(video) for video in logger.videos] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
    assert logger.calls[0].step == 77


def test_a_worker_forked_inside_a_step_can_dump(run):
    script = """
        import os, sys
        from test.envs import PaintedEnv
        from torchrl_video import VideoRecorder

        def fork_a_worker(episode):
            if not os.fork():
                env = PaintedEnv().append_transform(recorder := VideoRecorder(sys.argv[1], "t"))
                env.rollout(5)
                os._exit(len(recorder.dump()))
            print(os.waitstatus_to_exitcode(os.wait()[1]))

        recorder = VideoRecorder(None, None, episode_trigger=fork_a_worker)
        PaintedEnv().append_transform(recorder).reset()
    """
    assert run_script(script, run).split() == ["1"]
