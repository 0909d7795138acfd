"""Stored episodes in replay buffers: where they end, and what they can be joined with."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchrl.collectors import Collector
from torchrl.data import (
    LazyTensorStorage,
    ReplayBuffer,
    ReplayBufferEnsemble,
    SliceSampler,
    TensorDictReplayBuffer,
)
from torchrl.envs import MultiStepTransform
from torchrl.objectives.value import GAE

from test.envs import PaintedEnv
from test.episodes.test_episodes import assert_same_bits, policy, record
from test.helpers import posix_only
from torchrl_video import EpisodeDataset, EpisodeRecorder, EpisodeWriter

HAS_OBSERVATION = ("next", "has_observation")


def write(run, *episodes, size=2):
    """Each is a length and an ending. A state is its episode's number and its step."""
    for number, (length, ending) in enumerate(episodes):
        is_filled = ending.endswith("filler")
        with EpisodeWriter(run) as writer:
            writer.reset(np.resize(np.float32([number, 0]), size))
            for step in range(1, length + 1):
                is_last = step == length
                state = np.float32([-1, -1] if is_last and is_filled else [number, step])
                flags = (is_last and name in ending for name in ("terminated", "truncated"))
                writer.step(0, np.resize(state, size), 10.0**number, *flags)
        if is_filled:
            lose_last_observation(run)
    return EpisodeDataset(run)


def lose_last_observation(run):
    path = max(run.glob("episodes/*/episode.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"has_last_observation": False}))


def places(td, key):
    return td[key].flatten().nonzero().flatten().tolist()


WAYS = {
    "iteration": list,
    "storage": lambda dataset: [dataset.storage()[:]],
    "steps": lambda dataset: [dataset.storage().get(torch.arange(18))],
}


@pytest.mark.parametrize("way", WAYS)
def test_no_target_comes_from_the_next_episode(run, way):
    dataset = write(run, (5, "terminated"), (4, "open"), (1, "open"), (8, "truncated"))
    buffer = ReplayBuffer(storage=LazyTensorStorage(99), transform=MultiStepTransform(3, 1.0))
    for part in WAYS[way](dataset):
        buffer.extend(part)
    found = buffer[:]
    number = found["observation"][:, 0]
    assert found["next", "observation"][:, 0].tolist() == number.tolist()
    assert found["steps_to_next_obs"].tolist() == [3, 3, 3, 2, 1, 3, 3, 2, 1, 1, 3, 3, 3, 3, 3]
    assert torch.equal(found["next", "reward"].flatten(), found["steps_to_next_obs"] * 10**number)
    assert places(found, ("next", "terminated")) == [4]
    assert places(found, ("next", "truncated")) == [8, 9]


@pytest.mark.parametrize("way", WAYS)
def test_no_advantage_comes_from_the_next_episode(run, way):
    data = torch.cat([part.clone() for part in WAYS[way](write(run, (2, "open"), (16, "open")))])
    data["state_value"] = data["next", "state_value"] = torch.zeros(18, 1)
    advantage = GAE(gamma=1, lmbda=1, value_network=None, vectorized=False)(data)["advantage"]
    assert advantage[:3].flatten().tolist() == [2, 1, 160]


@pytest.mark.parametrize("agents", [0, 2])
def test_the_parts_of_an_episode_end_for_every_group(run, agents):
    env = PaintedEnv([6], agents=agents).append_transform(recorder := EpisodeRecorder(run))
    head = env.rollout(2, policy)
    recorder.close()
    env.rollout(9, policy, tensordict=env.step_mdp(head[-1]), auto_reset=False)
    env.close()
    dataset, group = EpisodeDataset(run), ("next", "agents") if agents else ("next",)
    assert_same_bits(dataset[0], head)
    for data in (torch.cat(list(dataset)), dataset.storage().get(torch.arange(6))):
        assert data[(*group, "done")].flatten(1).all(1).tolist() == [0, 1, 0, 0, 0, 1]
        assert data[(*group, "terminated")].flatten(1).any(1).tolist() == [0, 0, 0, 0, 0, 1]


def test_a_later_truncation_in_one_episode_gives_all_its_key(run):
    env = PaintedEnv([[2, 9]]).append_transform(EpisodeRecorder(run))
    options = {"frames_per_batch": 6, "total_frames": 6, "max_frames_per_traj": 3}
    list(collector := Collector(env, policy, trust_policy=True, **options))
    collector.shutdown()
    dataset = EpisodeDataset(run)
    assert places(torch.cat(list(dataset)), ("next", "truncated")) == [4, 5]
    assert places(dataset.storage().get([0, 1]), ("next", "truncated")) == []


MIXED = [
    (2, "terminated"),
    (3, "truncated, filler"),
    (1, "truncated, filler"),
    (2, "terminated, filler"),
    (2, "truncated"),
]


def test_a_filler_is_marked(run):
    dataset = write(run, *MIXED)
    assert HAS_OBSERVATION not in dataset[0].keys(True)
    assert dataset[1][HAS_OBSERVATION].tolist() == [[True], [True], [False]]
    assert dataset[1, :2][HAS_OBSERVATION].all()
    assert not dataset[1, -1][HAS_OBSERVATION]
    assert list(map(len, dataset)) == [2, 2, 2, 2]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [2, 3, 1, 0, 4]])
def test_no_target_is_a_truncated_episodes_filler(run, order):
    buffer = ReplayBuffer(storage=LazyTensorStorage(99), transform=MultiStepTransform(2, 1.0))
    for episode in write(run, *MIXED)[order]:
        buffer.extend(episode)
    found = buffer[:]
    assert len(found) == 6
    assert torch.equal(found[HAS_OBSERVATION].flatten(), found["observation"][:, 0] != 3)
    assert torch.equal(found[HAS_OBSERVATION], found["next", "observation"][:, :1] >= 0)


@pytest.mark.parametrize("size", [2, 600, 3000], ids=["row", "compressed", "wide"])
def test_a_filler_is_sampled_only_after_a_termination(run, size):
    storage = write(run, *MIXED, size=size).storage()
    buffer = ReplayBuffer(storage=LazyTensorStorage(99))
    for episode in EpisodeDataset(run):
        buffer.extend(episode)
    for data in (storage.get(torch.arange(8)), storage[:], buffer[:]):
        assert data["observation"][:, 0].tolist() == [0, 0, 1, 1, 3, 3, 4, 4]
        assert data["next", "observation"][:, 1].tolist() == [1, 2, 1, 2, 1, -1, 1, 2]
        assert data[HAS_OBSERVATION].flatten().tolist() == [1, 1, 1, 1, 1, 0, 1, 1]
        assert data["next", "reward"][5] == 1000
        assert places(data, ("next", "done")) == [1, 3, 5, 7]
        assert places(data, ("next", "truncated")) == [3, 7]
        assert places(data, ("next", "terminated")) == [1, 5]
    assert storage.get([0])[HAS_OBSERVATION].all()
    with pytest.raises(ValueError, match="no step with its next observation"):
        EpisodeDataset(run)[2:3].storage()


@pytest.mark.parametrize("keys", [{}, {"traj_key": "episode"}, {"end_key": ("next", "done")}])
def test_a_slice_stays_in_its_episode(run, keys):
    storage = write(run, (3, "open"), *MIXED).storage(episode_key=("from", "episode"))
    torch.manual_seed(0)
    batch = ReplayBuffer(storage=storage, sampler=SliceSampler(slice_len=2, **keys)).sample(200)
    assert (batch["observation"].view(100, 2, 2).diff(dim=1) == torch.tensor([0, 1])).all()
    assert batch["from", "episode"].tolist() == batch["observation"][:, 0].tolist()
    assert batch["from", "episode"].unique().tolist() == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("kind", [ReplayBuffer, TensorDictReplayBuffer])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_stored_and_new_steps_are_sampled_together(run, kind, is_sliced):
    _, dataset = record(run, PaintedEnv([4]), 10)
    rollout = PaintedEnv([4], first_id=1).rollout(8, policy, break_when_any_done=False)
    stored, new = (
        kind(storage=storage, sampler=SliceSampler(slice_len=2) if is_sliced else None)
        for storage in (dataset.storage(), LazyTensorStorage(9))
    )
    new.extend(rollout)
    batch = ReplayBufferEnsemble(stored, new, sample_from_all=True).sample(8)
    assert batch["who"].reshape(8, 3)[:, 0].tolist() == [0] * 4 + [1] * 4
    assert torch.cat([stored.sample(4), new.sample(4)])["who"][:, 0].tolist() == [0] * 4 + [1] * 4
    assert len(torch.cat([ReplayBuffer(storage=dataset.storage()).sample(4), rollout])) == 12


def test_states_are_read_from_their_files_once(run):
    storage = write(run, (3, "open"), (3, "open")).storage()
    storage.get([1])["observation"].zero_()
    shutil.rmtree(run)
    assert storage.get([2, 1])["observation"].tolist() == [[0, 2], [0, 1]]
    with pytest.raises(ValueError, match="missing"):
        storage.get([3])


def test_states_are_sampled_without_room_for_a_copy(run, monkeypatch):
    dataset = write(run, (3, "open"), *MIXED)
    expected = dataset.storage().get(torch.arange(11))
    usage = shutil.disk_usage(run)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert_same_bits((storage := dataset.storage()).get(torch.arange(11)), expected)
    shutil.rmtree(run)
    with pytest.raises(FileNotFoundError):
        storage.get([0])


def test_a_pickle_holds_no_states(run):
    storage = write(run, (40, "open"), size=500).storage()
    expected = storage.get(torch.arange(40))
    packed = pickle.dumps(storage)
    assert len(packed) < 20_000
    assert_same_bits(pickle.loads(packed).get(torch.arange(40)), expected)


@posix_only
def test_forked_workers_fill_one_table(run):
    storage, batches = write(run, (3, "open"), (3, "open")).storage(), [[0, 4], [5, 1]]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader(
        storage, sampler=batches, batch_size=None, collate_fn=torch.nn.Identity(), **options
    )
    assert torch.cat(list(loader))["observation"].tolist() == [[0, 0], [1, 1], [1, 2], [0, 1]]
    shutil.rmtree(run)
    assert storage.get([2, 3])["observation"].tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("width", [2, 1000], ids=["in the rows", "in a file of its own"])
def test_an_open_dataset_while_a_running_episode_gets_a_wider_dtype(run, width):
    with EpisodeWriter(run) as writer:
        writer.reset(np.zeros(width, np.float32))
        for step in range(4):
            writer.step(np.float32([step + 0.5]), np.full(width, step + 1, np.float32), 1, False)
        writer.dump()
        dataset, storage = EpisodeDataset(run), EpisodeDataset(run).storage()
        writer.step(np.float64([9.1]), np.full(width, 5.1), 1, True)
    for steps in (dataset[0], storage.get([0, 1, 2, 3])):
        assert steps["action"][:, 0].tolist() == [0.5, 1.5, 2.5, 3.5]
        assert steps["next", "observation"][:, -1].tolist() == [1, 2, 3, 4]
