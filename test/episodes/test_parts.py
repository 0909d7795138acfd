"""What is true of an interrupted episode is kept, before the gap and after it."""

import time

import numpy as np
import pytest
import torch
from torchrl.envs import ObservationNorm, Transform

from test.envs import PaintedEnv, paint, steps
from test.helpers import kill_encoder, leftovers, posix_only
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter
from torchrl_video.sinks import episodes


def parts(run, key="pixels"):
    """The steps that each shows from its first picture to its last, and whether it is complete."""
    dataset, found = EpisodeDataset(run), []
    for clip, episode in zip(dataset.episodes, dataset, strict=True):
        shown = steps(torch.cat([episode[key][:1], episode["next", key]]).movedim(-1, 1))
        assert shown == [*range(shown[0], shown[-1] + 1)]
        for half in (episode, episode["next"]) if key == "pixels" else ():
            assert half["who"][:, 2].tolist() == steps(half[key].movedim(-1, 1))
        found.append((shown[0], shown[-1], clip.complete))
    assert not leftovers(run)
    return found


def go(env, td, count):
    for _ in range(count):
        td = env.step_and_maybe_reset(env.rand_action(td))[1]
    return td


def write(writer, first, last):
    for step in range(first, last + 1):
        writer.step(step, paint(0, 0, step), 1.0, step == 8)


@pytest.mark.parametrize(("is_rewritten", "resumes"), [(False, 5), (True, 6)])
def test_a_pause(run, is_rewritten, resumes):
    env = PaintedEnv([8]).append_transform(recorder := EpisodeRecorder(run))
    if is_rewritten:  # The step's input is then not what the recorder would have seen.
        env.append_transform(ObservationNorm(5, 2, in_keys=["who"]))
    td = go(env, env.reset(), 3)
    with recorder.paused():
        td = go(env, td, 2)
    go(env, td, 11)
    env.close()
    assert parts(run) == [(0, 3, False), (resumes, 8, False), (0, 8, True)]


def test_a_pause_in_a_loop(run):
    with EpisodeWriter(run) as writer:
        writer.reset(paint(0, 0, 0))
        write(writer, 1, 3)
        with writer.paused():
            write(writer, 4, 5)
        write(writer, 6, 8)
    assert parts(run, "observation") == [(0, 3, False), (5, 8, False)]
    assert [episode["action"].tolist() for episode in EpisodeDataset(run)] == [[1, 2, 3], [6, 7, 8]]


def test_an_input_from_before_a_paused_rollout_is_not_taken_for_the_envs_state(run):
    env = PaintedEnv([8]).append_transform(recorder := EpisodeRecorder(run))
    td = go(env, env.reset(), 2)
    with recorder.paused():
        env.rollout(4)
    go(env, td, 4)
    env.close()
    assert parts(run) == [(0, 2, True), (5, 8, False)]  # The reset has truncated the first.


def test_a_pause_keeps_to_the_trigger(run):
    env = PaintedEnv([4]).append_transform(recorder := EpisodeRecorder(run, episode_trigger=2))
    td = env.reset()
    for _ in range(2):
        td = go(env, td, 1)
        with recorder.paused():
            td = go(env, td, 1)
        td = go(env, td, 2)
    env.close()
    assert parts(run) == [(0, 1, False), (2, 4, False)]


def test_a_step_that_raises_after_the_env_has_moved(run):
    class Failing(Transform):
        def _step(self, td, next_td):
            if next_td["who"][2] == 4:
                raise ArithmeticError
            return next_td

    env = PaintedEnv([8]).append_transform(Failing()).append_transform(EpisodeRecorder(run))
    td = go(env, env.reset(), 3)
    with pytest.raises(ArithmeticError):
        go(env, td, 1)
    go(env, td, 4)
    env.close()
    assert parts(run) == [(0, 3, False), (5, 8, False)]


def test_a_picture_that_the_reset_lacks_is_not_invented(run):
    with pytest.warns(UserWarning, match="missing after a reset"), EpisodeWriter(run) as writer:  # noqa: PT031
        writer.reset({"speed": 0.0})
        for step in (1, 2, 3):
            writer.step(0, {"speed": 1.0, "camera": paint(0, 0, step)}, 0, step == 3)
    assert parts(run, "camera") == [(1, 3, False)]


@pytest.mark.slow
@pytest.mark.prompt
@posix_only
@pytest.mark.parametrize("in_bursts", [False, True])
def test_a_dead_encoder(run, monkeypatch, in_bursts):
    monkeypatch.setattr(episodes, "has_room_for_episode", lambda cameras: not in_bursts)
    env = PaintedEnv([150]).append_transform(recorder := EpisodeRecorder(run))
    td = go(env, env.reset(), 20)
    recorder.dump()
    td = go(env, td, 100)
    while not any(path.stat().st_size > 90 * 60 for path in run.glob("*/.partial-*/rows.bin")):
        time.sleep(0.01)
    kill_encoder()
    with pytest.warns(RuntimeWarning, match="encoder process"):
        go(env, td, 30)
    with pytest.raises(RuntimeError, match="encoder process"):
        recorder.flush()
    (first, last, complete), rest = parts(run)
    assert (first, complete, rest) == (0, False, (120, 150, False))
    assert 50 < last <= 120
    clip = EpisodeDataset(run).episodes[0]
    assert (clip.episode_length, clip.terminated) == (last, False)
    assert np.isclose(clip.episode_return, EpisodeDataset(run)[0]["next", "reward"].sum())
