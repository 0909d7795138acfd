import numpy as np
import pytest
import torch

from test.labels.runs import take
from torchrl_video import EpisodeDataset, EpisodeWriter, list_episodes, summarize


def stored(run):
    return [td["state"].tolist() for td in EpisodeDataset(run)]


def whole(*numbers):
    return [[[n, t] for t in range(3)] for n in numbers]


@pytest.mark.parametrize("before", ["nothing", "dump", "unawaited dump", "pause"])
@pytest.mark.parametrize("after", [(), (2,), (2, 3)], ids=["reset", "goes on", "ends"])
def test_a_discarded_take_is_in_no_dataset_or_summary(run, before, after):
    with EpisodeWriter(run) as writer:
        writer.discard()
        take(writer, 0, "s")
        writer.discard()  # It has ended, so nothing is running.
        take(writer, 1, "f", range(2))
        if before.endswith("dump"):
            writer.dump(wait=before == "dump")
        elif before == "pause":
            with writer.paused():
                take(writer, 1, "f", [1])
        writer.discard()
        take(writer, 1, "f", after)
        take(writer, 2, "s", [0])
        writer.discard()  # It has had no step.
        take(writer, 2, "s", range(1, 4))
    assert stored(run) == whole(0, 2)
    assert len(list(run.glob("episodes/*/episode.json"))) == 2 + (before == "pause")
    assert {(row["success_rate"], row["episodes"]) for row in summarize(run)} == {(1.0, 1)}
    assert [e.seed for e in list_episodes(run) if e.info.get("discard")] == [1]


def test_a_discarded_take_is_not_one_of_a_fixed_number(run):
    with EpisodeWriter(run, episodes=2) as writer:
        for n in range(5):
            take(writer, n, "s", range(2))
            for _ in range(2 * (n in (0, 2))):
                writer.discard()
            take(writer, n, "s", range(2, 4))
    assert stored(run) == whole(1, 3)
    assert sum(row["episodes"] for row in summarize(run)) == 2


def test_a_mask_names_envs_of_the_whole_batch(run):
    def observe(t):
        return {"state": np.float32([[n, t] for n in range(4)])}

    with EpisodeWriter(run, num_envs=4, env_indices=[1, 2, 3]) as writer:
        writer.reset(observe(0))
        for t in range(1, 4):
            writer.step(np.zeros(4), observe(t), np.ones(4), np.full(4, t == 3))
            if t == 1:
                writer.discard(torch.tensor([True, False, True, False]))
        with pytest.raises(ValueError, match="mask"):
            writer.discard([0, 2])
    assert stored(run) == whole(1, 3)


def test_the_wrapper(run):
    gymnasium = pytest.importorskip("gymnasium")
    from torchrl_video import RecordEpisodes

    env = RecordEpisodes(gymnasium.make("CartPole-v1", max_episode_steps=3), run)
    for seed in range(3):
        env.reset(seed=seed)
        for t in range(3):
            env.step(0)
            if (seed, t) == (1, 1):
                env.discard()
    env.close()
    assert [episode.seed for episode in EpisodeDataset(run).episodes] == [0, 2]
