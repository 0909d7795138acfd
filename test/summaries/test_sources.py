"""Keys that are in more than one place, or in an unusual one."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from test.loops.envs import run_single, run_vector, vector
from test.summaries.envs import INFO_KEYS, LENGTHS, GymGoal, check, distance, task
from test.summaries.test_summaries import FRAME, one_episode
from torchrl_video import Recorder, RecordVectorVideo, RecordVideo, Worst, list_clips, list_episodes
from torchrl_video.cli.main import main


def test_a_dict_of_rewards_comes_before_an_info_with_the_same_names(run):
    infos, rewards = [{"red": 100}] * 2, [{"red": np.array([1.0, 2.0]), "blue": 0}] * 2
    clip = one_episode(run, infos, rewards, reward_key="red", info_keys=["red"])
    assert (clip.episode_return, clip.info) == (6, {"red": 100})


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize("as_list", [False, True])
def test_gymnasiums_statistics_belong_to_the_episode_that_they_count(run, mode, as_list):
    env = RecordEpisodeStatistics(vector(LENGTHS, mode, GymGoal))
    keys = {"counted": (("episode", "l"), "first")}
    if as_list:
        if gymnasium.__version__ == "1.1.0":
            pytest.skip("this Gymnasium's DictInfoToList fails on its own statistics")
        env = DictInfoToList(env)
    told = {index: [] for index in range(3)}
    env = RecordVectorVideo(env, run, episode_trigger=1, per_env=True, info_keys=keys)
    env.reset()
    for _ in range(20):
        *_, terminated, truncated, info = env.step(env.action_space.sample())
        for index in np.flatnonzero(terminated | truncated):
            own = info[index]["episode"]["l"] if as_list else info["episode"]["l"][index]
            told[index].append({"counted": own})
    env.close()
    for index, wanted in told.items():
        clips = sorted(
            (c for c in list_clips(run) if c.env_index == index), key=lambda c: c.episode
        )
        assert [clip.info for clip in clips if clip.info] == wanted
        assert all(bool(clip.info) == clip.complete for clip in clips)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_an_info_for_each_env(run, mode):
    env = DictInfoToList(vector(LENGTHS, mode, GymGoal))
    run_vector(
        RecordVectorVideo(env, run, episode_trigger=1, per_env=True, info_keys=INFO_KEYS), 24
    )
    check(list_clips(run))


def test_the_mask_of_a_dict_holds_for_all_in_it(run):
    frames, first = np.stack([FRAME] * 2), np.array([True, False])
    with Recorder(run, "t", num_envs=2, per_env=True, info_keys=[("a", "b")]) as recorder:
        recorder.reset(frames)
        info = {"a": {"b": np.array([5, 0])}, "_a": first}
        recorder.step(frames, np.zeros(2), first | True, info=info)
    assert [clip.info for clip in list_clips(run)] == [{"a/b": 5}, {}]


def test_a_large_number_beside_a_float_is_not_rounded(run):
    frames, done = np.stack([FRAME] * 2), np.ones(2, bool)
    with Recorder(run, "t", num_envs=2, per_env=True, info_keys=["n"]) as recorder:
        recorder.reset(frames)
        recorder.step(frames, np.zeros(2), done, info=[{"n": 2**62 + 1}, {"n": 0.5}])
    assert [clip.info["n"] for clip in list_clips(run)] == [2**62 + 1, 0.5]


def test_a_wrong_reward_key_gives_no_return_of_zero(run):
    with pytest.raises(KeyError, match="reward_key"):
        one_episode(run, [{}, {}], reward_key="score")
    assert list_clips(run)[0].episode_return is None


def test_a_pair_in_a_list_of_keys_is_told_how_to_reduce(run):
    with pytest.raises(KeyError, match=r"info_keys=\{'name': \('gap', 'min'\)\}"):
        one_episode(run, [{"gap": 1}], info_keys=[("gap", "min")])


def test_failures_before_the_first_success_are_the_worst(run):
    with Recorder(run, "t", keep=Worst(by="success")) as recorder:
        for info in ({}, {"success": True}):
            recorder.reset(FRAME)
            recorder.step(FRAME, 0, True, info=info)
    assert [clip.episode for clip in list_clips(run)] == [0]


def test_a_curve_whose_key_has_not_come_is_empty(run):
    with pytest.warns(UserWarning, match="'value'"):
        clip = one_episode(run, [{}] * 3, curves=["value"])
    assert clip.curve("value").isnan().tolist() == [True] * clip.num_frames


def test_a_wrappers_unfinished_episode_has_its_values_so_far(run):
    run_single(RecordVideo(GymGoal([9]), run, info_keys=["task", "distance"]), 4)
    (clip,) = list_clips(run)
    assert (clip.complete, clip.episode_length) == (False, 4)
    assert clip.info == {"task": task(0, 0), "distance": distance(0, 0, 4)}


def test_episodes_have_their_info_where_the_video_is_a_window(run):
    run_single(RecordVideo(GymGoal([4]), run, video_length=3, info_keys=["task"]), 8)
    assert [episode.info["task"] for episode in list_episodes(run)] == [task(0, 0), task(0, 1)]


def test_the_observation_of_a_wrapped_env_as_a_curve(run):
    env = RecordVideo(
        gymnasium.make("CartPole-v1", render_mode="rgb_array"), run, curves=["observation"]
    )
    seen = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(3))]
    env.close()
    assert np.array_equal(list_clips(run)[0].curve("observation"), seen)


def test_ls_finds_a_float32_by_its_decimals(run, capsys):
    one_episode(run, [{"gap": np.float32(0.1)}], info_keys=["gap"])
    main(["ls", str(run), "--where", "gap=0.1"])
    assert ".mp4" in capsys.readouterr().out
