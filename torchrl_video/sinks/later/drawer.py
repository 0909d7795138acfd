"""A process of low priority that draws one clip after another, until its owner is gone."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from torchrl_video import system
from torchrl_video.media.encoding import Encoding
from torchrl_video.scenes.gl import NoOpenGL
from torchrl_video.states.files import read_states

_NICENESS = 10  # At 19, a dump would wait for minutes on a machine that others keep busy.
_IDLE_SECONDS = 120


class Order(NamedTuple):
    """``draw`` is pickled by the program that this process works for, and never read from a run."""

    states: Path
    draw: bytes
    encoding: Encoding
    folder: Path


class Failure(NamedTuple):
    """It ``is_error`` unless the states were all that could be expected here and now."""

    text: str
    is_error: bool = True


_load = lru_cache(maxsize=4)(pickle.loads)  # So a function keeps its renderer from clip to clip.


def main() -> None:
    """It answers an order with ``None`` for each frame and any warnings, and then its result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for its owner, who may go on.
    system.unblock_signals()
    with suppress(psutil.AccessDenied):  # It is lower already.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", _NICENESS))
    is_drawing = threading.Event()
    threading.Thread(target=_end_when_unneeded, args=[is_drawing], daemon=True).start()
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What `draw` prints is no answer.

    def answer(message: Any = None) -> None:
        try:
            answers.write(pickle.dumps(message))
        except OSError:
            os._exit(0)

    while True:
        try:
            order: Order = pickle.load(orders)
        except (EOFError, pickle.UnpicklingError):
            sys.stdout.flush()
            os._exit(0)  # Renderers like to crash while Python ends.
        is_drawing.set()
        try:
            import torch

            from torchrl_video.sinks.later.painter import paint

            torch.set_num_threads(1)
            draw, states = _load(order.draw), read_states(order.states)
            answer(paint(states, draw, order.encoding, order.folder, answer, answer))
        except NoOpenGL as error:
            answer(Failure(str(error), is_error=False))
        except BaseException:
            answer(Failure(f"render_later raised an error.\n{traceback.format_exc()}"))
        is_drawing.clear()


def _end_when_unneeded(is_drawing: threading.Event) -> None:
    """Its owner may die while ``draw`` hangs, or want nothing more for hours."""
    owner, idle_seconds = psutil.Process(os.getppid()), 0
    while owner.is_running() and os.getppid() == owner.pid and idle_seconds < _IDLE_SECONDS:
        time.sleep(1)
        idle_seconds = 0 if is_drawing.is_set() else idle_seconds + 1
    os._exit(0)
