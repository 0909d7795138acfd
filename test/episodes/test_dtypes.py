"""An entry whose dtype changes in mid-episode keeps every value."""

import random

import numpy as np
import pytest
import torch

from test.envs import PaintedEnv, paint
from test.helpers import leftovers
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter
from torchrl_video.arrays import host

HUGE = 2**62 + 1
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64]
DTYPES += [torch.bfloat16, torch.float16, torch.float32, torch.float64]


def write(run, actions):
    with EpisodeWriter(run) as writer:
        writer.reset(paint(0, 0, 0))
        for step, action in enumerate(actions, 1):
            writer.step(action, paint(0, 0, step), step, step == len(actions))
    (episode,) = EpisodeDataset(run)
    assert torch.equal(episode["next", "observation"], paint(0, 0, torch.arange(len(actions)) + 1))
    return episode["action"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([np.float32(0.1), np.float64(0.1), np.float32(0.2)], torch.float64),
        ([np.int64(2**40 + 1), np.float32(0.1)], torch.float64),
        ([np.int64(2**62), np.float64(0.5)], torch.float64),
        ([np.int32(-7), np.int64(HUGE)], torch.int64),
        ([np.int64(3), np.int64(HUGE), np.float64(0.5), np.int64(4)], None),
        ([np.int64(2**63 - 1), np.float32(0.5)], None),
        ([np.uint64(2**64 - 1), np.int64(-1)], None),
    ],
)
def test_an_action(run, values, dtype, order):
    stored = write(run, values[::order])
    assert getattr(stored, "dtype", None) == dtype
    assert (stored.tolist() if dtype else list(stored)) == [v.item() for v in values[::order]]


def test_a_large_observation_that_no_dtype_holds(run):
    scans = [np.full(300, HUGE), np.full(300, 2), np.full(300, 0.5)]
    with EpisodeWriter(run) as writer:
        writer.reset(scans[0])
        for scan in scans[1:]:
            writer.step(0, scan, 0, False)
    (episode,) = EpisodeDataset(run)
    assert list(episode["observation"]) == [scan.tolist() for scan in scans[:-1]]
    assert list(episode["next", "observation"]) == [scan.tolist() for scan in scans[1:]]


@pytest.mark.parametrize("seed", range(12))
def test_any_entry_of_a_batch_at_any_step(run, monkeypatch, seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    if seed % 2:
        monkeypatch.setattr(host, "is_on_host", lambda values: False)
    shapes = {"small": (3,), "scan": (2100,), "camera": (8, 9, 3), "grey": (2, 8, 9), "action": ()}
    dtypes = dict.fromkeys(shapes, torch.uint8)

    def draw():
        for key in shapes:
            dtypes[key] = rng.choice(DTYPES) if rng.random() < 0.1 else dtypes[key]
        return {
            key: (99 * torch.rand(2, *shape, generator=generator, dtype=float)).to(dtypes[key])
            for key, shape in shapes.items()
        }

    def observation(drawn):
        return {key: value for key, value in drawn.items() if key != "action"}

    expected = {}
    with EpisodeWriter(run, num_envs=2) as writer:
        writer.reset(observation(first := draw()))
        last, numbers = [first, first], [0, 0]
        for _ in range(14):
            now, done = draw(), np.array([rng.random() < 0.15 for _ in range(2)])
            writer.step(now["action"], observation(now), np.zeros(2), done)
            writer.reset(observation(first := draw()), done)
            for env in range(2):
                expected.setdefault((env, numbers[env]), []).append((last[env], now))
                last[env], numbers[env] = first if done[env] else now, numbers[env] + done[env]
            if rng.random() < 0.3:
                writer.dump()
                assert sum(map(len, EpisodeDataset(run))) == sum(map(len, expected.values()))
    dataset = EpisodeDataset(run)
    assert len(dataset) == len(expected)
    for clip, episode in zip(dataset.episodes, dataset, strict=True):
        env = clip.env_index
        for stored, (before, after) in zip(episode, expected[env, clip.episode], strict=True):
            assert stored["action"].item() == after["action"][env].item()
            for key in observation(after):
                assert stored[key].tolist() == before[key][env].tolist()
                assert stored["next", key].tolist() == after[key][env].tolist()
    assert not leftovers(run)


def test_a_torchrl_policy_whose_noise_widens_its_action(run):
    actions = [torch.tensor(0.1), torch.tensor(0.1, dtype=torch.float64)]
    env = PaintedEnv([2]).append_transform(EpisodeRecorder(run))
    td = env.reset()
    for action in actions:
        td = env.step_mdp(env.step(td.set("action", action)))
    env.close()
    assert EpisodeDataset(run)[0]["action"].tolist() == [action.item() for action in actions]


def test_another_shape_is_named(run):
    with pytest.raises(ValueError, match=r"action.*shape \(2,\).*shape \(3,\).*in_keys"):
        write(run, [np.zeros(2), np.zeros(3, np.float32)])


def sampled(run, *episodes):
    with EpisodeWriter(run, in_keys=[("info", "id")]) as writer:
        for ids in episodes:
            writer.reset(0)
            for each in ids:
                writer.step(0, 0, 0, False, info={"id": each})
    storage = EpisodeDataset(run).storage()
    return storage.get(torch.arange(len(storage)))["next", "info", "id"]


def test_episodes_of_different_dtypes_are_sampled_exactly_or_say_so(run):
    assert sampled(run / "wide", [2**40 + 1], [np.float32(0.5)]).tolist() == [2**40 + 1, 0.5]
    assert list(sampled(run / "plain", [HUGE, 0.5], [7])) == [HUGE, 0.5, 7]
    with pytest.warns(UserWarning, match="rounded here"):
        sampled(run / "rounded", [HUGE], [0.5])
