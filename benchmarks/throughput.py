"""Frames per second when they are all at hand, so that encoding is the bottleneck."""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import imageio
import torch
from moviepy import ImageSequenceClip
from tensordict import TensorDict
from torchrl.record import CSVLogger as TorchRLCSVLogger
from torchrl.record import VideoRecorder as TorchRLRecorder

from benchmarks.measure import print_table, psnr
from benchmarks.peers import FPS
from benchmarks.recorders import footage
from benchmarks.workloads import WORKLOADS
from torchrl_video import VideoRecorder


def feed(recorder, frames):
    for frame in frames:
        recorder(TensorDict(pixels=torch.from_numpy(frame)))
    recorder.dump()


def ours(frames, folder):
    feed(VideoRecorder(folder, "clip", skip=1, fps=FPS), frames)


def torchrl(frames, folder):
    logger = TorchRLCSVLogger("run", folder, video_format="mp4", video_fps=FPS)
    feed(TorchRLRecorder(logger, "clip", skip=1), frames)


def record_video(frames, folder):
    """Gymnasium's wrapper keeps a list, and ends with this call."""
    ImageSequenceClip(frames, fps=FPS).write_videofile(str(folder / "clip.mp4"), logger=None)


def mimsave(frames, folder):
    imageio.mimsave(folder / "clip.mp4", frames, fps=FPS, macro_block_size=2)


WAYS = {"torchrl_video": ours, "TorchRL": torchrl, "RecordVideo": record_video, "mimsave": mimsave}


def compare(repeats):
    rows = []
    for title, workload in WORKLOADS.items():
        frames, rates, files = (
            footage(replace(workload, steps=max(workload.steps, 240))),
            defaultdict(list),
            {},
        )
        for repeat in range(repeats + 1):
            for name, way in WAYS.items():
                with tempfile.TemporaryDirectory() as folder:
                    started = time.perf_counter()
                    way(frames, Path(folder))
                    if repeat:
                        rates[name].append(len(frames) / (time.perf_counter() - started))
                    elif way in (ours, torchrl):
                        (path,) = Path(folder).rglob("*.mp4")
                        decibels, count = psnr(path, frames)
                        if count != len(frames):
                            raise RuntimeError(f"{name} wrote {count} of {len(frames)} frames.")
                        files[way] = (path.stat().st_size, decibels)
        own, *peers = (median(rates[name]) for name in WAYS)
        (size, decibels), (their_size, their_decibels) = files[ours], files[torchrl]
        rows.append(
            [
                title,
                *(f"{rate:,.0f}" for rate in (own, *peers)),
                f"{own / max(peers):.2f}",
                f"{decibels - their_decibels:+.2f} dB",
                f"{size / their_size:.2f}",
            ]
        )
    print_table(["Footage", *WAYS, "Ours / fastest", "PSNR - TorchRL's", "Size / TorchRL's"], rows)
