"""The same episodes give the same clips and the same data through every adapter."""

import random
from functools import partial

import numpy as np
import pytest
import torch

import torchrl_video
from test.envs import PaintedEnv, read
from test.helpers import has, run_script
from test.loops.envs import (
    MODES,
    TensorBatch,
    episodes,
    expected,
    makers,
    run_sb3,
    run_single,
    run_vector,
    vector,
)
from torchrl_video import (
    EpisodeDataset,
    EpisodeWriter,
    RecordEpisodes,
    Recorder,
    RecordVectorVideo,
    RecordVideo,
    VideoRecorder,
    list_clips,
)

STEPS, EPISODES = 32, 4


def through_torchrl(run, lengths, options):
    env = PaintedEnv(lengths, (len(lengths),)).append_transform(VideoRecorder(run, "t", **options))
    env.rollout(STEPS, break_when_any_done=False)
    env.close()


def through_a_loop(run, lengths, options, mode, convert=None):
    """With ``convert``, observations are the frames. Else they are rendered on demand."""
    env = vector(lengths, mode)

    def frames(observation):
        return (
            (lambda chosen: [env.envs[i].picture() for i in chosen])
            if convert is None
            else convert(observation)
        )

    with Recorder(run, "t", num_envs=env.num_envs, autoreset=mode, **options) as recorder:
        recorder.reset(frames(env.reset()[0]))
        for _ in range(STEPS):
            observation, *signals, info = env.step(np.zeros(env.num_envs, int))
            recorder.step(frames(observation), *signals, final_frames=info.get("final_obs"))
            if mode == "disabled" and (done := signals[1] | signals[2]).any():
                recorder.reset(frames(env.reset(options={"reset_mask": done})[0]), done)


def through_tensors(run, lengths, options):
    env = TensorBatch(lengths)
    with Recorder(run, "t", num_envs=env.num_envs, autoreset="same_step", **options) as recorder:
        recorder.reset(env.reset()[0]["rgb"])
        for _ in range(STEPS):
            observation, *signals, extras = env.step(None)
            final = extras.get("final_obs", {}).get("rgb")
            recorder.step(observation["rgb"], *signals, final_frames=final)


def through_the_vector_wrapper(run, lengths, options, mode, **more):
    run_vector(RecordVectorVideo(vector(lengths, mode), run, **options, **more), STEPS)


def through_sb3(run, lengths, options, **more):
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = DummyVecEnv(makers(lengths))
    run_sb3(torchrl_video.VecVideoRecorder(env, run, lambda step: False, **options, **more), STEPS)


ADAPTERS = [through_torchrl, through_tensors]
for mode in MODES:
    ADAPTERS += [
        partial(through_a_loop, mode=mode, convert=c) for c in (None, np.asarray, torch.tensor)
    ]
    ADAPTERS += [
        partial(through_the_vector_wrapper, mode=mode, in_keys=k) for k in (None, ["observation"])
    ]
if has("stable_baselines3"):
    ADAPTERS += [partial(through_sb3, in_keys=keys) for keys in (None, ["observation"])]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_adapter_gives_the_same_clips(tmp_path, seed):
    rng = random.Random(seed)
    lengths = [[rng.randint(1, 7) for _ in range(3)] for _ in range(rng.randint(1, 4))]
    watched = rng.sample(range(len(lengths)), rng.randint(1, len(lengths)))
    skip, period = rng.randint(1, 3), rng.randint(1, 2)
    options = {"per_env": True, "skip": skip, "env_indices": watched, "episode_trigger": period}
    wanted = {
        (env, episode): expected(env, episode, lengths[env][episode % 3], skip)
        for env in watched
        for episode in range(0, EPISODES, period)
    }
    for number, adapter in enumerate(ADAPTERS):
        adapter(run := tmp_path / str(number), lengths, options)
        assert episodes(run, EPISODES) == wanted, adapter
        for clip in list_clips(run) if adapter is not through_torchrl else ():
            assert clip.terminated == (clip.complete and clip.episode % 2 == 0)
    options["env_indices"] = None
    run_single(RecordVideo(makers(lengths)[watched[0]](), tmp_path / "one", **options), STEPS)
    assert episodes(tmp_path / "one", EPISODES) == {
        (0, episode): clip for (env, episode), clip in wanted.items() if env == watched[0]
    }


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_every_way_of_resetting_stores_the_same_episodes(run, mode):
    lengths = [[3, 1, 4], [2, 5, 2]]
    if mode == "single":
        for make in makers(lengths):
            run_single(RecordEpisodes(make(), run), STEPS)
    else:
        run_vector(RecordEpisodes(vector(lengths, mode), run), STEPS)
    found = set()
    for episode in EpisodeDataset(run).filter(lambda e: e.complete and e.episode < EPISODES):
        before, after = (
            read(td["observation"].movedim(-1, 1)) for td in (episode, episode["next"])
        )
        env, number, _ = before[0]
        frames, length, total = expected(env, number, lengths[env][number % 3])
        assert (before, after) == (frames[:-1], frames[1:])
        assert episode["next", "reward"].sum() == total
        assert episode["next", "done"][:, 0].tolist() == [False] * (length - 1) + [True]
        assert (
            episode["next", "truncated"].sum()
            == 1 - episode["next", "terminated"].sum()
            == number % 2
        )
        assert not episode["done"].any()
        found.add((env, number))
    assert len(found) == 2 * EPISODES


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("source", ["collector", "flattened", "split", "rollouts", "slices"])
def test_extend_stores_what_the_transform_stores(tmp_path, source, batch):
    from torchrl.collectors import Collector

    def policy(td):
        return td.update({"action": td["who"][..., 2] % 2, "value": td["who"].sum(-1, True) + 1.0})

    env = PaintedEnv([[3, 6], [4]], batch).append_transform(
        torchrl_video.EpisodeRecorder(tmp_path / "a")
    )
    with EpisodeWriter(tmp_path / "b") as writer:
        if source in ("collector", "flattened", "split"):
            size = 5 * env.numel()
            batches = Collector(
                env,
                policy,
                frames_per_batch=size,
                total_frames=4 * size,
                split_trajs=source == "split",
            )
        elif source == "rollouts":
            batches = (env.rollout(14, policy, break_when_any_done=False) for _ in range(2))
        else:
            batches = env.rollout(20, policy, break_when_any_done=False).split(5, -1)
        for data in batches:
            writer.extend(data.reshape(-1) if source == "flattened" else data)
    env.close()
    stored = []
    for name in "ab":
        whole = EpisodeDataset(tmp_path / name).filter(lambda episode: episode.complete)
        stored.append(sorted(whole, key=lambda episode: episode["who"][0].tolist()))
    assert len(stored[0]) >= 4
    for theirs, ours in zip(*stored, strict=True):
        for key in (
            "pixels",
            "action",
            "value",
            ("next", "pixels"),
            ("next", "reward"),
            ("next", "done"),
        ):
            assert torch.equal(theirs[key], ours[key]), key


@pytest.mark.slow
def test_none_of_it_needs_torchrl_or_tensordict(run):
    script = """
        import sys
        sys.modules["torchrl"] = sys.modules["tensordict"] = None
        import gymnasium
        from torchrl_video import Recorder, RecordEpisodes, RecordVectorVideo, RecordVideo

        run, make = sys.argv[1], lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")
        env = RecordEpisodes(RecordVideo(make(), run, overlay=True), run)
        with Recorder(run, "loop", per_env=True) as recorder:
            env.reset(seed=0)
            recorder.reset(env.render)
            for _ in range(3):
                recorder.step(env.render, *env.step(0)[1:4])
        env.close()
        env = RecordVectorVideo(gymnasium.vector.SyncVectorEnv([make]), run, name_prefix="vector")
        env.reset(), env.step([0]), env.close()
    """
    run_script(script, run, fresh=True)
    frames = {clip.tag: len(clip.read()) for clip in list_clips(run)}
    assert frames == {"loop": 4, "rl-video": 4, "vector": 2}
    assert [len(episode) for episode in EpisodeDataset(run)] == [3]
