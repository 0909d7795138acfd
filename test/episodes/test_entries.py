"""Large arrays, entries that come late, and agents that differ."""

import numpy as np
import pytest
import torch
from torchrl.data import ReplayBuffer, SliceSampler
from torchrl.envs import VmasEnv

from test.envs import PaintedEnv
from test.episodes.test_episodes import Extras, assert_same_bits, policy
from test.helpers import all_warnings, load, needs
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    FlightRecorder,
    TensorDictRecorder,
)
from torchrl_video.encoder import ring


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16, torch.uint8])
def test_large_arrays_keep_their_bits_and_are_stored_once(run, dtype):
    def thinking(td):
        return policy(td).set("memory", torch.randn(*td.batch_size, 600))

    env = PaintedEnv([[7, 70]], (2,)).append_transform(Extras({"scan": ((4096,), dtype)}))
    env.append_transform(EpisodeRecorder(run, env_indices=[1]))
    data = env.rollout(77, thinking, break_when_any_done=False)[1]
    env.close()
    dataset = EpisodeDataset(run)
    assert_same_bits(dataset[0], data[:7])
    assert_same_bits(dataset[1, 60:3:-5], data[7:][torch.arange(60, 3, -5)])
    size = sum(path.stat().st_size for path in run.rglob("*.bin"))
    assert size < 1.1 * (data["scan"].nbytes + data["memory"].nbytes)


def test_depth_and_labels_are_small(run):
    y, x = np.mgrid[:96, :96]
    scenes = [np.hypot(x - 2 * t, y - 40) < 15 for t in range(41)]
    views = [{"depth": np.float32(2 - ball), "labels": np.int64(7 * ball)} for ball in scenes]
    with EpisodeWriter(run) as writer:
        writer.reset(views[0])
        for step, view in enumerate(views[1:]):
            writer.step(0, view, 0, step == 39)
    (episode,) = EpisodeDataset(run)
    for key in views[0]:
        assert np.array_equal(episode["next", key], [view[key] for view in views[1:]])
    assert sum(path.stat().st_size for path in run.rglob("*.*")) < episode["depth"].nbytes / 20


def test_an_entry_of_the_last_step_alone_is_stored(run):
    def judge(td):
        if td["done"].any():
            td["success"], td["view"] = torch.tensor([True]), torch.ones(40, 40)
            td.set_non_tensor("verdict", "well done")
        return td

    env = PaintedEnv([4]).append_transform(judge).append_transform(EpisodeRecorder(run))
    with all_warnings() as caught:
        td = env.reset()
        for _ in range(8):
            _, td = env.step_and_maybe_reset(policy(td))
        env.close()
    assert not caught
    dataset = EpisodeDataset(run)
    assert len(dataset) == 2
    for result in (episode["next"] for episode in dataset):
        assert result["success"].flatten().tolist() == [False, False, False, True]
        assert result["view"].sum((1, 2)).tolist() == [0, 0, 0, 1600]
        assert list(result["verdict"]) == [None, None, None, "well done"]
    assert dataset.storage()[:]["next", "success"].sum() == 2


def test_a_copy_that_is_open_outlives_an_entry_that_comes_later(run):
    with EpisodeWriter(run, in_keys=[("info", "won")]) as writer:
        writer.reset(np.zeros(600))
        writer.step(0, np.ones(600), 0, False)
        writer.dump()
        dataset = EpisodeDataset(run)
        writer.step(0, np.ones(600), 0, True, info={"won": True})
    assert dataset[0]["next", "observation"].sum() == 600
    assert EpisodeDataset(run)[0]["next", "info", "won"].tolist() == [False, True]


def test_a_reward_that_comes_late_is_drawn_as_it_was_counted(run, tmp_path):
    def write(name, rewards, infos, **options):
        with EpisodeWriter(run / name, **options) as writer:
            writer.reset(picture := np.zeros((16, 16, 3), np.uint8))
            for step, (reward, info) in enumerate(zip(rewards, infos, strict=True)):
                writer.step(0, picture, reward, step == 1, info=info)
        path = EpisodeDataset(run / name).write_video(0, tmp_path / f"{name}.gif", overlay=True)
        return path.read_bytes()

    named = write("named", [9, 9], [{}, {"score": 3.0}], reward_key="score")
    assert named == write("plain", [0, 3], [{}, {}])


@needs("vmas")
@pytest.mark.slow
def test_agents_of_one_group_with_observations_of_different_sizes(run):
    from torchrl.envs.utils import MarlGroupMapType

    group_map = MarlGroupMapType.ALL_IN_ONE_GROUP
    env = VmasEnv(scenario="simple_tag", num_envs=2, max_steps=5, group_map=group_map)
    flight, rows = FlightRecorder(run), TensorDictRecorder(run / "rows", skip=1)
    for recorder in (EpisodeRecorder(run), flight, rows):
        env = env.append_transform(recorder)
    data = env.rollout(5)
    saved, (stacked,) = torch.load(flight.save()[1], weights_only=False), rows.dump()
    env.close()
    dataset = EpisodeDataset(run)
    sampler = SliceSampler(slice_len=5)
    sampled = ReplayBuffer(storage=dataset[1:].storage(), sampler=sampler).sample(5)
    sizes = []
    for agent in range(4):
        sizes += data["agents"][1, 0, agent]["observation"].shape
        for found in (dataset[1], saved, sampled, dataset[1:].storage()[:]):
            for half in (("agents",), ("next", "agents")):
                for key, value in data[half][1, :, agent].items(True, True):
                    assert torch.equal(found[half][:, agent][key], value)
        found = torch.load(stacked, weights_only=False)["agents"][:, 1, agent]["observation"]
        assert torch.equal(found, data["next", "agents"][1, :, agent]["observation"])
    assert sizes == [16, 16, 16, 14]


def test_the_flight_recorder_stops_at_max_saves_and_says_so_once(run):
    recorder = FlightRecorder(run, last=2, max_saves=3, when=lambda td: td["who"][..., 2] % 2 == 1)
    with all_warnings() as caught:
        PaintedEnv(batch=(2,), pixels=False).append_transform(recorder).rollout(20)
        recorder.dump()
    assert len(list(run.glob("data/*.pt"))) == 3
    assert sum("max_saves" in str(warning.message) for warning in caught) == 1
    assert len(load(recorder.save()[0])) == 2


def test_a_step_larger_than_a_record_of_the_ring(run):
    scans = torch.arange(3 * 2).view(3, 2, 1).expand(3, 2, ring.CAPACITY // 4 // 8 + 1)
    with EpisodeWriter(run, num_envs=2) as writer:
        writer.reset(scans[0])
        for step in (1, 2):
            writer.step(np.arange(2), scans[step], np.full(2, step), np.full(2, step == 2))
    episodes = list(EpisodeDataset(run))
    assert sorted(episode["action"][0].item() for episode in episodes) == [0, 1]
    for episode in episodes:
        env = episode["action"][0]
        assert torch.equal(episode["observation"], scans[:2, env])
        assert torch.equal(episode["next", "observation"], scans[1:, env])
        assert episode["next", "reward"].flatten().tolist() == [1, 2]


def test_a_masked_reset_in_the_envs_own_buffer_changes_no_other_step(run):
    expected = PaintedEnv([2, 3], (2,)).rollout(6, break_when_any_done=False)
    env = PaintedEnv([2, 3], (2,), in_place=True).append_transform(EpisodeRecorder(run))
    env.append_transform(flight := FlightRecorder(run / "flight"))
    env.rollout(6, break_when_any_done=False)
    saved = [load(path) for path in flight.save()]
    env.close()
    for row, length in enumerate([2, 3]):
        stored = [episode for episode in EpisodeDataset(run) if len(episode) == length]
        for key in ("pixels", ("next", "pixels")):
            assert torch.equal(saved[row][key], expected[row][key])
            assert torch.equal(torch.cat([episode[key] for episode in stored]), expected[row][key])
