"""Record episodes, train a world model and GenRL's connector on them, and log both reports.

python tutorials/world_model/train.py [--short] [--run runs/world_model]
"""

import argparse
import tempfile
import time

import torch
from models import CHUNK, Connector, Dreamer, VideoEncoder
from puck import Puck, Wander
from torchrl.envs import StepCounter

from torchrl_video import (
    Counter,
    CSVLogger,
    EpisodeDataset,
    EpisodeRecorder,
    LoggerOutput,
    MetricsLogger,
    open_loop_report,
    video_conditioned_report,
)

ENVS, LENGTH, HELD_OUT = 32, 4 * CHUNK, 32


def record(episodes):
    """Return (episodes, LENGTH) pixels and actions, by way of the disk."""
    with tempfile.TemporaryDirectory() as directory:
        env = Puck(ENVS).append_transform(StepCounter(LENGTH))
        env.append_transform(EpisodeRecorder(directory, in_keys=["pixels"]))
        for _ in range(episodes // ENVS):
            env.rollout(LENGTH, Wander(ENVS))
        env.close()
        return torch.stack([td.select("pixels", "action") for td in EpisodeDataset(directory)])


def train(module, data, updates, batch, length, rate):
    """Minimise the module's loss on random slices of the episodes."""
    optimizer = torch.optim.AdamW(module.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, updates, pct_start=0.1)
    started = time.perf_counter()
    for update in range(1, updates + 1):
        start = int(torch.randint(LENGTH - length + 1, ()))
        loss = module.loss(data[:, start : start + length][torch.randint(len(data), (batch,))])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 100)
        optimizer.step()
        schedule.step()
        if update % (updates // 5) == 0:
            name, seconds = type(module).__name__, time.perf_counter() - started
            print(f"{name}: update {update}, loss {loss.item():.3f}, {seconds:.0f} s", flush=True)


@torch.no_grad()
def add_targets(data, dreamer, encoder):
    """The posterior at each frame, and the embedding of each frame's chunk."""
    _, mean, std, *_ = dreamer.filter(data)
    embeddings = torch.stack([encoder(chunk / 255) for chunk in data["pixels"].split(CHUNK, 1)], 1)
    embeddings = embeddings.repeat_interleave(CHUNK, dim=1)
    return data.select().update({"mean": mean, "std": std, "clip_video": embeddings})


def main(run, episodes, updates):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data, held_out = record(episodes + HELD_OUT).split([episodes, HELD_OUT])

    dreamer, encoder, connector = Dreamer(), VideoEncoder(), Connector()
    train(dreamer, data, updates, batch=8, length=16, rate=3e-3)
    train(encoder, data, updates // 2, batch=64, length=CHUNK, rate=3e-3)
    targets = torch.cat([add_targets(part, dreamer, encoder) for part in data.split(32)])
    train(connector, targets, updates // 2, batch=32, length=LENGTH, rate=3e-3)

    model = dreamer.world_model()
    outputs = [LoggerOutput(CSVLogger(run, log_dir=".", video_format="gif", video_fps=8))]
    logger = MetricsLogger(Counter(updates), outputs)
    logger.add(open_loop_report(model, held_out, key="pixels", nvid=6))
    logger.add(
        video_conditioned_report(model, connector, held_out, key="pixels", nvid=6, encoder=encoder)
    )
    logger.write()
    print(f"The videos are in {run}/videos")
    compare(model, connector, held_out.update(add_targets(held_out, dreamer, encoder)))


def compare(model, connector, data):
    """Print the errors on all held-out episodes, this time from stored embeddings."""
    options = {"key": "pixels", "nvid": len(data)}
    shuffled = data.copy().set("clip_video", data["clip_video"].roll(1, dims=0))
    open_loop = open_loop_report(model, data, **options)
    right = video_conditioned_report(model, connector, data, **options)
    wrong = video_conditioned_report(model, connector, shuffled, **options)
    print(f"{'Squared error x 1000':32}  1 ahead  8 ahead 16 ahead      all")
    for title, report, name in (
        ("Open loop", open_loop, "openl_pixels_mse"),
        ("Repeating the last frame", open_loop, "openl_pixels_repeat_mse"),
        ("Connector, right embeddings", right, "video_clip_pred_mse"),
        ("Connector, shuffled embeddings", wrong, "video_clip_pred_mse"),
    ):
        errors = [report[name + horizon] for horizon in ("_h1", "_h8", "_h16", "")]
        print(f"{title:32}" + "".join(f"{1000 * error:9.2f}" for error in errors))
    frames = data["pixels"] / 255
    blur = 1000 * (frames - frames.mean((0, 1))).square().mean()
    print(f"{'Always the average frame':32}{blur:36.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="only show that everything runs")
    parser.add_argument("--run", default="runs/world_model")
    arguments = parser.parse_args()
    main(arguments.run, *((32, 40) if arguments.short else (1024, 5000)))
