"""Random lives of every recorder, through every adapter. Only released names are used."""

import random
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from torchrl.envs import FrameSkipTransform, StepCounter

import torchrl_video as package
from test.envs import PaintedEnv, native
from test.loops.envs import MODES, Painted, makers, vector

STEPS = 45


def lengths(rng, count):
    return [[rng.randint(1, 9) for _ in range(3)] for _ in range(count)]


def keep(rng):
    return rng.choice([package.Best(2), package.Worst(1), lambda clip: clip.episode % 2 == 0])


def video_options(rng, count, info_key, has_facts=True):
    schedule = rng.choice(
        [
            *({}, {"per_env": True}, {"dump_on_reset": True}, {"dump_on_done": True}),
            *({"episode_trigger": 2}, {"episode_trigger": 2, "video_length": 7}),
            *({"step_trigger": 9, "video_length": 4}, {"keep": keep(rng), "per_env": True}),
        ]
    )
    options = {"per_env": bool(schedule) and rng.random() < 0.5} | schedule
    options |= {"skip": rng.choice([1, 2, 3]), "lossless": True}
    options |= rng.choice([{}, {}, {"overlay": True}, {"overlay": ["return", info_key]}])
    options |= rng.choice([{}, {}, {"max_frames": 4}, {"resize": 2}])
    if options["per_env"] and has_facts:
        facts = {"info_keys": {"most": (info_key, "max")}, "success_key": "terminated"}
        options |= rng.choice([{}, {"curves": [info_key]}, facts])
    return options | watched(rng, count)


def data_options(rng, count):
    return rng.choice([{}, {"episode_trigger": 2}, {"keep": keep(rng)}]) | watched(rng, count)


def watched(rng, count):
    is_some = count > 1 and rng.random() < 0.3
    return {"env_indices": rng.sample(range(count), rng.randint(1, count))} if is_some else {}


def live(rng, recorder, reset, step, loads=False):
    reset()
    for number in range(STEPS):
        event = rng.randrange(40)
        if event == 0:
            recorder.dump()
        elif event == 1:
            recorder.dump(step=1000 + number, split=rng.random() < 0.5)
        elif event == 2:
            reset()
        elif event == 3 and loads and number > 8:
            recorder.load_state_dict(recorder.state_dict())
        else:
            with recorder.paused() if event in (4, 5) else nullcontext():
                step()


def in_torchrl(rng, run):
    batch, resets = rng.choice([(), (1,), (3,)]), rng.choice(["mask", "mask", "native", "blank"])
    count, agents = batch[0] if batch else 1, rng.choice([0, 0, 0, 2]) * (resets == "mask")
    recorder = rng.choice(
        [
            lambda: package.VideoRecorder(
                run, "t", **video_options(rng, count, "reward", not agents)
            ),
            lambda: package.VideoRecorder(
                run, "t", **video_options(rng, count, "reward", not agents)
            ),
            lambda: package.EpisodeRecorder(run, **data_options(rng, count)),
            lambda: package.FlightRecorder(run, last=4, when=lambda td: td["who"][..., 2] == 3),
            lambda: package.TensorDictRecorder(run / "rows", rng.random() < 0.5, rng.randint(1, 3)),
        ]
    )()
    options = {"others": rng.choice(["stale", "zero"]), "in_place": rng.random() < 0.3}
    options |= {"auto_reset": True} if resets == "blank" else {}
    env = PaintedEnv(
        lengths(rng, 3), batch, resets_itself=resets != "mask", agents=agents, **options
    )
    env = (native(env) if resets == "native" else env).append_transform(recorder)
    for later in rng.choice([[], [StepCounter(4)], [FrameSkipTransform(2)]]) * (resets == "mask"):
        env = env.append_transform(later)
    td = None

    def reset():
        nonlocal td
        td = env.reset()

    def step():
        nonlocal td
        td = env.step_and_maybe_reset(env.rand_action(td))[1]

    timing = getattr(getattr(recorder, "_options", None), "timing", None)
    live(rng, recorder, reset, step, loads=getattr(timing, "episode_trigger", None) is None)
    env.close()


def in_a_loop(rng, run):
    mode, count, is_video = rng.choice([*MODES]), rng.randint(1, 3), rng.random() < 0.6
    env, batch = vector(lengths(rng, count), mode), {"num_envs": count, "autoreset": mode}
    has_final, is_lazy = rng.random() < 0.7, is_video and rng.random() < 0.3
    recorder = (
        package.Recorder(run, "t", **batch, **video_options(rng, count, "t"))
        if is_video
        else package.EpisodeWriter(run, **batch, **data_options(rng, count))
    )

    def frames(observation):
        return (lambda some: [env.envs[i].picture() for i in some]) if is_lazy else observation

    def step():
        actions = np.array([rng.randrange(2) for _ in range(count)])
        observation, *signals, info = env.step(actions)
        final = info.get("final_obs") if has_final else None
        if is_video:
            recorder.step(frames(observation), *signals, info=info, final_frames=final)
        else:
            recorder.step(actions, observation, *signals, info=info, final_observation=final)
        if mode == "disabled" and (done := signals[1] | signals[2]).any():
            recorder.reset(frames(env.reset(options={"reset_mask": done})[0]), done)

    live(rng, recorder, lambda: recorder.reset(frames(env.reset()[0])), step)
    recorder.close()


def wrapper_options(rng, **schedule):
    options = rng.choice([{}, {"per_env": True}]) | schedule
    options |= rng.choice([{}, {"in_keys": ["observation"]}])
    options |= rng.choice([{}, {"overlay": True}])
    return options | {"skip": rng.choice([1, 1, 2]), "lossless": True}


def in_gymnasium(rng, run):
    count, mode = rng.randint(0, 3), rng.choice([*MODES])
    env = vector(lengths(rng, count), mode) if count else Painted(*lengths(rng, 1))
    windows, kept = {"step_trigger": 9, "video_length": 4}, {"per_env": True, "keep": keep(rng)}
    schedule = rng.choice([{}, {"episode_trigger": 2}, windows, kept])
    if rng.random() < 0.3:
        env = package.RecordEpisodes(env, run, **data_options(rng, count))
    else:
        wrap = package.RecordVectorVideo if count else package.RecordVideo
        env = wrap(env, run, **wrapper_options(rng, **schedule))

    def step():
        done = np.logical_or(*env.step(np.zeros(count, int) if count else 0)[2:4])
        if done.any() and (mode == "disabled" or not count):
            env.reset(options={"reset_mask": done} if count else None)

    live(rng, env, env.reset, step)
    env.close()


def in_sb3(rng, run):
    count = rng.randint(1, 3)
    env, options = DummyVecEnv(makers(lengths(rng, count))), wrapper_options(rng)
    env = package.VecVideoRecorder(env, run, lambda step: step % 11 == 0, 5, **options)
    live(rng, env, env.reset, lambda: env.step(np.zeros(count, int)))
    env.close()


ADAPTERS = (
    in_torchrl,
    in_a_loop,
    in_torchrl,
    in_gymnasium,
    in_torchrl,
    in_a_loop,
    in_gymnasium,
    in_sb3,
)


def serve():
    """For each line of a seed and a folder, live that life, and print what it has raised."""
    warnings.simplefilter("ignore")
    print(Path(package.__file__).parents[1], flush=True)
    for line in sys.stdin:
        seed, run = line.strip().split(" ", 1)
        torch.manual_seed(seed := int(seed))
        try:
            ADAPTERS[seed % len(ADAPTERS)](random.Random(seed), Path(run))
        except Exception as error:
            print(repr(error), flush=True)
        else:
            print(flush=True)
