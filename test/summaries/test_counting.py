"""Each env's episode has its own number, length and return."""

import numpy as np
import pytest

from torchrl_video import Recorder, list_clips

FRAMES = np.zeros((2, 16, 16, 3), np.uint8)


def mask(*flags):
    return np.array(flags, bool)


@pytest.fixture
def recorder(run):
    (recorder := Recorder(run, "t", num_envs=2, per_env=True)).reset(FRAMES)
    return recorder


def step(recorder, terminated=(0, 0), truncated=(0, 0), reward=(1, 2)):
    recorder.step(FRAMES, np.float32(reward), mask(*terminated), mask(*truncated))


def totals(recorder, run):
    """The env, number, length, return and outcome of each episode."""
    recorder.close()
    return sorted(
        (c.env_index, c.episode, c.episode_length, c.episode_return, c.complete, c.terminated)
        for c in list_clips(run)
    )


def test_each_env_has_its_own_episode(recorder, run):
    step(recorder)
    step(recorder, terminated=(1, 0))
    recorder.reset(FRAMES, mask(1, 0))
    step(recorder)
    step(recorder)
    assert totals(recorder, run) == [
        (0, 0, 2, 2.0, True, True),
        (0, 1, 2, 2.0, False, False),
        (1, 0, 4, 8.0, False, False),
    ]


def test_an_env_that_stands_still_earns_nothing(run):
    (recorder := Recorder(run, "t", num_envs=2, per_env=True, autoreset="next_step")).reset(FRAMES)
    step(recorder, truncated=(1, 0))
    step(recorder, reward=(np.nan, 2))
    step(recorder, truncated=(1, 1))
    assert totals(recorder, run) == [
        (0, 0, 1, 1.0, True, False),
        (0, 1, 1, 1.0, True, False),
        (1, 0, 3, 6.0, True, False),
    ]


def test_a_reset_that_no_step_follows_is_no_episode(recorder, run):
    recorder.reset(FRAMES, mask(1, 1))
    recorder.reset(FRAMES)
    step(recorder, terminated=(1, 1))
    assert [episode[:3] for episode in totals(recorder, run)] == [(0, 0, 1), (1, 0, 1)]


def test_a_reset_by_mask_truncates_an_episode_once(recorder, run):
    step(recorder)
    for _ in range(2):
        recorder.reset(FRAMES, mask(0, 1))
    step(recorder, terminated=(1, 1))
    assert totals(recorder, run)[1:] == [(1, 0, 1, 2.0, True, False), (1, 1, 1, 2.0, True, True)]


def test_paused_steps_count_but_a_wholly_paused_episode_takes_no_number(recorder, run):
    step(recorder)
    recorder.reset(FRAMES, mask(0, 1))
    with recorder.paused():
        step(recorder, terminated=(0, 1))
    recorder.reset(FRAMES, mask(0, 1))
    step(recorder, terminated=(1, 1))
    found = [episode[:4] for episode in totals(recorder, run)]
    assert found == [(0, 0, 3, 3.0), (1, 0, 1, 2.0), (1, 1, 1, 2.0)]


def test_after_a_missed_step_the_totals_are_unknown_until_the_next_episode(recorder, run):
    def no_frames(indices):
        raise KeyboardInterrupt

    step(recorder, terminated=(1, 0))
    recorder.reset(FRAMES, mask(1, 0))
    step(recorder)
    with pytest.raises(KeyboardInterrupt):
        recorder.step(no_frames, np.ones(2))
    recorder.reset(FRAMES)
    step(recorder, terminated=(1, 1))
    found = [(env, length, earned) for env, _, length, earned, *_ in totals(recorder, run)]
    assert found == [(0, 1, 1.0), (0, None, None), (0, 1, 1.0), (1, None, None), (1, 1, 2.0)]


def test_returns_add_up_in_double_precision(recorder, run):
    step(recorder, reward=(2**24, 2**24))
    step(recorder, reward=(1, -np.inf), terminated=(1, 1))
    assert [episode[3] for episode in totals(recorder, run)] == [2**24 + 1, -np.inf]
