"""Clips that follow episodes, checked against the rollout's own data."""

import itertools
import math
import random

import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.envs import (
    CatFrames,
    Compose,
    ExcludeTransform,
    GrayScale,
    InitTracker,
    NoopResetEnv,
    ObservationNorm,
    SerialEnv,
    StepCounter,
    ToTensorImage,
    TransformedEnv,
    check_env_specs,
)

from test.envs import PaintedEnv, UnlockedEnv, native, read, read_tiles, reward_of, steps
from test.helpers import TensorLogger, leftovers
from torchrl_video import PixelRenderTransform, VideoRecorder, list_clips

NONSTOP = {"break_when_any_done": False}
UNTIL_ALL_DONE = {"break_when_any_done": False, "break_when_all_done": True}


def episodes_in(data, group=()):
    """Each env's episodes in a rollout, as rows of (reward, done, terminated)."""
    after = data["next"] if not group else data["next", group]
    envs, length = math.prod(data.batch_size[:-1]), data.batch_size[-1]
    columns = [after[key].reshape(envs, length, -1) for key in ("reward", "done", "terminated")]
    rewards, done, terminated = columns[0].sum(-1), columns[1].all(-1), columns[2].all(-1)
    found = {}
    for env in range(envs):
        number = 0
        for row in zip(*(c[env].tolist() for c in (rewards, done, terminated)), strict=True):
            found.setdefault((env, number), []).append(row)
            number += row[1]
    return found


def kept(last, skip):
    return sorted({*range(0, last + 1, skip), last})


@pytest.mark.parametrize("seed", range(150))
def test_clips_equal_the_rollouts_own_episodes(run, seed):
    rng = random.Random(seed)
    batch = rng.choice([(), (1,), (3,), (4,), (2, 2)])
    count, skip = math.prod(batch), rng.choice([1, 2, 3])
    lengths = [[rng.randint(1, 7) for _ in range(3)] for _ in range(count)]
    style = rng.choice(["stale", "zero", "serial", "agents", "blank", "first", "native"])
    source = rng.choice(["observed", "observed", "rendered", "on demand"])
    self_resetting = style in ("blank", "first", "native")
    options = {"pixels": source == "observed", "resets_itself": self_resetting}
    if style == "serial" and len(batch) == 1:
        makers = [lambda i=i: PaintedEnv([lengths[i]], first_id=i, **options) for i in range(count)]
        env = SerialEnv(count, makers)
    elif style in ("blank", "first"):
        env = PaintedEnv(
            lengths, batch, auto_reset=True, auto_reset_replace=style == "blank", **options
        )
    else:
        agents, others = 2 * (style == "agents"), "zero" if style == "zero" else "stale"
        env = PaintedEnv(
            lengths, batch, agents=agents, others=others, in_place=rng.random() < 0.3, **options
        )
        env = native(env) if style == "native" else env
    watched = rng.sample(range(count), rng.randint(1, count)) if rng.random() < 0.4 else None
    transforms = [VideoRecorder(run, "t", skip=skip, per_env=True, env_indices=watched)]
    others = [InitTracker(), ExcludeTransform("who")] if style != "agents" else []
    if not self_resetting:
        others.append(StepCounter(rng.randint(2, 5)))
    if source == "observed" and style != "blank":
        others.append(ToTensorImage())
    for transform in rng.sample(others, rng.randint(0, len(others))):
        transforms.insert(rng.randint(0, len(transforms)), transform)
    if source != "observed":
        transforms.insert(0, PixelRenderTransform(on_demand=source == "on demand"))
    for transform in transforms:
        env = env.append_transform(transform)

    data = env.rollout(rng.randint(8, 20), **NONSTOP)
    env.transform.dump()

    expected = episodes_in(data, "agents" if style == "agents" else ())
    expected = {key: rows for key, rows in expected.items() if watched is None or key[0] in watched}
    clips = list_clips(run)
    assert sorted((clip.env_index, clip.episode) for clip in clips) == sorted(expected)
    for clip in clips:
        rows = expected[clip.env_index, clip.episode]
        _, done, terminated = rows[-1]
        frames = kept(len(rows), skip)
        if done and self_resetting:  # The terminal frame does not exist.
            frames = kept(len(rows) - 1, skip)
            if source == "on demand":
                frames = [step for step in frames if step % skip == 0]
        assert read(clip.read()) == [(clip.env_index, clip.episode, step) for step in frames]
        assert (clip.episode_length, clip.terminated) == (len(rows), terminated)
        # Nothing shows a truncation in the rollout's last step once the tensordict is replaced.
        is_last = (clip.env_index, clip.episode + 1) not in expected
        assert clip.complete == done or (
            is_last and done and not terminated and len(transforms) > 2
        )
        rewards = [reward for reward, _, _ in rows]
        assert clip.episode_return == pytest.approx(sum(rewards))
        edges = [0, *frames[:-1], len(rows)]
        per_frame = [sum(rewards[a:b]) for a, b in itertools.pairwise(edges)]
        assert clip.rewards().tolist() == pytest.approx(per_frame)
    assert not leftovers(run)


def summary(run):
    return [(clip.episode, steps(clip.read()), clip.complete) for clip in list_clips(run)]


def test_dump_on_done_keeps_the_first_and_last_frame():
    logger = TensorLogger()
    env = PaintedEnv([[3, 4]]).append_transform(VideoRecorder(logger, "t", dump_on_done=True))
    env.rollout(9, **NONSTOP)
    env.close()
    assert [call.step for call in logger.calls] == [0, 1, 2]
    assert [steps(video) for video in logger.videos] == [[0, 2, 3], [0, 2, 4], [0, 2]]


def test_max_frames_outranks_the_last_frame_and_the_return_counts_every_step(run):
    env = PaintedEnv([9]).append_transform(VideoRecorder(run, "t", dump_on_done=True, max_frames=3))
    data = env.rollout(20)
    env.close()
    assert summary(run) == [(0, [0, 2, 4], True)]
    assert list_clips(run)[0].episode_return == data["next", "reward"].sum()


def test_a_long_episode_has_a_reward_for_each_frame(run):
    env = PaintedEnv([600]).append_transform(VideoRecorder(run, "t", skip=1, per_env=True))
    data = env.rollout(600)
    env.close()
    assert list_clips(run)[0].rewards().tolist() == [0, *data["next", "reward"].flatten().tolist()]


def test_dump_on_reset(run):
    env = PaintedEnv().append_transform(VideoRecorder(run, "t", dump_on_reset=True))
    for length in (3, 4):
        env.reset()  # No step follows this one.
        env.rollout(length)
    env.close()
    assert summary(run) == [(0, [0, 2, 3], True), (1, [0, 2, 4], False)]


def test_dump_on_reset_ignores_partial_resets(run):
    env = PaintedEnv([2, 9], (2,)).append_transform(VideoRecorder(run, "t", dump_on_reset=True))
    for length in (5, 3):
        env.rollout(length, **NONSTOP)
    env.close()
    assert [clip.num_frames for clip in list_clips(run)] == [6, 4]


def test_a_grid_ends_once_every_env_has_finished_an_episode(run):
    env = PaintedEnv([2, 5], (2,)).append_transform(VideoRecorder(run, "t", dump_on_done=True))
    env.rollout(10, **NONSTOP)
    env.close()
    first, second = list_clips(run)
    assert read_tiles(first.read())[1] == [(1, 0, step) for step in range(6)]
    assert read_tiles(second.read())[1] == [(1, 1, step) for step in range(1, 6)]
    assert read_tiles(second.read())[0] == [(0, 2, 2), (0, 3, 1), (0, 3, 2), (0, 4, 1), (0, 4, 2)]
    assert (second.episode, second.env_index, second.episode_return, second.complete) == (
        1,
        None,
        None,
        True,
    )


@pytest.mark.parametrize("kind", ["batched", "serial", "unlocked"])
@pytest.mark.parametrize("limit", [3, 9])
def test_finished_envs_wait_out_a_rollout_without_adding_frames(run, kind, limit):
    if kind == "serial":
        env = SerialEnv(3, [lambda i=i: PaintedEnv([2 + i], first_id=i) for i in range(3)])
    else:
        env = PaintedEnv([2, 3, 4], (3,)) if kind == "batched" else UnlockedEnv()
    recorder = VideoRecorder(run, "t", skip=1, per_env=True)
    env = TransformedEnv(env, Compose(recorder, *([StepCounter(limit)] * (kind != "unlocked"))))
    start = env.reset(TensorDict(batch_size=[3]))
    env.rollout(9, tensordict=start, auto_reset=False, **UNTIL_ALL_DONE)
    recorder.close()
    clips = list_clips(run)
    assert [clip.env_index for clip in clips] == [0, 1, 2]
    for i, clip in enumerate(clips):
        length = 2 + i if kind == "unlocked" else min(2 + i, limit)
        assert read(clip.read()) == [(i, 0, step) for step in range(length + 1)]
        assert clip.episode_return == sum(reward_of(i, 0, step + 1) for step in range(length))
        assert clip.complete


def test_a_step_mask_holds_an_env_still(run):
    env = PaintedEnv(batch=(2,)).append_transform(r := VideoRecorder(run, "t", per_env=True))
    td = env.reset()
    for mask in ([True, False], [True, True], [True, False]):
        td = env.step_mdp(env.step(env.rand_action(td).set("_step", torch.tensor(mask))))
    assert [(steps(c.read()), c.episode_length) for c in r.dump()] == [
        ([0, 1, 2, 3], 3),
        ([0, 1], 1),
    ]


def test_a_late_truncation_in_bare_steps_shows_in_the_reset_mask(run):
    recorder = VideoRecorder(run, "t", per_env=True)
    env = TransformedEnv(PaintedEnv(), Compose(recorder, ExcludeTransform("who"), StepCounter(3)))
    td = env.reset()
    for _ in range(6):
        td = env.maybe_reset(env.step_mdp(env.rand_step(td)))
    env.close()
    assert summary(run) == [(0, [0, 2, 3], True), (1, [0, 2, 3], True)]
    assert not any(clip.terminated for clip in list_clips(run))


def test_a_late_truncation_in_a_rollouts_last_step(run):
    recorder = VideoRecorder(run, "t", per_env=True)
    TransformedEnv(PaintedEnv(), Compose(recorder, StepCounter(3))).rollout(3, **NONSTOP)
    assert [clip.complete for clip in recorder.dump()] == [True]


def test_a_collectors_own_step_limit(run):
    env = PaintedEnv([9, 2], (2,)).append_transform(VideoRecorder(run, "t", per_env=True))
    collector = Collector(env, frames_per_batch=4, total_frames=12, max_frames_per_traj=3)
    assert len(list(collector)) == 3
    collector.shutdown()
    found = sorted(
        (c.env_index, c.episode, c.episode_length, c.terminated) for c in list_clips(run)
    )
    assert found == [
        (0, 0, 3, False),
        (0, 1, 3, False),
        (1, 0, 2, True),
        (1, 1, 2, True),
        (1, 2, 2, True),
    ]


@pytest.mark.parametrize("mode", ["blank", "native", "in workers"])
def test_self_resetting_envs_of_3_and_5_steps_stepped_without_resets(run, mode):
    if mode == "native":
        env = native(PaintedEnv([3, 5], (2,), resets_itself=True))
    elif mode == "blank":
        env = PaintedEnv([3, 5], (2,), resets_itself=True, auto_reset=True)
    else:
        options = {"resets_itself": True, "auto_reset": True}
        env = SerialEnv(
            2, [lambda i=i: PaintedEnv([3 + 2 * i], first_id=i, **options) for i in (0, 1)]
        )
    env = env.append_transform(VideoRecorder(run, "t", per_env=True))
    td = env.reset()
    for _ in range(15):
        td = env.step_mdp(env.rand_step(td))
    env.close()
    assert len(list_clips(run)) == 8
    for clip in list_clips(run):
        length = 3 + 2 * clip.env_index
        first = int(mode != "native" and clip.episode > 0)  # Only a reset would show that frame.
        assert read(clip.read()) == [
            (clip.env_index, clip.episode, s) for s in range(first, length)
        ]
        assert (clip.episode_length, clip.complete) == (length, True)


def test_noops_after_the_recorder_are_steps_of_its_episode(run):
    recorder = VideoRecorder(run, "t", skip=1, per_env=True)
    env = TransformedEnv(PaintedEnv([5]), Compose(recorder, NoopResetEnv(2, random=False)))
    env.rollout(6, **NONSTOP)
    env.close()
    assert summary(run) == [(n, list(range(6)), True) for n in range(2)]


def test_a_dump_splits_an_episode_and_loses_no_frame(run):
    env = PaintedEnv([6]).append_transform(r := VideoRecorder(run, "t", skip=1, per_env=True))
    data = env.rollout(3)
    r.dump()
    env.rollout(9, tensordict=env.step_mdp(data[-1]), auto_reset=False)
    env.close()
    assert summary(run) == [(0, [0, 1, 2, 3], False), (0, [4, 5, 6], False)]
    head, tail = list_clips(run)
    assert tail.episode_length == 6
    assert tail.episode_return == head.rewards().sum() + tail.rewards().sum()


def test_a_paused_probe_is_no_episode_and_joins_none(run):
    env = PaintedEnv([9]).append_transform(r := VideoRecorder(run, "t", skip=1, per_env=True))
    env.rollout(2)
    with r.paused():
        check_env_specs(env)
    env.rollout(3)
    env.close()
    assert summary(run) == [(0, [0, 1, 2], True), (1, [0, 1, 2, 3], False)]


def test_a_new_batch_size_starts_over(run):
    env = UnlockedEnv().append_transform(VideoRecorder(run, "t", per_env=True))
    for size in (2, 3):
        env.rollout(2, tensordict=env.reset(TensorDict(batch_size=[size])), auto_reset=False)
    env.close()
    assert [(c.env_index, c.episode) for c in list_clips(run)] == [
        (0, 0),
        (1, 0),
        (0, 1),
        (1, 1),
        (2, 0),
    ]


def test_env_indices_choose_the_tiles_of_a_grid(run):
    env = PaintedEnv(batch=(2, 3)).append_transform(
        r := VideoRecorder(run, "t", env_indices=[4, 1])
    )
    env.reset()
    assert read_tiles(r.dump()[0].read()) == [[(4, 0, 0)], [(1, 0, 0)]]


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ((3,), {"env_indices": [3]}, "env_indices has 3.*0 to 2"),
        ((), {"env_indices": [1], "per_env": True}, "env_indices has 1"),
        ((257,), {"per_env": True}, "limit is 256.*env_indices"),
    ],
)
def test_what_does_not_fit_the_batch_raises_at_the_first_reset(run, batch, options, message):
    with pytest.raises(ValueError, match=message):
        PaintedEnv(batch=batch).append_transform(VideoRecorder(run, "t", **options)).reset()


@pytest.mark.parametrize("disguise", ["shifted", "stacked"])
def test_a_filler_is_known_after_pixel_transforms(run, disguise):
    env = PaintedEnv([3], resets_itself=True, auto_reset=True).append_transform(ToTensorImage())
    if disguise == "shifted":
        shift = torch.tensor([0.01, 0.02, 0.03]).view(3, 1, 1)
        env.append_transform(ObservationNorm(shift, torch.ones(3, 1, 1), in_keys=["pixels"]))
    else:
        env.append_transform(GrayScale()).append_transform(CatFrames(3, -3, in_keys=["pixels"]))
    env.append_transform(VideoRecorder(run, "t", skip=1, per_env=True, value_range=(0, 1)))
    env.rollout(3)
    env.close()
    newest = read_tiles(list_clips(run)[0].read())[0 if disguise == "shifted" else 2]
    assert [step for *_, step in newest] == [0, 1, 2]
