"""Choosing episodes, and reading batches of them."""

import pickle
import shutil

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from test.envs import PaintedEnv
from test.episodes.test_episodes import Extras, assert_same_bits, record
from test.helpers import ROOT, leftovers, posix_only
from torchrl_video import EpisodeDataset

ENTRIES = {"noise": ((3, 64, 48), torch.uint8), "depth": ((32, 32), torch.float32)}


@pytest.fixture
def recorded(run):
    return record(run, PaintedEnv([[90, 3, 40]]).append_transform(Extras(ENTRIES)), 133)


def test_slices_lists_and_several_folders(recorded, run, tmp_path):
    record(tmp_path / "other", PaintedEnv([5]), 5)
    dataset = EpisodeDataset([run, tmp_path / "other"])
    for index, lengths in [
        (slice(None), [90, 3, 40, 5]),
        (slice(None, 0, -2), [5, 3]),
        ([2, -1, 2], [40, 5, 40]),
        (torch.tensor([1, 0]), [3, 90]),
        (torch.tensor([False, True, False, True]), [3, 5]),
        ([], []),
    ]:
        assert [clip.episode_length for clip in dataset[index].episodes] == lengths
        assert list(map(len, dataset[index])) == lengths
    with pytest.raises(IndexError, match="no episode 4"):
        dataset[[0, 4]]


@pytest.mark.parametrize("is_cached", [False, True])
def test_any_steps_in_any_order(recorded, tmp_path, is_cached):
    data, dataset = recorded
    storage = dataset.storage(cache=tmp_path / "cache" if is_cached else None)
    torch.manual_seed(0)
    for index in (torch.randint(133, (200,)), torch.arange(80, 100), torch.tensor([7, 7, 6, 132])):
        for each in (storage, pickle.loads(pickle.dumps(storage))):
            assert_same_bits(each.get(index), data[index])


def test_a_cache_is_filled_once_and_mended(recorded, tmp_path):
    (data, dataset), cache = recorded, tmp_path / "cache"
    dataset.storage(cache=cache).get(slice(None))
    first, *others = sorted(cache.iterdir())
    stamps = [path.stat().st_mtime_ns for path in others]
    first.write_bytes(first.read_bytes()[:99])
    assert_same_bits(dataset.storage(cache=cache).get(slice(None)), data)
    assert [path.stat().st_mtime_ns for path in others] == stamps
    assert len(others) == 3 * 3 - 1
    assert not leftovers(cache)


@posix_only
@pytest.mark.parametrize("is_cached", [False, True])
def test_the_workers_of_a_data_loader(recorded, tmp_path, is_cached):
    data, dataset = recorded
    storage = dataset.storage(cache=tmp_path / "cache" if is_cached else None)
    storage.get(slice(80, 95))  # The workers inherit its decoders.
    batches = list(BatchSampler(RandomSampler(range(133)), 32, drop_last=False))
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader(
        storage, sampler=batches, batch_size=None, collate_fn=torch.nn.Identity(), **options
    )
    for index, batch in zip(batches, loader, strict=True):
        assert_same_bits(batch, data[torch.tensor(index)])


def test_episodes_that_disagree_in_a_shape_are_named(run):
    for size in (2, 3):
        env = PaintedEnv([2]).append_transform(Extras({"arm": ((size,), torch.float32)}))
        _, dataset = record(run, env, 2)
    for index in ([0, 3], slice(None)):
        with pytest.raises(ValueError, match=r"'arm' in different shapes, \(2,\) and \(3,\)"):
            dataset.storage()[index]


def test_both_versions_in_one_folder_and_one_batch(run):
    """These files are never written again: every later release must read them."""
    for fixture in ("v1/dataset", "v2/dataset"):
        shutil.copytree(ROOT / "test/fixtures" / fixture, run, dirs_exist_ok=True)
    dataset = EpisodeDataset(run)
    assert [(len(e), c.complete) for e, c in zip(dataset, dataset.episodes, strict=True)] == [
        (3, True),
        (2, False),
    ] * 2
    batch = dataset.storage().get(slice(None))
    expected = PaintedEnv([3]).rollout(
        5, lambda td: td.set("action", torch.tensor(1)), break_when_any_done=False
    )
    expected["next", "done"][-1] = True  # In a storage, the unfinished one ends.
    keys = list(expected.keys(True, True))
    assert_same_bits(batch.select(*keys), torch.cat([expected] * 2))
    assert batch["next", "depth"][:, 3, 4].tolist() == [0] * 5 + [0.5, 1, 1.5, 0.5, 1]
    assert batch["next", "success"].nonzero().tolist() == [[7, 0]]
    assert list(batch["task"]) == [None] * 5 + ["task 0"] * 3 + ["task 1"] * 2
