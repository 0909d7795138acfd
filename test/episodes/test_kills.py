"""What was recorded outlives its process."""

import random
import shutil
import signal
import time

import psutil
import pytest
import torch

from test.envs import PaintedEnv, paint, reward_of
from test.helpers import has_ended, leftovers, load, posix_only, start_script, wait_until
from torchrl_video import EpisodeDataset, EpisodeRecorder, TensorDictRecorder

pytestmark = [pytest.mark.slow, posix_only]

# Each run is a forked child, so that torch is imported once.
EPISODES = """
    import os, sys, time
    import numpy as np
    from test.envs import paint, reward_of
    from torchrl_video import Best, EpisodeWriter

    def observe(episodes, steps):
        depth = (episodes + steps / 64)[:, None, None] * np.ones((24, 24), np.float32)
        texts = [f"{e} {s // 3}" for e, s in zip(episodes, steps)]
        return {"pixels": paint(np.arange(4), episodes % 256, steps), "depth": depth, "text": texts}

    def record(folder, mode):
        options = {"keep": Best(3, by=lambda clip: clip.episode)} if mode == "best" else {}
        writer = EpisodeWriter(folder, num_envs=4, in_keys=[("info", "won")], **options)
        episodes, steps = np.zeros((2, 4), int)
        writer.reset(observe(episodes, steps))
        with open(f"{folder}.ended", "w", buffering=1) as ended:
            for count in range(10**9):
                steps += 1
                done = steps == 2 + (7 * episodes + 11 * np.arange(4)) % 45
                rewards, info = reward_of(np.arange(4), episodes, steps), {"won": done}
                observation = observe(episodes, steps)
                writer.step(steps, observation, rewards, done, info=info if done.any() else {})
                ended.writelines(f"{env} {episodes[env]}\\n" for env in done.nonzero()[0])
                episodes, steps = episodes + done, steps * ~done
                writer.reset(observe(episodes, steps), done)
                if mode == "dumps" and count % 10 == 9:
                    writer.dump(wait=False)
                if count == 60:
                    writer.flush()
                    print(os.getpid(), flush=True)
                if count == 200 and mode == "stops":
                    writer.flush()
                    print(flush=True)
                    time.sleep(100)

    for line in sys.stdin:
        if not os.fork():
            record(*line.split())
        os.wait()
"""


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("script"))
        parent = start_script(EPISODES, stdin=-1)

    def start(run, mode):
        print(run, mode, file=parent.stdin, flush=True)
        trainer = psutil.Process(int(parent.stdout.readline()))
        if mode == "stops":
            parent.stdout.readline()
        return trainer, *trainer.children()

    with parent:
        yield start


def ended(run):
    return {tuple(map(int, line.split())) for line in run.with_suffix(".ended").open()}


def exact_episodes(run):
    dataset = EpisodeDataset(run)
    for clip, episode in zip(dataset.episodes, dataset, strict=True):
        env, number, steps = clip.env_index, clip.episode, torch.arange(len(episode) + 1)
        rewards = reward_of(env, number, steps[1:]).float()
        for half, own in ((episode, steps[:-1]), (episode["next"], steps[1:])):
            assert torch.equal(half["pixels"], paint(env, number % 256, own))
            assert torch.equal(half["depth"][:, 5, 7], number + own.double() / 64)
            assert list(half["text"]) == [f"{number} {step // 3}" for step in own]
        assert torch.equal(episode["action"], steps[1:])
        assert torch.equal(episode["next", "reward"][:, 0], rewards)
        assert (clip.episode_length, clip.episode_return) == (len(episode), rewards.sum())
        if clip.complete:
            assert len(episode) == 2 + (7 * number + 11 * env) % 45
            assert episode["next", "info", "won"].nonzero().tolist() == [[len(episode) - 1]]
    found = {(clip.env_index, clip.episode): clip for clip in dataset.episodes}
    assert len(found) == len(dataset)
    assert not leftovers(run)
    return found


@pytest.mark.parametrize("seed", range(9))
def test_a_kill_at_any_moment_leaves_every_episode_that_had_ended(start, run, seed):
    rng, mode = random.Random(seed), ("plain", "dumps", "best")[seed % 3]
    trainer, encoder = start(run, mode)
    time.sleep(rng.uniform(0, 0.3))
    trainer.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
    wait_until(lambda: has_ended(encoder))
    found, wanted = exact_episodes(run), ended(run)
    whole = {who for who, clip in found.items() if clip.complete}
    assert len(found) - len(whole) <= 4
    if mode == "best":
        best, kept = (sorted(number for _, number in each)[-3:] for each in (wanted, whole))
        assert all(ours >= theirs for ours, theirs in zip(kept, best, strict=True))
    else:
        assert whole >= wanted
        assert len(found) > len(whole)


@pytest.mark.parametrize("seed", range(4))
def test_what_recover_finds_after_both_are_killed_is_exact(start, cli, run, seed):
    trainer, encoder = start(run, ("plain", "dumps")[seed % 2])
    time.sleep(random.Random(seed).uniform(0, 0.3))
    encoder.suspend()
    trainer.kill()
    encoder.kill()
    wait_until(lambda: has_ended(encoder))
    cli("recover", run)
    # A folder that was being made or removed at that moment has no description.
    for folder in run.glob("episodes/.partial-*"):
        assert not (folder / "job.json").exists() or not (folder / "job.json").stat().st_size
        shutil.rmtree(folder)
    assert len(exact_episodes(run)) >= 4


def test_recover_leaves_a_live_run_alone_and_then_finishes_it_in_a_moved_folder(start, cli, run):
    trainer, encoder = start(run, "stops")
    assert "still being recorded" in cli("recover", run).out
    encoder.suspend()
    trainer.kill()
    encoder.kill()
    wait_until(lambda: has_ended(encoder))
    wanted, run = ended(run), run.rename(run.with_name("moved"))
    assert "Recovered" in cli("recover", run).out
    found = exact_episodes(run)
    assert {who for who, clip in found.items() if clip.complete} == wanted


def test_recover_keeps_the_beginning_of_a_long_episode(cli, run):
    source = """
        import sys, time
        from test.envs import PaintedEnv
        from torchrl_video import EpisodeRecorder

        PaintedEnv().append_transform(recorder := EpisodeRecorder(sys.argv[1])).rollout(150)
        print(flush=True)
        time.sleep(100)
    """
    with start_script(source, run) as trainer:
        trainer.stdout.readline()
        (encoder,) = psutil.Process(trainer.pid).children()
        wait_until(lambda: encoder.cpu_percent(0.3) < 5)
        encoder.suspend()
        trainer.kill()
        encoder.kill()
    wait_until(lambda: has_ended(encoder))
    assert "Recovered 1 episode." in cli("recover", run).out
    (episode,) = EpisodeDataset(run)
    assert len(episode) >= 150 - 60
    assert torch.equal(episode["next", "pixels"], paint(0, 0, 1 + torch.arange(len(episode))))


def test_rows_are_recovered(cli, run):
    source = """
        import os, sys
        from tensordict import NonTensorData
        from torchrl.envs import StepCounter
        from test.envs import PaintedEnv
        from torchrl_video import TensorDictRecorder

        env = PaintedEnv(batch=(2,)).append_transform(
            lambda td: td.set("text", NonTensorData("hi")).set("code", NonTensorData(os.getcwd))
        )
        env.append_transform(TensorDictRecorder(f"{sys.argv[1]}/eval", skip=1))
        env.append_transform(StepCounter(4)).rollout(6, break_when_any_done=False)
        os.kill(os.getpid(), 9)
    """
    with start_script(source, run):
        pass
    output = cli("recover", run)
    assert "no code is loaded" in output.err
    rows = load(run / "eval_tensordict.t")
    assert rows["who"][:, 1].tolist() == [[1, n // 4, n % 4 + 1] for n in range(6)]
    assert rows["done"][:, 0, 0].tolist() == [n == 3 for n in range(6)]
    assert (rows[3, 1]["text"], "code" in rows.keys()) == ("hi", False)  # noqa: SIM118
    assert not leftovers(run)


def test_recover_leaves_live_recorders_alone(cli, run):
    rows, episodes = TensorDictRecorder(run / "eval", skip=1), EpisodeRecorder(run)
    env = PaintedEnv().append_transform(rows).append_transform(episodes)
    env.rollout(3)
    episodes.dump()
    assert "2 still being recorded" in cli("recover", run).out
    env.close()
    assert len(load(run / "eval_tensordict.t")) == len(EpisodeDataset(run)[0]) == 3
