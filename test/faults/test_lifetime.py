"""Recorders that are dropped, forked, left open at exit, or held up by another."""

import gc
import multiprocessing
import threading
import time
import weakref
from dataclasses import replace

import pytest

from test.envs import PaintedEnv, steps
from test.helpers import TensorLogger, encoder, leftovers, run_script, wait_until
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    PixelRenderTransform,
    VideoRecorder,
    list_clips,
)
from torchrl_video.encoder import process

pytestmark = pytest.mark.slow


def test_a_program_that_drops_its_env_exits_with_everything_delivered(run):
    script = """
        import gc, multiprocessing, sys
        from test.envs import PaintedEnv
        from torchrl_video import CSVLogger, EpisodeRecorder, VideoRecorder

        def train(run, collects):
            env = PaintedEnv([7]).append_transform(EpisodeRecorder(run))
            logger = CSVLogger("log", run, video_format="pt")
            env.append_transform(VideoRecorder(logger, "t", per_env=True))
            env.rollout(30, break_when_any_done=False)
            del env
            if collects:
                gc.collect()

        for trial in range(6):
            arguments = (f"{sys.argv[1]}/{trial}", trial % 2)
            worker = multiprocessing.get_context("fork").Process(target=train, args=arguments)
            worker.start()
            worker.join()
        train(f"{sys.argv[1]}/6", True)
    """
    run_script(script, run)
    for folder in (run / str(trial) for trial in range(7)):
        assert [len(episode) for episode in EpisodeDataset(folder)] == [7, 7, 7, 7, 2]
        assert [clip.episode_length for clip in list_clips(folder / "log")] == [7, 7, 7, 7, 2]
    assert not leftovers(run)


class Trainer:
    def __init__(self, run):
        self.step = 5
        options = {"keep": lambda clip: self.step}
        self.env = PaintedEnv([3]).append_transform(
            VideoRecorder(run, "t", per_env=True, step_fn=lambda: self.step, **options)
        )
        self.env.append_transform(EpisodeRecorder(run, **options))


@pytest.mark.parametrize("is_closed", [True, False])
def test_a_dropped_recorder_holds_nothing(run, is_closed):
    trainer = Trainer(run)
    trainer.env.rollout(5, break_when_any_done=False)
    for recorder in trainer.env.transform:
        recorder.flush()  # This has started its thread, which must outlast the collection.
    del recorder
    if is_closed:
        trainer.env.close()
    del trainer

    def is_gone():
        gc.collect()
        return not any(type(thing) is Trainer for thing in gc.get_objects())

    wait_until(is_gone)
    assert [(clip.step, clip.episode_length) for clip in list_clips(run)] == [(5, 3), (5, 2)]
    assert len(EpisodeDataset(run)) == 2


@pytest.mark.parametrize("count", [1, 2])
def test_a_logger_lives_as_long_as_its_recorder_is_open(count):
    logger = TensorLogger()
    logger.recorder = VideoRecorder(logger, "t")
    envs = [PaintedEnv().append_transform(logger.recorder.clone()) for _ in range(count)]
    for env in envs:
        env.rollout(5)
    reference = weakref.ref(logger)
    for env in envs:
        env.close()
    del env, envs, logger

    def is_gone():
        gc.collect()
        return reference() is None

    wait_until(is_gone)  # The thread that delivered the last clip may still be returning.


def test_a_slow_destination_holds_up_nothing_else(run, monkeypatch):
    monkeypatch.setattr(process, "HANG_SECONDS", 0.5)
    is_uploading, may_return = threading.Event(), threading.Event()

    class Slow(TensorLogger):
        def _adapt_destination(self, destination):  # As a tracker, it is called from a thread.
            return replace(destination, any_thread=True)

        def log_video(self, *arguments, **options):
            is_uploading.set()
            may_return.wait(60)

    PaintedEnv().append_transform(slow := VideoRecorder(Slow(), "t")).rollout(5)
    env = PaintedEnv([4]).append_transform(episodes := EpisodeRecorder(run))
    env.append_transform(VideoRecorder(run, "t", skip=1))
    (dump := threading.Thread(target=slow.dump)).start()
    try:
        assert is_uploading.wait(30)
        before = encoder()
        env.rollout(4)
        episodes.flush()
        assert len(EpisodeDataset(run)) == 1
        time.sleep(1.5)
        assert encoder() == before
    finally:
        may_return.set()
        dump.join()
    env.close()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 1, 2, 3, 4]]


def test_a_worker_forked_inside_a_pause_records(run):
    def work():
        env.rollout(4)
        env.close()

    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t", skip=1))
    with recorder.paused():
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
    worker.join()
    assert [steps(clip.read()) for clip in list_clips(run)] == [[0, 1, 2, 3, 4]]


def test_another_thread_can_save_the_state_while_the_users_code_runs():
    called = set()

    def probe(name, result):
        def function(*_, **__):
            (other := threading.Thread(target=recorder.state_dict)).start()
            other.join(10)
            called.add(f"{name} was locked" if other.is_alive() else name)
            return result(*_) if callable(result) else result

        return function

    logger = TensorLogger()
    logger.log_video = probe("logger", None)
    recorder = VideoRecorder(
        logger,
        "t",
        per_env=True,
        episode_trigger=probe("episode_trigger", True),
        step_trigger=probe("step_trigger", False),
        keep=probe("keep", True),
        step_fn=probe("step_fn", 1),
    )
    render = PixelRenderTransform(on_demand=True, preproc=probe("render", lambda image: image))
    env = PaintedEnv([3], pixels=False).append_transform(render).append_transform(recorder)
    env.rollout(7, break_when_any_done=False)
    recorder.dump()
    assert called == {"logger", "episode_trigger", "step_trigger", "keep", "step_fn", "render"}
