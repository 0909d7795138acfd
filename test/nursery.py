"""Runs scripts in forks of one warm interpreter, which spares each some seconds of imports."""

import atexit
import gc
import json
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module

WARM = (
    "psutil",
    "torchrl.collectors",
    "test.helpers",
    "torchrl_video.cli.main",
    "torchrl_video.episodes.storage",
)


class Script:
    """As much of `subprocess.Popen` as the tests use, with text streams."""

    def __init__(self, arguments, env, cwd=".", stdin=None, stderr=None):
        self.returncode = None
        self.stdin, theirs = _stream(stdin, 0, "w")
        self.stdout, their_out = _stream(subprocess.PIPE, 1, "r")
        self.stderr, their_errors = _stream(stderr, 2, "r")
        line, their_line = socket.socketpair()
        given = [their_line.detach(), theirs, their_out, their_errors]
        socket.send_fds(_nursery(env["PYTHONPATH"].split(os.pathsep)[0]), [b"."], given)
        for descriptor in given:
            os.close(descriptor)
        with line:
            self._news = line.makefile("rw")
        print(json.dumps([arguments, env, os.path.abspath(cwd)]), file=self._news, flush=True)
        self.pid = int(self._news.readline())

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            stream.close()
        if kind is not None:
            self.kill()
        self.wait()

    def wait(self):
        if self.returncode is None:
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def communicate(self, text=""):
        if self.stdin is not None:
            with self.stdin:
                self.stdin.write(text)
        with ThreadPoolExecutor(1) as pool:
            errors = self.stderr and pool.submit(self.stderr.read)
            output = self.stdout.read()
        self.wait()
        return output, errors and errors.result()

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _stream(wanted, number, mode):
    """Our end of it, if it is a pipe, and a descriptor for the script."""
    if wanted != subprocess.PIPE:
        return None, os.dup(number if wanted is None else wanted)
    reading, writing = os.pipe()
    ours, theirs = (reading, writing) if mode == "r" else (writing, reading)
    return open(ours, mode), theirs


@cache
def _nursery(root):
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", "__import__('test.nursery').nursery.serve()"],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            cwd=root,
            env=_FIRST_ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
    atexit.register(lambda: (ours.close(), process.kill(), process.wait()))
    return ours


_FIRST_ENVIRONMENT = dict(os.environ)


def serve():
    gc.disable()
    for name in WARM:
        import_module(name)
    exec("from torchrl_video import *", {})
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests, parent = socket.socket(fileno=os.dup(0)), os.getppid()
    requests.settimeout(1)  # A worker that a test has forked may keep the socket open.
    while os.getppid() == parent:
        try:
            _, descriptors, *_ = socket.recv_fds(requests, 1, 4)
        except TimeoutError:
            continue
        if not descriptors:
            break
        if not os.fork():
            requests.close()
            return _watch(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _watch(line, *streams):
    """Stands between the nursery and a script, to tell how that has ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(line, closefd=False) as news:
        request = json.loads(news.readline())
    if not (script := os.fork()):
        os.setsid()
        os.write(line, b"%d\n" % os.getpid())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in (line, *streams):
            os.close(descriptor)
        return _run(*request)
    for stream in streams:
        os.close(stream)
    with suppress(OSError):
        os.write(line, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(script, 0)[1]))
    os._exit(0)


def _run(arguments, env, cwd):
    """The interpreter ends as after any script, with its exit hooks and its status."""
    import tempfile

    import numpy as np
    import torch

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tempfile.tempdir = None
    torch.seed(), np.random.seed()
    sys.argv[:] = arguments
    sys.path[:1] = [os.path.dirname(arguments[0]), *env["PYTHONPATH"].split(os.pathsep)]
    names = vars(sys.modules["__main__"])
    names["__file__"] = arguments[0]
    with open(arguments[0]) as file:
        source = file.read()
    if not re.search(r"(from|import) (torchrl|test)\b", source):  # Importing that has set it.
        multiprocessing.set_start_method(None, force=True)
    exec(compile(source, arguments[0], "exec"), names)
