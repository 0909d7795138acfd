"""A whole rollout gives what its steps give one by one."""

import random
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from test.envs import paint, read
from test.later.drawing import draw
from torchrl_video import (
    Best,
    EpisodeDataset,
    EpisodeWriter,
    Recorder,
    Worst,
    list_clips,
    list_episodes,
)
from torchrl_video.sinks.later import painter
from torchrl_video.states.files import read_states

# With --device-path, drawing in this process is taken for drawing on a device.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@pytest.fixture
def drawn_here(monkeypatch):
    """A process of the lowest priority is slow to start on a busy machine."""

    def draw_now(self, order):
        states = read_states(order.states)
        return painter.paint(states, draw, order.encoding, order.folder, lambda: None, print)

    monkeypatch.setattr("torchrl_video.sinks.later.drawers.Drawing._draw", draw_now)


def play(rng, steps, envs, mode, chance):
    """Who each env is after a reset and after each step, and the results of the steps."""
    who = np.zeros((steps + 1, envs, 3), int)
    who[:, :, 0], done = np.arange(envs), rng.random((steps, envs)) < chance
    for time in range(steps):
        begins = done[time] & (mode == "same_step")
        if mode == "next_step" and time:
            begins = done[time - 1]
            done[time] &= ~begins
        who[time + 1] = who[time] + [0, 0, 1]
        who[time + 1, begins] = who[time, begins] * [1, 1, 0] + [0, 1, 0]
    terminated = done & (rng.random(done.shape) < 0.5)
    reward = rng.normal(size=done.shape).astype(np.float32).round(rng.choice([0, 5]))
    return who, reward, terminated, done & ~terminated


def painted(who):
    frames = np.array([paint(*map(int, each)).numpy() for each in who.reshape(-1, 3)])
    return frames.reshape(*who.shape[:-1], *frames.shape[1:])


def contents(run):
    def order(clip):
        return clip.env_index, clip.episode, clip.step, clip.tag, clip.num_frames, clip.complete

    clips = [
        (replace(clip, id="", path=None), clip.read().numpy().tobytes(), str(clip.rewards()))
        for clip in sorted(list_clips(run), key=order)
    ]
    episodes = list_episodes(run)
    return clips, [replace(each, id="", path=None) for each in episodes]


def some_options(choice, is_later):
    calls = random.Random(0)
    keeps = [[Best(2)], [Best(1), Worst(1, by="episode_length")], [Worst(2, by="gap")]]
    return {
        "per_env": True,
        "skip": choice([1, 1, 2, 3]),
        "keep": choice([*keeps * (1 + 2 * is_later), None, lambda clip: clip.env_index == 0]),
        "episode_trigger": choice([None, None, 3, lambda _: calls.random() < 0.4]),
        "env_indices": choice([None, None, [2, 0]]),
        "step_fn": choice([None, None, lambda: 7]),
        "info_keys": {"gap": ("gap", choice(["first", "last", "sum", "mean", "max"]))},
    } | choice([{}] * 9 + [{"max_frames": 3}, {"overlay": True}, {"episodes": 5}])


def compare(tmp_path, seed, is_later):
    rng = np.random.default_rng(seed)
    envs, mode = 12 if is_later else 3, rng.choice(["same_step"] * 3 + ["next_step"])
    who, *results = play(rng, 60, envs, mode, rng.choice([0.03, 0.12]))
    frames = who if is_later else painted(who)
    info = {"gap": rng.random((60, envs)), "success": rng.random((60, envs)) < 0.1}
    bounds = [0, *sorted(rng.integers(0, 60, 2)), 60]
    between = rng.choice(["nothing", "nothing", "dump", "dump ended", "pause"], 3)
    finals = None
    if mode == "same_step" and seed % 2:
        lasts = np.add(who[:-1], [0, 0, 1])
        finals = lasts if is_later else painted(lasts)
    for name in ("steps", "whole"):
        options = some_options(random.Random(seed).choice, is_later)
        options |= {"render_later": draw} if is_later else {}
        recorder = Recorder(
            tmp_path / name, "t", num_envs=envs, autoreset=mode, lossless=True, **options
        )

        def step(time, recorder=recorder):
            said = {key: values[time] for key, values in info.items()}
            given, final = (
                (each[time] for each in results),
                finals[time] if finals is not None else None,
            )
            recorder.step(frames[time + 1], *given, info=said, final_frames=final)

        recorder.reset(frames[0])
        for start, stop, then in zip(bounds, bounds[1:], between, strict=False):
            if then == "pause" and start < stop:
                with recorder.paused():
                    step(start)
                start += 1
            if name == "whole":
                given = (torch.from_numpy(each[start:stop]) for each in (frames[1:], *results))
                said = {key: each[start:stop] for key, each in info.items()}
                final = None if finals is None else finals[start:stop]
                recorder.extend(*given, info=said, final_frames=final)
            for time in range(start, stop) if name == "steps" else ():
                step(time)
            if then.startswith("dump"):
                recorder.dump(step=int(stop), split=then == "dump")
        recorder.close()
    assert contents(tmp_path / "whole") == contents(tmp_path / "steps")


@pytest.mark.parametrize("seed", range(10))
def test_images_give_what_a_loop_of_steps_gives(tmp_path, seed):
    compare(tmp_path, seed, is_later=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), 23, 35])  # In the last two, a pause spoils a leader.
def test_states_give_what_a_loop_of_steps_gives(tmp_path, drawn_here, seed):
    compare(tmp_path, seed, is_later=True)


def test_only_the_ends_of_winners_are_taken_as_steps(run, drawn_here):
    who, *results = play(np.random.default_rng(0), 200, 256, "same_step", 0.05)
    options = {"num_envs": 256, "autoreset": "same_step", "per_env": True}
    recorder = Recorder(run, "t", keep=Best(2), render_later=draw, **options)
    recorder.reset(who[0])
    with mock.patch.object(recorder, "step", wraps=recorder.step) as step:
        recorder.extend(who[1:], *results)
    assert step.call_count <= 3
    clips = recorder.dump()
    returns = sorted(episode.episode_return for episode in list_episodes(run) if episode.counted)
    assert [clip.episode_return for clip in clips] == returns[:-3:-1]
    for clip in clips:
        frames = [(clip.env_index, clip.episode, n) for n in range(clip.episode_length)]
        assert read(clip.read()) == frames


@pytest.mark.parametrize("options", [{}, {"per_env": True}])
def test_one_env_with_a_dict_of_cameras(run, options):
    frames = painted(np.array([[0, 0, n] for n in range(9)]))
    with Recorder(run, "t", in_keys=["front"], **options) as recorder:
        recorder.reset({"front": frames[0]})
        recorder.extend({"front": frames[1:], "other": "text"}, [1] * 8, np.arange(8) == 7)
    (clip,) = list_clips(run)
    assert (read(clip.read()), clip.episode_return) == ([(0, 0, n) for n in range(9)], 8)


def test_a_wrong_rollout_is_refused_whole(run):
    frames, flags = painted(np.zeros((5, 2, 3), int)), np.eye(5, 2, dtype=bool)
    with Recorder(run, "t", num_envs=2, per_env=True) as recorder:
        with pytest.raises(RuntimeError, match="before any reset"):
            recorder.extend(frames)
        recorder.reset(frames[0])
        with pytest.raises(ValueError, match=r"reward has shape \(2, 5\).*\(5, 2\)"):
            recorder.extend(frames, flags.T)
        with pytest.raises(RuntimeError, match="autoreset="):
            recorder.extend(frames, None, flags)
        with pytest.raises(TypeError, match="give that to step"):
            recorder.extend(lambda indices: frames[0])
    assert not list_clips(run)


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_the_writer_takes_the_same_arrays(tmp_path, mode):
    who, *results = play(np.random.default_rng(0), 20, 2, mode, 0.2)
    given = [who[1:, :, 2], who[1:], *results]
    final = {"final_observation": -who[1:]} if mode == "same_step" else {}
    with EpisodeWriter(tmp_path / "whole", num_envs=2, autoreset=mode) as writer:
        writer.reset(who[0])
        writer.extend(*given, **final)
    with EpisodeWriter(tmp_path / "steps", num_envs=2, autoreset=mode) as writer:
        writer.reset(who[0])
        for time in range(20):
            writer.step(*(each[time] for each in given), **{k: v[time] for k, v in final.items()})
    whole, steps = (EpisodeDataset(tmp_path / name) for name in ("whole", "steps"))
    assert len(whole) > 4
    assert all((ours == theirs).all() for ours, theirs in zip(whole, steps, strict=True))


def test_tuples_of_steps_are_taken_as_lists_are(run):
    steps = [(np.full((16, 16, 3), 40 * n, np.uint8), 1.0, n == 3) for n in (1, 2, 3)]
    with Recorder(run, "t", per_env=True) as recorder:
        recorder.reset(steps[0][0])
        recorder.extend(*zip(*steps, strict=True))
    assert [(clip.num_frames, clip.episode_return) for clip in list_clips(run)] == [(4, 3)]
