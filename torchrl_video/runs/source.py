"""Tells where this code runs."""

import os
import socket
import sys

from torchrl_video.compat.workers import process_worker
from torchrl_video.runs.clip import Source


def current_source(worker: int | None = None) -> Source:
    worker = process_worker() if worker is None else worker
    return Source(socket.gethostname(), current_rank(), worker)


def current_rank() -> int | None:
    """The distributed rank, from the process group or else from the launcher."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None
