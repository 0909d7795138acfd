"""The video of a stored episode shows what a recorder would have shown."""

import gymnasium
import numpy as np
import pytest
import torch

from test.envs import PaintedEnv, steps
from test.episodes.test_buffers import lose_last_observation, write
from test.episodes.test_episodes import record
from torchrl_video import (
    EpisodeDataset,
    EpisodeWriter,
    RecordEpisodes,
    Recorder,
    list_clips,
    read_video,
)


def observation(step):
    rng = np.random.default_rng(step)
    depth = np.linspace(0.4, 1.5, 48 * 64, dtype=np.float32).reshape(48, 64)
    depth[10:20, 8 * step : 8 * step + 10], depth[:4], depth[30, 30] = 0.3, np.inf, np.nan
    return {
        "state": np.zeros((9, 12), np.float32),
        "depth": depth,
        "front": rng.integers(256, size=(48, 64, 3), dtype=np.uint8),
        "wrist": rng.random((3, 16, 24), dtype=np.float32),
        "parts": rng.integers(5, size=(24, 24, 1), dtype=np.uint8),
    }


def play(writer, names=None):
    def seen(step):
        return {name: observation(step)[name] for name in names or observation(step)}

    with writer:
        writer.reset(seen(0))
        for step in (1, 2, 3):
            action = (0,) if isinstance(writer, EpisodeWriter) else ()
            writer.step(*action, seen(step), 1.0, step == 3)


@pytest.mark.parametrize(
    "options",
    [
        {"in_keys": ["depth"]},
        {"in_keys": ["depth"], "colormap": "turbo", "value_range": (0, 2), "resize": 2},
        {"in_keys": ["wrist"]},
        {"in_keys": ["parts"], "colormap": "labels"},
        {"in_keys": ["front", "depth", "wrist"], "mosaic": True, "colormap": {"depth": "turbo"}},
        {"in_keys": ["depth", "front"], "mosaic": True, "overlay": True},
    ],
    ids=str,
)
def test_it_equals_the_recorders(run, options):
    play(EpisodeWriter(run / "data"))
    play(Recorder(run / "live", "t", lossless=True, **options))
    path = EpisodeDataset(run / "data").write_video(0, run / "a.mp4", lossless=True, **options)
    assert torch.equal(read_video(path), list_clips(run / "live")[0].read())


@pytest.mark.parametrize(
    ("stored", "options", "shown"),
    [
        (["state", "depth"], {}, ["depth"]),
        (["depth", "front"], {}, ["front"]),
        (["state", "depth", "front"], {"mosaic": True}, ["front", "depth"]),
    ],
)
def test_the_images_that_it_chooses(run, stored, options, shown):
    play(EpisodeWriter(run), stored)
    videos = (
        read_video(EpisodeDataset(run).write_video(0, run / "a.mp4", in_keys=keys, **options))
        for keys in (None, shown)
    )
    assert torch.equal(*videos)


def test_the_bounds_of_a_space_are_the_range(run):
    space = gymnasium.spaces.Box(-4, 4, (16, 16, 3))
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda _: np.full(space.shape, 2, np.float32), space
    )
    with RecordEpisodes(env, run) as env:
        env.reset(seed=0)
        env.step(0)
    path = EpisodeDataset(run).write_video(0, run / "a.mp4", lossless=True)
    assert read_video(path).unique().tolist() == [191]


@pytest.mark.parametrize("options", [{}, {"mosaic": True, "overlay": True}], ids=str)
def test_a_filler_is_not_shown(run, cli, options):
    def film():
        return read_video(EpisodeDataset(run).write_video(0, "a.mp4", lossless=True, **options))

    play(EpisodeWriter(run), ["front", "depth"])
    whole = film()
    lose_last_observation(run)
    assert torch.equal(film(), whole[:3])
    cli("convert", next((run / "episodes").iterdir()), run / "b.mp4")
    assert len(read_video(run / "b.mp4")) == 3


def test_an_env_that_gives_no_last_observation(run):
    _, dataset = record(run, PaintedEnv([3], resets_itself=True, auto_reset=True), 5)
    assert steps(read_video(dataset.write_video(0, "a.mp4"))) == [0, 1, 2]
    assert dataset.storage()[:]["next", "has_observation"].flatten().tolist() == [1, 1, 0, 1, 1]


def test_what_render_gave_is_shown(run):
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    with RecordEpisodes(env, run, render=True) as env:
        env.reset(seed=0)
        env.step(0)
        last = torch.from_numpy(env.render()).movedim(-1, 0)
    video = read_video(EpisodeDataset(run).write_video(0, "a.mp4", lossless=True))
    assert len(video) == 2
    assert torch.equal(video[1], last)


def test_mistakes_are_named(run):
    with pytest.raises(KeyError, match=r"stored without images.*RecordEpisodes.*render=True"):
        write(run / "states", (2, "open")).write_video(0, "a.mp4")
    play(EpisodeWriter(run))
    for options, error, words in [
        ({"key": "dpeth"}, KeyError, "no images under 'dpeth'.*'front'.*'depth'"),
        ({"key": ["front", "depth"]}, KeyError, "pass in_keys and mosaic=True"),
        ({"in_keys": ["front", "depth"]}, ValueError, "Pass mosaic=True"),
        ({"key": "front", "in_keys": ["depth"]}, ValueError, "either key or in_keys"),
        ({"colormap": "turbo"}, ValueError, "'front' has colours"),
        ({"mosaic": True, "colormap": {"dpeth": "turbo"}}, KeyError, "entry for 'dpeth'"),
    ]:
        with pytest.raises(error, match=words):
            EpisodeDataset(run).write_video(0, run / "a.mp4", **options)
    assert not list(run.glob("*.mp4"))
