"""Exceptions in mid-step, and code that runs in the middle of one."""

import os
import signal
import threading
import warnings
from contextlib import suppress

import gymnasium
import pytest
from torchrl.envs import ConditionalSkip, Transform

from test.envs import PaintedEnv, paint, steps
from test.helpers import TensorLogger, leftovers
from test.loops.envs import Painted
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    RecordEpisodes,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    VideoRecorder,
    list_clips,
)


class Actions(Transform):
    """Has an inverse pass of its own, and raises once after the env has taken step 2."""

    failures = 1

    def _inv_call(self, td):
        return td

    def _reset(self, td, reset_td):
        return reset_td

    def _step(self, td, next_td):
        if next_td["who"][2] == 2 and self.failures:
            self.failures -= 1
            raise ArithmeticError
        return next_td


def with_both_recorders(env, run):
    env = env.append_transform(VideoRecorder(run, "t", per_env=True, skip=1))
    return env.append_transform(EpisodeRecorder(run))


def test_a_step_that_is_lost_behind_an_action_transform(run):
    env = with_both_recorders(PaintedEnv([5]).append_transform(Actions()), run)
    td, stored = env.reset(), []
    for _ in range(10):
        try:
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
        except ArithmeticError:
            continue
    env.close()
    found = [(steps(clip.read()), clip.complete, clip.episode_length) for clip in list_clips(run)]
    assert found == [([0, 1, 3, 4, 5], False, None), ([0, 1, 2, 3, 4, 5], True, 5)]
    EpisodeDataset(run).filter(stored.append)
    assert [clip.episode for clip in stored if clip.complete] == [1]


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_step_that_is_lost_inside_a_wrapper(run, is_vector):
    class Failing(gymnasium.Wrapper):
        count = 0

        def step(self, action):
            result, self.count = self.env.step(action), self.count + 1
            if self.count == 2:
                raise ArithmeticError
            return result

    def make():
        return Failing(Painted([5]))

    env = gymnasium.vector.SyncVectorEnv([make]) if is_vector else make()
    env = (RecordVectorVideo if is_vector else RecordVideo)(env, run, per_env=True)
    (env := RecordEpisodes(env, run)).reset()
    for _ in range(5):
        with suppress(ArithmeticError):
            env.step(env.action_space.sample())
    env.close()
    assert [(steps(c.read()), c.complete) for c in list_clips(run)] == [([0, 1, 3, 4, 5], False)]
    assert [len(episode) for episode in EpisodeDataset(run)] == [1, 2]


def test_a_step_that_is_cancelled_and_an_inverse_by_hand_lose_nothing(run):
    turns = iter(range(100))
    skip = ConditionalSkip(lambda td: next(turns) % 3 == 1)
    env = with_both_recorders(PaintedEnv([4]).append_transform(skip), run)
    td = env.reset()
    while not td["who"][1]:
        env.transform[1].inv(env.rand_action(td))
        td = env.step_and_maybe_reset(td)[1]
    env.close()
    assert [(steps(c.read()), c.complete) for c in list_clips(run)] == [([0, 1, 2, 3, 4], True)]
    assert [len(episode) for episode in EpisodeDataset(run)] == [4]


@pytest.fixture
def on_next_write(monkeypatch):
    """Has a signal handler run just before a frame is handed to the encoder."""
    due, write, before = [], os.write, signal.getsignal(signal.SIGINT)

    def write_with_signal(*arguments):
        if due:
            signal.signal(signal.SIGINT, due.pop())
            signal.raise_signal(signal.SIGINT)
        return write(*arguments)

    monkeypatch.setattr(os, "write", write_with_signal)
    yield due.append
    signal.signal(signal.SIGINT, before)


def test_a_handler_that_records_in_mid_step(run, on_next_write):
    def evaluate(*_):
        other.reset(paint(1, 0, 7))
        other.step(paint(1, 0, 8))

    with Recorder(run, "a") as recorder, Recorder(run, "b") as other:
        recorder.reset(paint(0, 0, 0))
        on_next_write(evaluate)
        for step in (1, 2):
            recorder.step(paint(0, 0, step))
    assert {clip.tag: steps(clip.read()) for clip in list_clips(run)} == {
        "a": [0, 1, 2],
        "b": [7, 8],
    }


@pytest.mark.parametrize("removes_itself", [False, True])
def test_a_timeout_in_a_logger_reaches_the_program_and_loses_nothing(removes_itself):
    def time_out(number, frame):
        if removes_itself:
            signal.signal(number, before)
        else:
            del frame
        raise TimeoutError

    class Hanging(TensorLogger):
        def log_video(self, *arguments, **options):
            if signal.getsignal(signal.SIGINT) is time_out:
                signal.raise_signal(signal.SIGINT)
            super().log_video(*arguments, **options)

    (recorder := Recorder(logger := Hanging(), "t")).reset(paint(0, 0, 0))
    before = signal.signal(signal.SIGINT, time_out)
    try:
        with pytest.raises(TimeoutError):
            recorder.dump()
    finally:
        signal.signal(signal.SIGINT, before)
    recorder.close()
    assert [steps(video) for video in logger.videos] == [[0]]


def test_a_trigger_that_dumps_is_served_after_its_step(run):
    def trigger(step):
        if step == 2:
            returned.append(recorder.dump(step=9))
        return step == 0

    returned, recorder = [], Recorder(run, "t", step_trigger=trigger, video_length=9)
    with recorder:
        recorder.reset(paint(0, 0, 0))
        for step in range(1, 6):
            recorder.step(paint(0, 0, step))
    assert [steps(clip.read()) for clip in list_clips(run)] == [[1, 2, 3], [4, 5]]
    assert (returned, leftovers(run)) == ([[]], [])


@pytest.mark.parametrize("options", [{"per_env": True}, {"episode_trigger": 1}], ids=str)
def test_an_older_state_sets_no_counter_back(run, options):
    env = PaintedEnv([2]).append_transform(recorder := VideoRecorder(run, "t", **options))
    env.rollout(2)
    recorder.dump(step=10)
    older = recorder.state_dict()
    env.rollout(4, break_when_any_done=False)
    recorder.dump(step=20)
    recorder.load_state_dict(older)
    env.rollout(2)
    env.close()
    assert [(c.episode, c.step) for c in list_clips(run)] == [(0, 10), (1, 20), (2, 20), (3, 8)]


def test_an_older_state_fires_no_step_trigger_again(run):
    asked = []
    env = PaintedEnv().append_transform(
        recorder := VideoRecorder(run, "t", step_trigger=asked.append)
    )
    env.rollout(2)
    older = recorder.state_dict()
    env.rollout(2)
    recorder.load_state_dict(older)
    env.rollout(2)
    env.close()
    assert asked == list(range(6))


def test_warnings_point_at_the_users_line(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        env = PaintedEnv().append_transform(VideoRecorder(run, "t", overlay=["nothing"]))
        env.rollout(3)
        env.close()
        VideoRecorder(run, "t").close()
    ours = [each for each in caught if each.category is UserWarning]
    assert [each.filename for each in ours] == [__file__] * 2


@pytest.mark.prompt
def test_a_handler_that_dumps_and_exits_in_mid_step(run, on_next_write):
    def stop(*_):
        recorder.dump("last", 777)
        raise SystemExit

    (recorder := Recorder(run, "t")).reset(paint(0, 0, 0))
    on_next_write(stop)
    with pytest.raises(SystemExit):
        recorder.step(paint(0, 0, 1))
    assert [(c.tag, c.step, steps(c.read())) for c in list_clips(run)] == [("t_last", 777, [0])]
    recorder.close()


def test_a_dump_from_another_thread_does_not_wait_for_later_clips():
    class Slow(TensorLogger):
        def log_video(self, *arguments, **options):
            is_logging.set()
            has_stepped.wait(30)
            super().log_video(*arguments, **options)

    def episode():
        recorder.reset(paint(0, 0, 0))
        recorder.step(paint(0, 0, 1), terminated=True)

    is_logging, has_stepped = threading.Event(), threading.Event()
    recorder = Recorder(logger := Slow(), "t", per_env=True)
    episode()
    (dump := threading.Thread(target=recorder.dump, kwargs={"step": 5}, daemon=True)).start()
    assert is_logging.wait(30)
    episode()
    has_stepped.set()
    dump.join(30)
    assert (dump.is_alive(), len(logger.calls)) == (False, 1)
    recorder.close()


def test_ctrl_c_in_a_keep_function_does_not_keep_the_clip(run):
    def keep(clip):
        if not asked:
            asked.append(clip)
            raise KeyboardInterrupt
        return False

    asked = []
    (recorder := Recorder(run, "t", keep=keep)).reset(paint(0, 0, 0))
    with pytest.raises(KeyboardInterrupt):
        recorder.step(paint(0, 0, 1), terminated=True) or recorder.flush()
    recorder.close()
    assert (list_clips(run), leftovers(run)) == ([], [])
