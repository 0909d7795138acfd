"""Memory and picture quality."""

import multiprocessing
import time
from contextlib import suppress

import numpy as np
import psutil

from torchrl_video.media.reader import iter_frames


def added_memory(job, *arguments, interval=0.01):
    """Run ``job(ready, *arguments)`` in a new process; return its peak MB after ``ready()``.

    That is the proportional set size of the process and its children, less what it was at
    ``ready()``, sampled from outside every ``interval`` seconds.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=_run, args=(job, theirs, arguments))
    worker.start()
    theirs.close()
    ours.recv()
    process = psutil.Process(worker.pid)
    before = peak = _footprint(process)
    ours.send("go")
    while not ours.poll():
        peak = max(peak, _footprint(process))
        time.sleep(interval)
    result = ours.recv()
    worker.join()
    return (peak - before) / 1e6, result


def _run(job, pipe, arguments):
    def ready():
        pipe.send("ready")
        pipe.recv()

    pipe.send(job(ready, *arguments))


def _footprint(process):
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def psnr(path, frames):
    """In dB, over all RGB values of the video; and how many of the frames it holds."""
    errors = [
        np.square(decoded.astype(np.float32) - frame).mean()
        for decoded, frame in zip(iter_frames(path), frames, strict=False)
    ]
    return float(10 * np.log10(255**2 / np.mean(errors))), len(errors)
