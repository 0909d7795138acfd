import numpy as np

from torchrl_video.core.step import Signals
from torchrl_video.core.tracker import EpisodeTracker


def mask(*flags):
    return np.array(flags, bool)


def totals(tracker, row):
    fields = tracker.describe(row)
    return fields["episode_length"], fields["episode_return"]


def step(tracker, done=(0, 0), reward=(1, 2), moved=(1, 1), terminated=(0, 0), **options):
    signals = Signals(mask(*moved), mask(*done), mask(*terminated), np.array(reward, np.float32))
    ended = tracker.step(signals, **options)
    return None if ended is None else ended.tolist()


def test_each_env_has_its_own_episode():
    tracker = EpisodeTracker(2)
    assert step(tracker) is None
    assert step(tracker, done=(1, 0), terminated=(1, 0)) == [True, False]
    assert (totals(tracker, 0), tracker.is_terminated.tolist()) == ((2, 2.0), [True, False])
    tracker.reset(mask(1, 0))
    step(tracker)
    assert [totals(tracker, 0), totals(tracker, 1)] == [(1, 1.0), (3, 6.0)]
    assert (tracker.number.tolist(), tracker.begun) == ([1, 0], [2, 1])


def test_an_env_that_stands_still_or_has_ended_earns_nothing():
    tracker = EpisodeTracker(2)
    assert step(tracker, done=(1, 0)) == [True, False]
    assert step(tracker, done=(1, 0), moved=(1, 0), reward=(np.nan, np.inf)) is None
    assert [totals(tracker, 0), totals(tracker, 1)] == [(1, 1.0), (1, 2.0)]


def test_a_reset_that_no_step_follows_is_no_episode():
    tracker = EpisodeTracker(2)
    tracker.reset(mask(1, 1))
    assert tracker.truncate(mask(1, 1)) is None
    tracker.reset(mask(1, 1))
    assert tracker.begun == [0, 0]


def test_a_truncation_ends_an_episode_once():
    tracker = EpisodeTracker(2)
    step(tracker)
    assert tracker.truncate(mask(0, 1)).tolist() == [False, True]
    assert tracker.truncate(mask(0, 1)) is None
    assert not tracker.is_terminated.any()


def test_paused_steps_count_but_a_wholly_paused_episode_takes_no_number():
    tracker = EpisodeTracker(2)
    step(tracker, moved=(1, 0))
    step(tracker, is_recorded=False)
    assert (totals(tracker, 0), tracker.begun) == ((2, 2.0), [1, 0])


def test_after_a_missed_step_the_totals_are_unknown_until_the_next_episode():
    tracker = EpisodeTracker(2)
    step(tracker, done=(1, 0))
    tracker.miss()
    assert [totals(tracker, 0), totals(tracker, 1)] == [(1, 1.0), (None, None)]
    tracker.reset(mask(0, 1))
    assert totals(tracker, 1) == (0, 0.0)


def test_returns_add_up_in_double_precision():
    tracker = EpisodeTracker(2)
    step(tracker, reward=(2**24, 2**24))
    step(tracker, reward=(1, -np.inf))
    assert tracker.returns.tolist() == [2**24 + 1, -np.inf]
