"""Frames per second when they are all at hand, so that encoding is the bottleneck."""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import imageio
import numpy as np
import torch
from moviepy import ImageSequenceClip
from tensordict import TensorDict
from torchrl.record import CSVLogger as TorchRLCSVLogger
from torchrl.record import VideoRecorder as TorchRLRecorder

from benchmarks.measure import psnr
from benchmarks.peers import FPS
from benchmarks.recorders import footage
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS
from torchrl_video import VideoRecorder


def feed(recorder, frames):
    for frame in frames:
        recorder(TensorDict(pixels=torch.from_numpy(frame)))
    recorder.dump()


def ours(frames, folder, **options):
    feed(VideoRecorder(folder, "clip", skip=1, fps=FPS, **options), frames)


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


def _measure(way, frames):
    """Frames per second, bytes and PSNR."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        way(frames, Path(folder))
        rate = len(frames) / (time.perf_counter() - started)
        (path,) = Path(folder).rglob("*.mp4")
        return rate, path.stat().st_size, psnr(path, frames)[0]


def size_against_speed():
    """Each preset's size at the PSNR of TorchRL's file, between those of three quality settings."""
    presets = ("ultrafast", "superfast", "veryfast", "faster")
    rows = [[name] for name in ("our default", *presets)]
    for title in (titles := ("atari", "cartpole")):
        frames = footage(WORKLOADS[title])
        _measure(ours, frames[:10])  # Starts the encoder process.
        _, their_size, decibels = _measure(torchrl, frames)
        peer = max(
            median(_measure(way, frames)[0] for _ in range(2)) for way in (record_video, mimsave)
        )
        for row, preset in zip(rows, (None, *presets), strict=True):
            settings = [{"preset": preset, "crf": crf} if preset else {} for crf in (29, 23, 17)]
            rates, sizes, psnrs = zip(
                *(_measure(partial(ours, **s), frames) for s in settings), strict=True
            )
            size = np.exp(np.interp(decibels, psnrs, np.log(sizes)))
            bound = (
                "over " * (decibels > psnrs[-1]) + "under " * (decibels < psnrs[0])
                if preset
                else ""
            )
            row += [f"{bound}{size / their_size:.2f}", f"{median(rates) / peer:.2f}"]
    print_table(
        ["x264's preset", *(f"{t}, {what}" for t in titles for what in ("size", "speed"))], rows
    )
