"""Making GIFs, beside the two usual ways."""

import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import av
import imageio_ffmpeg
import numpy as np
from moviepy import ImageSequenceClip
from torch.utils.tensorboard import SummaryWriter

from benchmarks.measure import added_memory
from benchmarks.recorders import footage
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS, loop, start
from torchrl_video import VideoRecorder, encode_gif
from torchrl_video.media.reader import iter_frames

FPS = 20


def ours(frames, path):
    path.write_bytes(encode_gif(frames, FPS))


def moviepy(frames, path):
    ImageSequenceClip(list(frames), fps=FPS).write_gif(str(path), logger=None)


def palettegen(frames, path):
    _, height, width, _ = frames.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {FPS} -i -"
    filters = "-filter_complex split[a][b];[a]palettegen[p];[b][p]paletteuse"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *f"-y -v error {source} {filters}".split(), path]
    subprocess.run(command, input=frames.data.cast("B"), check=True)


def mean_error(path, frames):
    """moviepy merges equal frames into one, so find each decoded frame's source by its time."""
    with av.open(str(path)) as container:
        times = [float(frame.time) for frame in container.decode(video=0)]
    pairs = zip(iter_frames(path), times, strict=True)
    return np.mean([np.abs(f.astype(int) - frames[round(t * FPS)]).mean() for f, t in pairs])


def compare(repeats):
    for title, steps in (("atari", 500), ("cheetah", 100)):
        frames = np.stack(footage(replace(WORKLOADS[title], steps=steps)))
        seconds, rows = defaultdict(list), []
        with tempfile.TemporaryDirectory() as folder:
            paths = {
                way: Path(folder, f"{way.__name__}.gif") for way in (ours, moviepy, palettegen)
            }
            for _ in range(repeats):
                for way, path in paths.items():
                    started = time.perf_counter()
                    way(frames, path)
                    seconds[way].append(time.perf_counter() - started)
            for way, path in paths.items():
                own = median(seconds[way])
                took = f"{own * 1e3:.0f} ms ({own / median(seconds[ours]):.1f})"
                size = f"{path.stat().st_size:,} B"
                rows.append([way.__name__, took, size, f"{mean_error(path, frames):.2f}"])
        print(f"### GIF of {len(frames)} frames of {title}\n")
        print_table(["Encoder", "Time", "Size", "Mean error of 255"], rows)


def record_for_tensorboard(ready, steps):
    with tempfile.TemporaryDirectory() as folder, SummaryWriter(folder) as writer:
        recorder = VideoRecorder(writer, "clip", skip=1)
        env = WORKLOADS["atari"].make().append_transform(recorder)
        ready()
        loop(env, start(env), steps)
        (clip,) = recorder.dump()
    return clip.num_frames, recorder.stats.bytes


def long_clip():
    rows = []
    for steps in (2000, 20_000):
        peak, (frames, size) = added_memory(record_for_tensorboard, steps)
        rows.append([steps, f"{peak:.0f} MB", frames, f"{size / 1e3:.0f} kB"])
    print_table(["Atari steps to TensorBoard", "Added memory", "GIF frames", "GIF size"], rows)
