"""Random lives of an env, with dumps, resets, pauses and checkpoints at any moment."""

import random
from dataclasses import replace

import pytest
import torch
from torchrl.envs import StepCounter

from test.envs import PaintedEnv, native, read, read_tiles, reward_of, steps
from test.helpers import TensorLogger, leftovers
from torchrl_video import Best, EpisodeDataset, EpisodeRecorder, VideoRecorder, list_clips
from torchrl_video.arrays import host

SCHEDULES = [
    {},
    {"per_env": True},
    {"dump_on_reset": True},
    {"dump_on_done": True},
    {"episode_trigger": 2},
    {"episode_trigger": 2, "video_length": 7},
    {"step_trigger": 9, "video_length": 4, "per_env": True},
    {"keep": Best(2), "per_env": True},
]


def live(rng, recorder, resets_itself=False, limit=99):
    lengths = [[rng.randint(1, 9) for _ in range(3)] for _ in range(3)]
    env = PaintedEnv(lengths, rng.choice([(), (1,), (3,)]), resets_itself=resets_itself)
    env = native(env) if resets_itself else env
    env = env.append_transform(recorder).append_transform(StepCounter(limit))
    torch.manual_seed(0)
    td = env.reset()
    for _ in range(50):
        event = rng.randrange(40)
        if event == 0:
            recorder.dump()
        elif event == 1:
            td = env.reset()
        elif event == 2:
            recorder.load_state_dict(recorder.state_dict())
        elif event == 3:
            with recorder.paused():
                td = env.step_and_maybe_reset(env.rand_action(td))[1]
        else:
            td = env.step_and_maybe_reset(env.rand_action(td))[1]
    env.close()


@pytest.mark.parametrize("seed", range(32))
def test_an_accelerator_gives_the_same_files(seed, tmp_path, monkeypatch):
    def record(run):
        rng = random.Random(seed)
        overlay = rng.choice([None, True, ["step", "who", "action"]])
        options = SCHEDULES[seed % len(SCHEDULES)] | {"skip": rng.choice([1, 2, 3])}
        recorder = VideoRecorder(run, "t", overlay=overlay, **options)
        live(rng, recorder, resets_itself=rng.random() < 0.3, limit=rng.choice([4, 99]))
        assert not leftovers(run)
        clips = list_clips(run)
        return [(replace(c, id="", path=None, _rewards=None), c.path.read_bytes()) for c in clips]

    on_host = record(tmp_path / "host")
    monkeypatch.setattr(host, "is_on_host", lambda values: False)
    assert record(tmp_path / "device") == on_host != []


@pytest.mark.parametrize("seed", range(12))
def test_a_clips_numbers_are_those_of_its_frames(seed, run):
    rng = random.Random(seed)
    live(rng, VideoRecorder(run, "t", per_env=True, skip=1), limit=rng.choice([4, 99]))
    known = [clip for clip in list_clips(run) if clip.episode_return is not None]
    assert known
    for clip in known:
        (frames,) = read_tiles(clip.read())
        env, episode, last = frames[-1]
        assert {frame[:2] for frame in frames} == {(env, episode)}
        assert clip.episode_length >= last
        rewards = (reward_of(env, episode, step + 1) for step in range(clip.episode_length))
        assert clip.episode_return == sum(rewards)
        if clip.complete:
            assert [step for *_, step in frames] == list(range(clip.episode_length + 1))


@pytest.mark.parametrize("seed", range(12))
def test_stored_transitions_follow_each_other(seed, run):
    rng = random.Random(seed)
    live(rng, EpisodeRecorder(run), limit=rng.choice([4, 99]))
    dataset = EpisodeDataset(run)
    assert len(dataset)
    for episode in dataset:
        before, after = episode["who"], episode["next", "who"]
        assert torch.equal(before + torch.tensor([0, 0, 1]), after)
        assert torch.equal(before[1:], after[:-1])
        assert read(episode["pixels"].movedim(-1, 1)) == list(map(tuple, before.tolist()))


@pytest.mark.parametrize("per_env", [False, True])
def test_images_may_change_their_strides_and_layout(per_env):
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
