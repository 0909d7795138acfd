"""How time and memory grow with a clip's length, envs and pixels, and over a long run."""

import tempfile
import time

import psutil

from benchmarks.measure import added_memory
from benchmarks.tables import print_table
from benchmarks.workloads import loop, replay_env, small_footage, start
from torchrl_video import VideoRecorder, list_clips

SCALES = {  # Steps, envs and the side of a picture.
    "1,000 steps, 6 envs, 64x64": (1000, 6, 64),
    "10 times the steps": (10_000, 6, 64),
    "10 times the envs": (1000, 60, 64),
    "10 times the pixels": (1000, 6, 202),
}
SOAK_MARKS = (1000, 5000, 10_000, 15_000, 20_000)


def _encoder_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def record_scaled(ready, frames, steps, envs, per_env):
    with tempfile.TemporaryDirectory() as folder:
        env = replay_env(envs, frames, recorder := VideoRecorder(folder, "clip", per_env=per_env))
        ready()
        loop(env, start(env), 2)
        recorder.dump()  # The encoder has started.
        own, encoder = recorder.stats.seconds, _encoder_seconds()
        loop(env, start(env), steps)
        started = time.perf_counter()
        recorder.dump()
        stall = time.perf_counter() - started
        return recorder.stats.seconds - own, _encoder_seconds() - encoder, stall


def scaling():
    for per_env in (False, True):
        rows, first = [], None
        for title, (steps, envs, side) in SCALES.items():
            peak, seconds = added_memory(
                record_scaled, small_footage(side), steps, envs, per_env, interval=0.2
            )
            first = first or seconds
            times = [
                f"{a * 1e3:,.0f} ms ({a / b:.1f})" for a, b in zip(seconds, first, strict=True)
            ]
            rows.append([title, *times, f"{peak:.0f} MB"])
        kind = "A clip for each episode" if per_env else "One grid"
        print_table([kind, "In the recorder", "Encoder's CPU", "Stall", "Added memory"], rows)


def record_episodes(ready, frames):
    with tempfile.TemporaryDirectory() as folder:
        env = replay_env(64, frames, recorder := VideoRecorder(folder, "clip", per_env=True))
        ready()
        td, rows, started = start(env), [], time.perf_counter()
        for mark in SOAK_MARKS:
            while recorder.stats.clips < mark:
                _, td = env.step_and_maybe_reset(env.rand_action(td))
            recorder.flush()
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            rows.append(
                [
                    f"{recorder.stats.clips:,}",
                    f"{time.perf_counter() - started:.0f} s",
                    *(f"{member.memory_full_info().uss / 1e6:.0f} MB" for member in family[:2]),
                    sum(member.num_fds() for member in family),
                    sum(member.num_threads() for member in family),
                    len(family),
                ]
            )
        env.close()
        if len(list_clips(folder)) != recorder.iter:
            raise RuntimeError("The soak has lost clips.")
    return rows


def soak():
    peak, rows = added_memory(record_episodes, small_footage(), interval=1)
    print(f"64 envs at 64x64, a clip for each episode: {peak:.0f} MB added at the peak.\n")
    header = ["Episodes", "Time", "Trainer", "Encoder", "Open files", "Threads", "Processes"]
    print_table(header, rows)
