"""Each test that takes ``gpu`` runs on a pretend one, and on a real one where there is any."""

import sys
import traceback
import warnings
from contextlib import contextmanager

import pytest
import torch

from test.devices.pretend import PretendCuda
from test.helpers import ROOT

PACKAGE = str(ROOT / "torchrl_video")


class Gpu:
    """
    Attributes:
        waits: The step, cause and place of each wait of the package's inside `step`.
    """

    def __init__(self, count):
        self.waits, self._count, self._step = [], count, None

    def device(self, name):
        if name.startswith("cuda") and (torch.device(name).index or 0) >= self._count:
            pytest.skip("needs two GPUs")
        return torch.device(name)

    @contextmanager
    def step(self, number):
        """The first two may wait, as they find out what the data are. The device keeps up."""
        self._step = number if number >= 2 else None
        try:
            yield
        finally:
            self._step = None
            self.catch_up()

    def note_wait(self, cause):
        stack = traceback.walk_stack(sys._getframe()) if self._step is not None else ()
        codes = (frame.f_code for frame, _ in stack)
        if ours := [code.co_name for code in codes if code.co_filename.startswith(PACKAGE)]:
            self.waits.append((self._step, cause, " < ".join(ours[:4])))


@contextmanager
def _pretended():
    gpu = Gpu(count=2)
    with PretendCuda(gpu.note_wait).installed() as cuda:
        gpu.catch_up, gpu.pretend = cuda.catch_up, cuda
        yield gpu


@contextmanager
def _real():
    """An idle GPU wins most races. So here too, an event passes only at the next `catch_up`."""

    class Event(torch.cuda.Event):
        def query(self):
            return self not in pending and super().query()

        def synchronize(self):
            if self in pending:
                pending.remove(self)
                gpu.note_wait("an event")
            super().synchronize()

    def record_event(stream):
        pending.append(event := Event())
        event.record(stream)
        return event

    def catch_up():
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
        pending.clear()

    gpu, pending = Gpu(torch.cuda.device_count()), []
    gpu.catch_up = catch_up
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.filterwarnings("always", ".*synchronizing")
        warnings.showwarning = lambda text, *_: "synchronizing" in str(text) and gpu.note_wait(text)
        patch.setattr(torch.cuda.Stream, "record_event", record_event)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield gpu
        finally:
            torch.cuda.set_sync_debug_mode("default")


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["pretend", pytest.param("real_cuda", marks=needs_cuda)])
def gpu(request):
    with _pretended() if request.param == "pretend" else _real() as gpu:
        yield gpu


@pytest.fixture
def pretend():
    """For what a real GPU cannot be asked to do."""
    with _pretended() as gpu:
        yield gpu.pretend
