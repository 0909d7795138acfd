"""Two measures of a recorder's step that hardly depend on the machine."""

import mmap
import os
import sys
from contextlib import suppress

import numpy as np
from torchrl.envs import Transform


class Floor(Transform):
    """The least that a recorder must do if a kill is to lose no step.

    It copies the watched rows of the pixels, flags and reward into shared memory, and writes
    8 bytes to a descriptor.
    """

    def __init__(self, watched):
        super().__init__()
        self.rows, self.memory = slice(watched), np.frombuffer(mmap.mmap(-1, 8 << 20), np.uint8)
        self.place, self.descriptor = 0, os.open(os.devnull, os.O_WRONLY)

    def _reset(self, td, reset_td):
        return reset_td

    def _step(self, td, next_td):
        for key in ("pixels", "done", "terminated", "reward"):
            values = next_td.get(key).numpy()[self.rows]
            start = self.place if self.place + values.nbytes <= len(self.memory) else 0
            self.place = start + values.nbytes
            self.memory[start : self.place] = values.reshape(-1).view(np.uint8)
        os.write(self.descriptor, bytes(8))
        return next_td

    def close(self):
        with suppress(OSError):
            os.close(self.descriptor)


def count_calls(function):
    """The calls of Python functions that it makes on this thread."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls
