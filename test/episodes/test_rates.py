"""A stored episode has its env's steps per second, or says that those are not known."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from torchrl.envs import FrameSkipTransform, GymEnv, GymWrapper, SerialEnv

from test.envs import PaintedEnv
from test.episodes.manifests import manifests
from test.loops.envs import Painted
from torchrl_video import (
    EpisodeDataset,
    EpisodeRecorder,
    EpisodeWriter,
    RecordEpisodes,
    list_episodes,
)


def rate_of(run, env, **options):
    if hasattr(env, "append_transform"):
        (env := env.append_transform(EpisodeRecorder(run, **options))).rollout(2)
    else:
        (env := RecordEpisodes(env, run, **options)).reset()
        action = env.action_space.sample()
        env.step([action] * env.num_envs if hasattr(env, "venv") else action)
    env.close()
    (rate,) = {m.clip.fps if m.has_rate else None for m in manifests(run)}
    return rate


def made(name, library="gymnasium", **options):
    pytest.importorskip(library)
    return gymnasium.make(name, **options)


def stating(render_fps=None, **attributes):
    vars(env := Painted()).update(attributes, metadata={"render_fps": render_fps})
    return env


class SkipSome(gymnasium.Wrapper):
    pass


def sb3_atari():
    pytest.importorskip("ale_py")
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    return env_util.make_vec_env(lambda: env_util.AtariWrapper(pong(frameskip=1)))


def native_atari():
    pytest.importorskip("ale_py")
    return gymnasium.make_vec("ALE/Pong-v5", 1, "vector_entry_point", frameskip=5)


def under_torchrl(library, make, *arguments, **options):
    pytest.importorskip(library)
    return make(*arguments, **options)


pendulum, pong = partial(made, "Pendulum-v1"), partial(made, "ALE/Pong-v5", "ale_py")
batch = gymnasium.vector.SyncVectorEnv
QUICK = {
    "its time step and not its render_fps": (pendulum, 20),
    "render_fps alone": (Painted, 16),
    "nothing": (stating, None),
    "a control rate above substeps": (partial(stating, 10, dt=0.01, control_hz=10), 10),
    "a time step that may be a substep": (partial(stating, 50, dt=0.002), None),
    "a known skip": (lambda: gymnasium.wrappers.MaxAndSkipObservation(pendulum(), 4), 5),
    "an unknown skip": (lambda: SkipSome(pendulum()), None),
    "a batch": (lambda: batch([pendulum] * 2), 20),
    "a batch of several rates": (lambda: batch([Painted, partial(stating, 8)]), None),
    "a batch without single envs": (lambda: gymnasium.make_vec("CartPole-v1", 2), 50),
    "torchrl": (lambda: GymEnv("Pendulum-v1", frame_skip=2), 10),
    "torchrl, nothing": (PaintedEnv, None),
    "torchrl, an unknown skip": (lambda: GymWrapper(SkipSome(pendulum())), None),
    "torchrl's skip": (lambda: GymEnv("Pendulum-v1").append_transform(FrameSkipTransform(4)), 5),
    "torchrl's batch": (lambda: SerialEnv(2, lambda: GymEnv("Pendulum-v1")), 20),
}
SLOW = {
    "workers": (lambda: gymnasium.vector.AsyncVectorEnv([partial(Painted)] * 2), 16),
    "atari": (pong, 15),
    "atari, at random": (partial(pong, frameskip=(2, 5)), None),
    "atari under sb3": (sb3_atari, 15),
    "atari's own batch": (native_atari, 12),
    "atari under torchrl": (
        partial(under_torchrl, "ale_py", GymEnv, "ALE/Pong-v5", frame_skip=4),
        15,
    ),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_the_rate_of(run, name):
    make, rate = (QUICK | SLOW)[name]
    assert rate_of(run, make()) == rate


@pytest.mark.parametrize("make", [pendulum, PaintedEnv])
def test_fps_outranks_the_env(run, make):
    assert rate_of(run, make(), fps=12.5) == 12.5


@pytest.mark.parametrize("fps", [None, 10])
def test_a_writer_knows_only_what_it_is_told(run, fps):
    with EpisodeWriter(run, fps=fps) as writer:
        writer.reset(0.0)
        writer.step(0, 1.0, 0.0, True)
    assert [(m.has_rate, m.clip.fps) for m in manifests(run)] == [(bool(fps), fps or 30)]


@pytest.mark.parametrize(("name", "value"), [("fps", 0), ("fps", "30"), ("step_fn", 3)])
def test_wrong_arguments(run, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        EpisodeWriter(run, **{name: value})
    assert not run.exists()


@pytest.mark.parametrize("way", ["wrapper", "torchrl"])
def test_step_fn_and_stats(run, way):
    options = {"step_fn": lambda: now, "keep": lambda clip: clip.step != 200}
    if way == "wrapper":
        env = recorder = RecordEpisodes(Painted([3]), run, **options)
    else:
        env = PaintedEnv([3]).append_transform(recorder := EpisodeRecorder(run, **options))
    for now in (100, 200, 300):  # noqa: B007
        if way == "wrapper":
            env.reset()
            for _ in range(3):
                env.step(np.int64(0))
        else:
            env.rollout(3)
    env.close()
    assert [clip.step for clip in EpisodeDataset(run).episodes] == [100, 300]
    assert [clip.step for clip in list_episodes(run)] == [100, 200, 300]
    size = sum(file.stat().st_size for file in run.glob("episodes/[0-9]*/*"))
    assert (recorder.stats.frames, recorder.stats.clips, recorder.stats.bytes) == (9, 2, size)
    assert recorder.stats.seconds > 0
