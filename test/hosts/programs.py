"""Small programs that record or not, and a warm parent that forks them on request."""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from torchrl_video import Recorder

FORK = multiprocessing.get_context("fork")


class Env:
    """It notes each finished step in ``run/<name>.steps``, and is ready after ``warm_up``."""

    records = False
    warm_up = 0

    def __init__(self, name):
        self.name, self.steps = name, 0
        self.recorder = Recorder("run", name, per_env=True, skip=1) if self.records else None
        self.frame = np.zeros((16, 16, 3), np.uint8)

    def step(self):
        if self.recorder is not None:
            if not self.steps:
                self.recorder.reset(self.frame)
            self.recorder.step(self.frame, 1.0)
        with open(f"run/{self.name}.steps", "ab") as log:
            log.write(b".")
        self.steps += 1
        if self.steps == self.warm_up:
            Path(f"run/{self.name}.ready").touch()
        time.sleep(0.002)

    def run(self, is_over=lambda: False):
        while not (is_over() or is_told_to_stop()):
            self.step()


def is_told_to_stop():
    if Path("run/fail").exists():
        raise RuntimeError("The program has failed")
    return Path("run/stop").exists()


def save(name, seconds=0.3):
    with open(name, "w", buffering=1) as file:
        print("first half", file=file)
        time.sleep(seconds)
        print("second half", file=file)


def checkpoint_in_finally(env=None):
    def work():
        ours.close()
        env = Env("worker")
        with suppress(EOFError, ConnectionError, KeyboardInterrupt):
            while theirs.recv():
                theirs.send(env.step())

    ours, theirs = FORK.Pipe()
    FORK.Process(target=work).start()
    theirs.close()
    env = env or Env("main")
    try:
        while not is_told_to_stop():
            ours.send(True)
            ours.recv()
            env.step()
    finally:
        ours.close()
        save("last.pt")


def checkpoint_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(checkpoint_in_finally, Env("main")).result()


def child_that_saves_slowly():
    def work():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: (save("preempted.pt", 2.5), sys.exit()))
        Env("worker").run()
        save("finished.pt")

    env = Env("main")
    FORK.Process(target=work).start()
    try:
        env.run()
    finally:
        Path("run/stop").touch()


def handler_that_exits():
    env = Env("main")
    signal.signal(signal.SIGTERM, lambda *_: (save("preempted.pt"), sys.exit(3)))
    env.run()


def handler_that_calls_the_one_before():
    def handle(*arguments):
        if callable(before):
            before(*arguments)
        seen.append(arguments)

    env, seen = Env("main"), []
    before = signal.signal(signal.SIGTERM, handle)
    env.run(lambda: seen)
    save("last.pt")


def other_handlers_that_write():
    """Once a SIGTERM has come, not even they run."""
    signal.signal(signal.SIGCHLD, lambda *_: Path("run/stop").exists() or save("child-ended"))
    try:
        Env("main").run()
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def signal_that_is_blocked_later():
    env = Env("main")
    env.step()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    env.run(signal.sigpending)
    save(f"pending-{len(signal.sigpending())}")


def event_loop():
    async def train():
        env, seen = Env("main"), []
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, seen.append, 1)
        while not (seen or is_told_to_stop()):
            await asyncio.sleep(env.step() or 0)
        save(f"signals-{len(seen)}")

    asyncio.run(train())


def pool_in_the_last_line():
    (env := Env("main")).step()
    ThreadPoolExecutor(1).submit(lambda: (env.run(), save("result")))


def thread_that_is_not_joined():
    threading.Thread(target=lambda: (Env("main").run(), save("result"))).start()


def _task(parent):
    """It never answers: a pool hangs if its worker is terminated as it sends a result."""
    with suppress(KeyboardInterrupt, RuntimeError):
        Env("worker").run()
    while os.getppid() == parent:
        time.sleep(0.01)


def _first_task():
    """A worker that replaces a dead one would begin with this too."""
    Path(f"workers-{len(list(Path().glob('workers-*')))}").touch()


def pool_that_is_terminated():
    env = Env("main")
    with FORK.Pool(1, _first_task) as pool:
        pool.apply_async(_task, [os.getpid()])
        env.run()
    save("result")


PROGRAMS = {
    checkpoint_in_finally: ["main", "worker"],
    checkpoint_in_a_thread: ["main", "worker"],
    child_that_saves_slowly: ["main", "worker"],
    handler_that_exits: ["main"],
    handler_that_calls_the_one_before: ["main"],
    other_handlers_that_write: ["main"],
    signal_that_is_blocked_later: ["main"],
    event_loop: ["main"],
    pool_in_the_last_line: ["main"],
    thread_that_is_not_joined: ["main"],
    pool_that_is_terminated: ["main", "worker"],
}
"""With the names of their envs."""


def serve():
    """For each line, print a child's pid and then its exit status. The child ends as scripts do."""
    gc.freeze()  # Else each exit would go through all of torch.
    for line in sys.stdin:
        name, folder, Env.records, Env.warm_up = json.loads(line)
        if not (child := os.fork()):
            os.setsid()
            os.chdir(folder)
            os.dup2(os.open("run/stderr", os.O_WRONLY | os.O_CREAT), 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return globals()[name]()
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    return None
