"""Functions that draw, which other processes can import."""

import os
import time
from pathlib import Path

from test.envs import paint


def draw(state):
    """The picture of `PaintedEnv`, from its observation "who"."""
    return paint(*map(int, state)).numpy()


def two_cameras(state):
    return {"front": draw(state), "back": draw(state)[::-1]}


def counting(file, state):
    with Path(file).open("a") as calls:
        calls.write(f"{os.getpid()} {os.nice(0)}\n")
    return draw(state)


def fragile(state):
    if state[1] == 1:
        raise ZeroDivisionError("in the second episode")
    if state[1] == 2:
        os.abort()
    return draw(state)


def gated(file, state):
    while not Path(file).exists():
        time.sleep(0.01)
    return draw(state)
