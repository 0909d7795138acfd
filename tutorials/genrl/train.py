"""Record random play, train GenRL's agent on it, and teach it four behaviours by four clips.

python tutorials/genrl/train.py [--seeds 0 1 2] [--pretrained] [--short] [--run runs/genrl]
"""

import argparse
import copy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch
from arm import Arm, Wander
from models import CHUNK, HIDDEN, PretrainedEncoder, SmallEncoder, make_world_model
from tasks import TASKS, judge, scripted
from torchrl.data import ReplayBuffer, SliceSampler
from torchrl.envs import InitTracker, StepCounter

from torchrl_video import (
    Counter,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    GenRLAgent,
    JSONLOutput,
    LoggerOutput,
    MetricsLogger,
    VideoRecorder,
    log_video,
)

LENGTH, HELD_OUT, FPS = 48, 64, 8


class Effort(NamedTuple):
    episodes: int
    model_updates: int
    behaviour_updates: int


def record_random_play(folder, episodes):
    env = Arm(episodes).append_transform(StepCounter(LENGTH))
    env.append_transform(EpisodeRecorder(folder, in_keys=["pixels"]))
    env.rollout(LENGTH, Wander(env))
    env.close()


def sampler(dataset, cache):
    """A function that gives ``(count, length)`` slices of the episodes."""
    storage, buffers = dataset.storage(cache=cache), {}

    def sample(count, length):
        if length not in buffers:
            buffers[length] = ReplayBuffer(storage=storage, sampler=SliceSampler(slice_len=length))
        return buffers[length].sample(count * length).reshape(count, length)

    return sample


def film(run, tag, make_policy):
    """Record one episode, and return its clip."""
    env = Arm(1).append_transform(InitTracker())
    env.append_transform(recorder := VideoRecorder(run, tag, skip=1, fps=FPS, resize=4))
    env.rollout(3 * CHUNK, make_policy(env))
    return recorder.dump()[0]


def train(update, sample, updates, logger, step, prefix):
    for number in range(1, updates + 1):
        metrics = update(sample())
        step.increment()
        if number % (updates // 5) == 0:
            logger.add(metrics, prefix)
            logger.write()


def teach(seed, run, effort, is_pretrained):
    """Return the share of the gap that each policy closes on each task, and the model's errors."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    run, step = run / f"seed{seed}", Counter()
    videos = CSVLogger(run.name, run.parent, video_format="mp4", video_fps=FPS)
    logger = MetricsLogger(step, [JSONLOutput(run), LoggerOutput(videos)])
    with tempfile.TemporaryDirectory() as folder:
        for episodes in (effort.episodes, HELD_OUT):
            record_random_play(folder, episodes)
        dataset = EpisodeDataset(folder)
        sample = sampler(dataset[: effort.episodes], Path(folder, "cache"))
        held_out = torch.stack([episode[: 3 * CHUNK] for episode in dataset[effort.episodes :]])

        encoder = PretrainedEncoder() if is_pretrained else SmallEncoder()
        encoder.fit(sample(4 * effort.episodes, CHUNK)["pixels"] / 255)
        spec = Arm(1).action_spec
        settings = {"discount": 0.97, "kl_weight": 0.3, "model_lr": 2e-3, "behavior_lr": 5e-4}
        agent = GenRLAgent(make_world_model(spec), encoder, spec, hidden_size=HIDDEN, **settings)
        batch = partial(sample, 16, 2 * CHUNK)
        train(agent.update_wm, batch, effort.model_updates, logger, step, "model")
        logger.add(agent.report(held_out, nvid=4))
        logger.write()
        errors = agent.report(held_out, nvid=HELD_OUT)

        policies = []
        for name, task in TASKS.items():
            pupil = copy.deepcopy(agent, {id(encoder): encoder})
            pupil.prompt(prompt := film(run, f"{name}/prompt", partial(scripted, task)))
            batch = partial(sample, 16, CHUNK)
            train(pupil.update_imag_behavior, batch, effort.behaviour_updates, logger, step, name)
            policies.append(pupil.policy)
            result = film(run, f"{name}/result", lambda _: policies[-1])
            show_side_by_side(run, name, prompt, pupil.report(held_out, nvid=1)["prompt"], result)
            print(f"Seed {seed} has learned {name}.", flush=True)
    return gaps_closed(policies), {k: v for k, v in errors.items() if isinstance(v, float)}


def show_side_by_side(run, name, prompt, imagined, result):
    imagined = torch.nn.functional.interpolate(255 * imagined[0], scale_factor=4).byte()
    log_video(run, f"{name}/imagination", imagined, fps=FPS)
    panels = [prompt.read()[-len(imagined) :], imagined, result.read()[-len(imagined) :]]
    caption = "The prompt, what the connector imagines for it, and the policy in the real env"
    log_video(run, name, torch.cat(panels, dim=-1), fps=FPS, caption=caption)


def gaps_closed(policies):
    env = Arm(64).append_transform(InitTracker())
    random = judge(env, Wander(env))
    best = torch.stack([judge(env, scripted(task, env)) for task in TASKS.values()]).diagonal()
    return torch.stack([(judge(env, policy) - random) / (best - random) for policy in policies])


def print_tables(gaps, errors):
    print(f"\n{'Gap closed, by a policy for':28}" + "".join(f"{name:>18}" for name in TASKS))
    for name, row in zip(TASKS, 100 * torch.stack(gaps, dim=-1), strict=True):
        cells = (" ".join(f"{share:4.0f}" for share in seeds) for seeds in row)
        print(f"{name:28}" + "".join(f"{cell:>18}" for cell in cells))
    print(f"\n{'Squared error x 1000':28}  1 ahead  8 ahead 16 ahead      all")
    for title, name in (
        ("Open loop", "openl_pixels_mse"),
        ("Repeating the last frame", "openl_pixels_repeat_mse"),
        ("Connector", "video_clip_pred_mse"),
    ):
        sums = [sum(seed[name + ahead] for seed in errors) for ahead in ("_h1", "_h8", "_h16", "")]
        print(f"{title:28}" + "".join(f"{1000 * total / len(errors):9.2f}" for total in sums))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pretrained", action="store_true", help="embed videos with DINOv2")
    parser.add_argument("--short", action="store_true", help="only show that everything runs")
    parser.add_argument("--run", type=Path, default=Path("runs/genrl"))
    options = parser.parse_args()
    effort = Effort(32, 40, 5) if options.short else Effort(256, 2500, 200)
    job = partial(teach, run=options.run, effort=effort, is_pretrained=options.pretrained)
    with ProcessPoolExecutor(len(options.seeds), get_context("spawn")) as pool:
        print_tables(*zip(*pool.map(job, options.seeds), strict=True))
    subprocess.run([sys.executable, "-m", "torchrl_video", "gallery", options.run], check=True)
