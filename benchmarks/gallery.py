"""How the gallery copes with a long run."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.tables import print_table
from benchmarks.workloads import small_footage
from torchrl_video import list_clips, log_video
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.gallery.page import PAGE_NAME, write_page
from torchrl_video.runs.clip import Source
from torchrl_video.runs.curves import Curve
from torchrl_video.runs.index import add_to_index
from torchrl_video.runs.ledger_format import FOLDER, ROW, SUFFIX, Ending, Header, rows_line

SCROLL = """async () => {
    const gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 300; ) {
        scrollBy(0, 60);
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def make_run(run, count, frames):
    """Clips of 200 frames, each with rewards that do not compress."""
    log_video(run, "eval", frames[:200])
    (first,), rng = list_clips(run), np.random.default_rng(0)
    for step in range(1, count):
        os.link(first.path, path := first.path.with_name(f"eval_{step}.mp4"))
        rewards = rng.random(200, np.float32)
        fields = {"episode_return": float(rewards.sum()), "_rewards": Curve(rewards.tobytes())}
        add_to_index(run, replace(first, path=path, step=step, **fields))


def long_runs(repeats):
    rows, frames = [], small_footage()
    with sync_playwright() as playwright:
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program)
        for count in (500, 5000):
            with tempfile.TemporaryDirectory() as folder:
                make_run(run := Path(folder), count, frames)
                runs = [_build_and_scroll(run, browser) for _ in range(repeats)]
                build, opening, gap = map(median, zip(*runs, strict=True))
                size = (run / "gallery.html").stat().st_size / 1e6
            rows.append(
                [count, f"{build:.2f} s", f"{size:.1f} MB", f"{opening:.2f} s", f"{gap:.1f} ms"]
            )
    print_table(["Clips", "Build", "Page", "Until a clip plays", "Frame time, 95%"], rows)
    _many_episodes(repeats)


def growing_run(repeats):
    """What one more clip costs its writer and a server, beside reading the whole index."""
    rows, frames = [], small_footage()
    for count in (500, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            make_run(run := Path(folder), count, frames)
            whole, catalogue = _seconds(list_clips, run), Catalogue([run])
            log_video(run, "eval", frames[:2])
            time.sleep(3)  # A folder that has just changed is listed once more.
            catalogue.refresh()
            time.sleep(3)
            catalogue.refresh()
            idle = median(_seconds(catalogue.refresh) for _ in range(repeats))
            turns = [
                (_seconds(log_video, run, "eval", frames[:2]), _seconds(catalogue.refresh))
                for _ in range(repeats)
            ]
        times = (whole, idle, *map(median, zip(*turns, strict=True)))
        rows.append([count, *(f"{1000 * seconds:.1f} ms" for seconds in times)])
    print_table(["Clips", "Whole index", "Poll, no news", "log_video", "Poll after it"], rows)


def large_sweep(repeats):
    """Ten times the runs of a Hydra sweep should take ten times as long."""
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        log_video(model := Path(folder, "model"), "eval", small_footage()[:2])
        for count in (300, 3000):
            sweep = Path(folder, str(count))
            for number in range(count):
                shutil.copytree(model, job := sweep / f"2025-03-01/12-00-00/{number}")
                (job / ".hydra").mkdir()
                overrides = f"- env=pong\n- lr={number // 5}\n- seed={number % 5}\n"
                (job / ".hydra/overrides.yaml").write_text(overrides)
            page = sweep / PAGE_NAME
            times[count] = median(_seconds(write_page, [sweep], page) for _ in range(repeats))
    rows = [[count, f"{took:.2f} s", f"{took / times[300]:.1f}x"] for count, took in times.items()]
    print_table(["Runs", "Build", "Against 300"], rows)


def _many_episodes(repeats):
    """The page of a training run, in which 40 episodes end at each step and none is filmed."""
    rows = []
    for count in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            _write_ledger(run := Path(folder), count)
            build = median(_seconds(write_page, [run], run / PAGE_NAME) for _ in range(repeats))
            tracemalloc.start()
            catalogue = Catalogue([run])
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            size = (run / PAGE_NAME).stat().st_size / 1e3
            idle = 1000 * median(_seconds(catalogue.refresh) for _ in range(repeats))
        rows.append([count, f"{build:.1f} s", f"{peak:.0f} MB", f"{size:.0f} kB", f"{idle:.1f} ms"])
    print_table(["Episodes", "Build", "Peak allocation", "Page", "Poll, no news"], rows)


def _write_ledger(run, count):
    (run / FOLDER).mkdir()
    rows, rng = np.zeros(40, ROW), np.random.default_rng(0)
    rows["env"], rows["length"], rows["ending"] = range(40), 100, Ending.TERMINATED
    with (run / FOLDER / f"train{SUFFIX}").open("w") as file:
        print(Header("a", "train", "job", Source("host"), 30.0).line(), file=file)
        for step in range(count // 40):
            rows["episode"], rows["step"] = step, 4096 * step
            rows["return"] = rng.normal(40 * step / count, size=40)
            rows["success"] = rows["return"] > 0.5
            print(rows_line(rows, {}), file=file)


def _seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def _build_and_scroll(run, browser):
    started = time.perf_counter()
    command = [sys.executable, "-m", "torchrl_video", "gallery", run]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    build = time.perf_counter() - started
    page = browser.new_page()
    started = time.perf_counter()
    page.goto((run / "gallery.html").as_uri())
    page.wait_for_function("document.querySelector('.pane video').currentTime > 0.03")
    opening = time.perf_counter() - started
    gaps = page.evaluate(SCROLL)
    page.close()
    return build, opening, quantiles(gaps, n=20)[-1]
