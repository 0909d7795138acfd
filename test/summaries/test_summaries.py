"""Success, info and the reward that counts, from every kind of loop."""

import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.data import Composite, Unbounded
from torchrl.envs import GymWrapper, StepCounter, default_info_dict_reader

import torchrl_video
from test.envs import PaintedEnv, native, paint, read
from test.helpers import ROOT, all_warnings, needs
from test.loops.envs import MODES, makers, run_sb3, run_single, run_vector, vector
from test.summaries.envs import (
    INFO_KEYS,
    LENGTHS,
    GymGoal,
    Missions,
    check,
    distance,
    goal_env,
    return_of,
    roll,
    succeeds,
    task,
)
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    RecordEpisodes,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    VideoRecorder,
    Worst,
    list_clips,
)

FRAME = paint(0, 0, 0).numpy()


def stored(run):
    clips = []
    EpisodeDataset(run).filter(clips.append)
    return clips


def one_episode(run, infos, rewards=None, **options):
    with Recorder(run, "t", per_env=True, **options) as recorder:
        recorder.reset(FRAME)
        for number, info in enumerate(infos):
            reward = 1.0 if rewards is None else rewards[number]
            recorder.step(FRAME, reward, number == len(infos) - 1, False, info=info)
    return list_clips(run)[-1]


@pytest.mark.parametrize("name", ["success", "is_success", "solved"])
@pytest.mark.parametrize("others", ["stale", "zero"])
def test_the_transforms(run, name, others):
    options = {"info_keys": INFO_KEYS, "success_key": name if name == "solved" else None}
    options["success_at"] = "any" if name == "is_success" else None
    recorders = VideoRecorder(run, "t", per_env=True, **options), EpisodeRecorder(run, **options)
    roll(goal_env(*recorders, name=name, others=others))
    check(list_clips(run))
    check(stored(run))


def test_a_rollout_that_is_stored_afterwards(run):
    with EpisodeWriter(run, info_keys=INFO_KEYS) as writer:
        writer.extend(goal_env().rollout(16, break_when_any_done=False))
    check(stored(run))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("indices", [None, [2, 0]])
def test_gymnasiums_vector_envs(run, mode, indices):
    options = {"info_keys": INFO_KEYS, "env_indices": indices}
    env = RecordEpisodes(vector(LENGTHS, mode, GymGoal), run, **options)
    run_vector(RecordVectorVideo(env, run, episode_trigger=1, per_env=True, **options), 24)
    check(list_clips(run))
    check(stored(run))


def test_gymnasiums_own_schedule(run):
    run_single(RecordVideo(GymGoal(LENGTHS[0]), run, episode_trigger=1, info_keys=INFO_KEYS), 24)
    check(list_clips(run))


@needs("stable_baselines3")
def test_stable_baselines(run):
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = DummyVecEnv(makers(LENGTHS, GymGoal))
    run_sb3(torchrl_video.VecVideoRecorder(env, run, 1, per_env=True, info_keys=INFO_KEYS), 24)
    check(list_clips(run))


@pytest.mark.parametrize("mode", MODES)
def test_a_key_of_the_observation(run, mode):
    make = [lambda own=own: Missions(own()) for own in makers(LENGTHS, GymGoal)]
    env = gymnasium.vector.SyncVectorEnv(make, autoreset_mode=MODES[mode])
    options = {"info_keys": {"last": "mission", "first": ("mission", "first")}}
    env = RecordEpisodes(env, run, **options)
    run_vector(RecordVectorVideo(env, run, episode_trigger=1, per_env=True, **options), 12)
    for clip in [*list_clips(run), *stored(run)]:
        assert set(clip.info.values()) == {task(clip.env_index, clip.episode)}


def test_a_batch_of_tensors_with_final_info_as_maniskill_gives(run):
    frames, ends = torch.zeros(2, 8, 8, 3, dtype=torch.uint8), torch.tensor([True, False])
    options = {"per_env": True, "info_keys": ["gap"]}
    with Recorder(run, "t", num_envs=2, autoreset="same_step", **options) as recorder:
        recorder.reset(frames)
        last = {"success": ends, "gap": torch.tensor([1.0, 2.0])}
        info = {"success": ends & False, "gap": torch.tensor([9.0, 2.0])}
        recorder.step(frames, torch.ones(2), ends, info=info | {"final_info": last})
        info = {"success": ends & False, "gap": torch.tensor([8.0, 3.0])}
        recorder.step(frames, torch.ones(2), ~ends, info={**info, "final_info": info})
    found = [(c.env_index, c.success, c.info["gap"]) for c in list_clips(run) if c.complete]
    assert found == [(0, True, 1.0), (1, False, 3.0)]


@pytest.mark.parametrize("mode", ["disabled", "same_step"])
def test_torchrls_bridge_to_a_vector_env(run, mode):
    class Solved(gymnasium.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"is_success": 0.0}

        def step(self, action):
            *result, info = self.env.step(action)
            return *result, {"is_success": float(info.get("is_success", False))}

    make = [lambda own=own: Solved(own()) for own in makers(LENGTHS, GymGoal)]
    env = GymWrapper(gymnasium.vector.SyncVectorEnv(make, autoreset_mode=MODES[mode]))
    spec = Composite(is_success=Unbounded((3,), dtype=torch.float64), shape=(3,))
    env.set_info_dict_reader(default_info_dict_reader(["is_success"], spec=spec))
    roll(env.append_transform(VideoRecorder(run, "t", in_keys=["observation"], per_env=True)))
    clips = [clip for clip in list_clips(run) if clip.complete]
    truths = [succeeds(*read(clip.read())[0][:2]) for clip in clips]
    assert [clip.success for clip in clips] == truths
    assert len(set(truths)) == 2


def test_an_env_that_resets_itself_does_not_pass_on_the_next_episodes_values(run):
    recorder = VideoRecorder(run, "t", per_env=True, info_keys=["task", "distance"])
    env = goal_env(recorder, resets_itself=True)
    native(env)
    roll(env)
    for clip in (clip for clip in list_clips(run) if clip.complete):
        who = clip.env_index, clip.episode
        assert clip.info == {
            "task": task(*who),
            "distance": distance(*who, clip.episode_length - 1),
        }


def test_without_such_a_key_success_is_none(run):
    roll(PaintedEnv(LENGTHS, (3,)).append_transform(VideoRecorder(run, "t", per_env=True)))
    assert {(clip.success, len(clip.info)) for clip in list_clips(run)} == {(None, 0)}


@pytest.mark.parametrize("value", ["yes", {"a": 1}, np.ones(3), object()])
def test_something_else_under_the_usual_name_is_left_alone(run, value):
    assert one_episode(run, [{"success": value}] * 2).success is None


def test_success_as_a_number_or_only_when_it_happens(run):
    assert one_episode(run, [{"success": 0.0}, {"success": math.nan}]).success is False
    assert one_episode(run, [{}, {"success": np.float32(1)}, {}]).success is True
    assert one_episode(run, [{}, {}], [0, 0.5], success_key="reward").success is True


def test_values_keep_their_kind(run):
    given = {"nan": "nan", "number": "12", "big": 2**100, "inf": -math.inf, "odd": "\ud800\0\n"}
    infos = [given | {"mixed": 1, "a": {"b": torch.tensor([2])}}, given | {"mixed": 1.5}]
    clip = one_episode(run, infos, info_keys=[*given, "mixed", ("a", "b")])
    assert clip.info == given | {"mixed": 1.5, "a/b": 2}
    assert hash(clip) == hash(replace(clip))


def test_the_reward_of_one_team(run):
    options = {"reward_key": "cost"}
    recorder = VideoRecorder(run, "t", per_env=True, **options)
    roll(goal_env(recorder, EpisodeRecorder(run, in_keys=["pixels"], **options)))
    for clip in [*list_clips(run), *stored(run)]:
        steps = range(1, clip.episode_length + 1)
        assert clip.episode_return == sum(step + clip.env_index for step in steps)
    assert list_clips(run)[0].rewards().tolist() == [0, 1, 2, 3]


def test_the_reward_in_a_dict_or_in_the_info(run):
    rewards = [{"red": 1, "blue": -1}, {"red": 2, "blue": -2}]
    assert one_episode(run, [{}, {}], rewards, reward_key="blue").episode_return == -3
    assert one_episode(run, [{}, {"bonus": 4}], reward_key="bonus").episode_return == 4
    with pytest.raises(KeyError, match=r"'red', 'blue'.*reward_key"):
        one_episode(run, [{}, {}], rewards)


@pytest.mark.parametrize("argument", ["success_key", "info_keys", "reward_key"])
@pytest.mark.parametrize("make", [EpisodeRecorder, lambda run, **o: VideoRecorder(run, "t", **o)])
def test_a_wrong_key_in_an_env_with_specs(run, argument, make):
    env = goal_env(make(run, **{argument: "sucess"}), batch=(), lengths=[99])
    with pytest.raises(KeyError, match=f"{argument} names 'sucess'.*'distance'.*'success'"):
        env.rollout(1)


def test_a_wrong_key_in_a_loop_is_known_at_the_first_end_and_costs_no_clip(run):
    with pytest.raises(KeyError, match=r"'solved'.*The keys are: 'a', 'is_success'"):
        one_episode(run, [{"a": 1}, {"is_success": True}], success_key="solved")
    assert [(clip.complete, clip.episode_length) for clip in list_clips(run)] == [(True, 2)]


def test_a_wrong_key_is_warned_of_if_no_episode_has_ended(run):
    recorder = Recorder(run, "t", info_keys=["solved"])
    recorder.reset(FRAME)
    recorder.step(FRAME, 0, info={"a": 1})
    with pytest.warns(UserWarning, match="'solved'.*The keys are: 'a'"):
        recorder.close()


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"info_keys": {"n": ("x", "mean")}}, "text", "must be a number or a flag"),
        ({"info_keys": ["x"]}, np.zeros(3), r"shape \(3,\)"),
        ({"info_keys": ["x"]}, {"inner": 1}, "inside a dict"),
        ({"info_keys": ["x"]}, b"bytes", "a number, a flag or text"),
        ({"info_keys": ["x"]}, 1j, "a number, a flag or text"),
        ({"info_keys": ["x"], "keep": Best(by="x")}, "text", "must be a number or a flag"),
        ({"success_key": "x"}, "True", "success_key"),
        ({"reward_key": "x"}, "1", "reward_key"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_at_the_first_step(run, options, value, message):
    with Recorder(run, "t", per_env=True, **options) as recorder:
        recorder.reset(FRAME)
        with pytest.raises((TypeError, ValueError), match=message):
            recorder.step(FRAME, 0, info={"x": value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"info_keys": {"a": ("a", "average")}}, "first, last, any"),
        ({"info_keys": [3]}, "info_keys"),
        ({"success_key": ["a", 1]}, "success_key"),
        ({"keep": Worst(by="gap")}, "Add it to info_keys"),
        ({"font": "no such.ttf"}, "TrueType"),
        ({"colormap": {"dept": "turbo"}}, "'dept'"),
    ],
)
def test_wrong_arguments(run, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        VideoRecorder(run, "t", **options)


@pytest.mark.parametrize("argument", ["success_key", "info_keys", "curves"])
def test_a_grid_has_no_episode_to_describe_to_a_logger(argument):
    with pytest.raises(ValueError, match="per_env=True"):
        goal_env(VideoRecorder(None, "t", **{argument: "success"})).reset()


def test_keeping_and_filtering_by_success(run):
    recorder = VideoRecorder(run, "t", per_env=True, keep=lambda c: c.complete and not c.success)
    roll(goal_env(recorder, EpisodeRecorder(run)))
    assert {succeeds(clip.env_index, clip.episode) for clip in list_clips(run)} == {False}
    good = EpisodeDataset(run).filter(lambda clip: clip.success)
    assert {bool(episode["next", "success"].any()) for episode in good} == {True}


@pytest.mark.parametrize(
    ("keep", "value"),
    [
        (Best(2, by="sum"), lambda clip: -clip.info["sum"]),
        (Worst(2, by="episode_length"), lambda clip: clip.episode_length),
        (Worst(2, by="success"), lambda clip: clip.success),
        (
            Best(2, by=lambda c: c.info["max"] - c.info["min"]),
            lambda c: c.info["min"] - c.info["max"],
        ),
    ],
)
def test_ranking(run, keep, value):
    options = {"per_env": True, "info_keys": INFO_KEYS}
    best, everything = VideoRecorder(run, "t", keep=keep, **options), run / "all"
    episodes = EpisodeRecorder(run, keep=keep, info_keys=INFO_KEYS)
    roll(goal_env(best, VideoRecorder(everything, "t", **options), episodes))
    wanted = sorted(value(clip) for clip in list_clips(everything) if clip.complete)[:2]
    assert sorted(map(value, list_clips(run))) == sorted(map(value, stored(run))) == wanted


def test_a_ranking_that_fails_loses_no_place(run):
    env = goal_env(
        recorder := VideoRecorder(run, "t", per_env=True, keep=Best(2, by=lambda c: "a"))
    )
    with all_warnings():
        env.rollout(8, break_when_any_done=False)
        with pytest.raises(RuntimeError, match="must give a number"):
            recorder.dump()
    assert len(list_clips(run)) == 2


@pytest.mark.parametrize("batch", [(), (1,)])
@pytest.mark.parametrize("skip", [None, 1, 3])
def test_default_arguments_know_a_clip_of_one_whole_episode(run, batch, skip):
    recorder = VideoRecorder(run, "t", skip=skip, info_keys=INFO_KEYS)
    env = goal_env(recorder, batch=batch, lengths=[[5, 4, 7]])
    for episode, length in enumerate([5, 4, 7]):
        env.rollout(99)
        (clip,) = recorder.dump()
        assert (clip.episode, clip.episode_length, clip.terminated) == (episode, length, True)
        assert clip.episode_return == clip.rewards().sum() == return_of(0, episode, length)
        assert len(clip.rewards()) == clip.num_frames
    check(list_clips(run), 3)


def test_default_arguments_and_a_later_truncation(run):
    env = PaintedEnv().append_transform(recorder := VideoRecorder(run, "t"))
    env.append_transform(StepCounter(6)).rollout(99)
    (clip,) = recorder.dump()
    assert (clip.episode_length, clip.terminated) == (6, False)


def test_default_arguments_give_no_return_to_more_or_less_than_an_episode(run):
    env = PaintedEnv([5]).append_transform(recorder := VideoRecorder(run, "t", skip=1))

    def is_known():
        return recorder.dump()[0].episode_return is not None

    td = env.rollout(3)[-1]["next"].exclude("reward")
    assert not is_known()
    env.rollout(2, auto_reset=False, tensordict=td)
    assert not is_known()
    env.rollout(5), env.rollout(5)
    assert not is_known()
    env.rollout(2), env.rollout(5)
    assert not is_known()
    td = env.rollout(2)[-1]["next"].exclude("reward")
    with recorder.paused():
        td = env.rollout(1, auto_reset=False, tensordict=td)[-1]["next"].exclude("reward")
    env.rollout(2, auto_reset=False, tensordict=td)
    assert not is_known()
    with recorder.paused():
        env.rollout(5)
    env.reset(), env.rollout(5), env.reset()
    assert is_known()


def test_what_the_first_release_stored_has_no_success_and_no_info():
    clips = [*list_clips(ROOT / "test/fixtures/v1/run"), *stored(ROOT / "test/fixtures/v1/dataset")]
    assert {(clip.success, len(clip.info)) for clip in clips} == {(None, 0)}


def test_a_stored_run_with_summaries_opens():
    run = ROOT / "test/fixtures/v2/summaries"
    check(clips := list_clips(run), 2)
    check(stored(run), 2)
    assert [clip.caption for clip in clips] == ["at 700"] * len(clips)
    assert clips[0].curve("cost").tolist() == [[step, 0] for step in range(4)]
