"""A process of low priority that draws one clip after another, until its owner is gone."""

import os
import pickle
import signal
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from torchrl_video.media.encoding import Encoding
from torchrl_video.scenes.gl import NoOpenGL
from torchrl_video.states.files import read_states


class Order(NamedTuple):
    """``draw`` is pickled by the program that this process works for, and never read from a run."""

    states: Path
    draw: bytes
    encoding: Encoding
    folder: Path


class Failure(NamedTuple):
    text: str
    lacks_gl: bool = False


_load = lru_cache(maxsize=4)(pickle.loads)  # So a function keeps its renderer from clip to clip.


def main() -> None:
    """It answers an order with ``None`` for each frame and any warnings, and then its result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for its owner, who may go on.
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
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
        try:
            import torch

            from torchrl_video.sinks.later.painter import paint

            torch.set_num_threads(1)
            draw, states = _load(order.draw), read_states(order.states)
            answer(paint(states, draw, order.encoding, order.folder, answer, answer))
        except NoOpenGL as error:
            answer(Failure(str(error), lacks_gl=True))
        except BaseException:
            answer(Failure(f"render_later raised an error.\n{traceback.format_exc()}"))
