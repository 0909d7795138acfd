"""A lone env's ordinary steps take a shortcut, which must change nothing but the speed."""

import random
from dataclasses import replace

import pytest
import torch
from torchrl.envs import StepCounter

from test.envs import PaintedEnv, read, steps
from test.helpers import TensorLogger
from torchrl_video import Best, VideoRecorder, list_clips
from torchrl_video.recorders import session, shortcut

SCHEDULES = [
    {},
    {"per_env": True},
    {"dump_on_reset": True},
    {"episode_trigger": 2},
    {"episode_trigger": 2, "video_length": 7},
    {"keep": Best(2)},
]


def play(seed, run):
    """Record a random life of an env, and return all that a user can see of it."""
    rng = random.Random(seed)
    options = SCHEDULES[seed % len(SCHEDULES)] | {"skip": rng.choice([1, 2, 3])}
    recorder = VideoRecorder(run, "t", overlay=rng.choice([None, True]), **options)
    env = PaintedEnv([[9, 2, 14, 5]], rng.choice([(), (1,)]), in_place=True)
    env = env.append_transform(recorder).append_transform(StepCounter(rng.choice([8, 99])))
    torch.manual_seed(seed)
    td, seen = env.reset(), []
    for _ in range(80):
        event = rng.randrange(50)
        if event == 0:
            recorder.dump()
        elif event == 1:
            td = env.reset()
        elif event == 2:
            recorder.load_state_dict(recorder.state_dict())
        elif event == 3:
            with recorder.paused():
                td = env.step_and_maybe_reset(env.rand_action(td))[1]
        elif event < 10:
            td = env.step_mdp(env.step(env.rand_action(td)))  # Even past the episode's end.
        else:
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
        seen.append((recorder.count, recorder.iter, recorder.stats.frames))
    env.close()
    for clip in list_clips(run):
        rewards = None if clip.episode_return is None else clip.rewards().tolist()
        seen += [replace(clip, path=None, _rewards=None), rewards, clip.path.read_bytes()]
    return seen


@pytest.mark.parametrize("seed", range(36))
def test_the_same_is_recorded_without_it(seed, tmp_path, monkeypatch):
    taken = []
    for kind in (shortcut._Idle, shortcut._Filming):
        monkeypatch.setattr(kind, "step", lambda *a, f=kind.step: taken.append(f(*a)) or taken[-1])
    quick = play(seed, tmp_path / "quick")
    assert any(taken)
    monkeypatch.setattr(session, "find_shortcut", lambda *_: None)
    assert play(seed, tmp_path / "slow") == quick


@pytest.mark.parametrize("per_env", [False, True])
def test_an_image_of_another_kind_leaves_it(per_env):
    changes = {
        4: lambda image: image.transpose(0, 1).contiguous().transpose(0, 1),
        7: lambda image: image.movedim(-1, 0).contiguous(),
    }
    env = PaintedEnv().append_transform(
        lambda td: td.set("pixels", changes.get(td["who"][2].item(), torch.clone)(td["pixels"]))
    )
    env.append_transform(VideoRecorder(logger := TensorLogger(), "t", skip=1, per_env=per_env))
    td = env.reset()
    for _ in range(10):
        td = env.step(env.rand_action(td))["next"].exclude("pixels", "reward")
    env.close()
    assert [steps(video) for video in logger.videos] == [list(range(11))]


def test_one_recorder_in_two_envs_keeps_their_frames_apart():
    recorder = VideoRecorder(logger := TensorLogger(), "t", skip=1)
    envs = [PaintedEnv(first_id=i).append_transform(recorder.clone()) for i in range(2)]
    tds = [env.reset() for env in envs]
    for i in [0, 0, 0, 1, 1, 1] * 2:
        tds[i] = envs[i].step_and_maybe_reset(envs[i].rand_action(tds[i]))[1]
    recorder.dump()
    assert [read(video) for video in logger.videos] == [
        [(i, 0, step) for step in range(7)] for i in range(2)
    ]
