"""Runs whose episodes are known, for the commands and the gallery."""

import multiprocessing
from unittest.mock import patch

import numpy as np

from test.envs import paint
from torchrl_video import Recorder
from torchrl_video.runs.clip import Source
from torchrl_video.runs.ledger_format import ROW, UNKNOWN, Ending, Header, rows_line


def play(recorder, letters, first=0, ends=True):
    """A success, "s", takes 2 steps and a failure 4. Episode n shows n, and earns it at each."""
    for n, letter in enumerate(letters, first):
        recorder.reset(paint(0, n, 0), info={"seed": 50 + n})
        length = {"s": 2, "f": 4, "-": 1}[letter]
        for t in range(1, length + 1):
            is_over = ends and t == length and letter != "-"
            info = {"success": letter == "s" and t == length}
            recorder.step(paint(0, n, t), float(n), terminated=is_over, info=info)


def record_troubles(run):
    """Episodes 0 and 1 count at step 100, and 4 and 5 at step 200.

    2 and 3 are a replaced attempt at step 200, 6 is a leftover there, and 7 and 8 are pending.
    """
    with Recorder(run, "eval", per_env=True, resize=4) as recorder:
        for step, letters, first in ((100, "ff", 0), (200, "fs", 2)):
            play(recorder, letters, first)
            recorder.dump(step=step)
    with (
        patch.dict(multiprocessing.current_process()._config, authkey=b"a later job"),
        Recorder(run, "eval", per_env=True, resize=4) as recorder,
    ):
        play(recorder, "sf-", 4)
        recorder.dump(step=200)
        play(recorder, "ss", 7)


def write_ledger(run, steps, name="a", is_given=False, info=None, batch=1000):
    """Episodes that earn their step. Every second one succeeds."""
    (run / "ledgers").mkdir(parents=True, exist_ok=True)
    with (run / f"ledgers/{name}.txt").open("w") as file:
        print(Header(name, "train", "job", Source("host"), 30.0).line(), file=file)
        for start in range(0, len(steps), batch):
            rows = np.zeros(len(own := steps[start : start + batch]), ROW)
            rows["step"] = rows["return"] = own
            rows["episode"] = start + np.arange(len(own))
            rows["success"], rows["is_given"] = rows["episode"] % 2, is_given
            rows["length"], rows["seed"], rows["ending"] = 9, UNKNOWN, Ending.TERMINATED
            values = {key: column[start : start + batch] for key, column in (info or {}).items()}
            print(rows_line(rows, values), file=file)
