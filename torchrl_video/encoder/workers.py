"""Passes a SIGTERM on to the workers that record, which a container would kill without one."""

import os
import time
from contextlib import suppress


def terminate_recording_workers() -> None:
    """Return once their encoders have finished."""
    import psutil

    encoders = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            is_encoder = any("torchrl_video.encoder.server" in word for word in process.cmdline())
            if is_encoder and process.ppid() != os.getpid():
                encoders.append((process, process.parent()))
    for _, worker in encoders:
        with suppress(psutil.Error):
            worker.terminate()
    for encoder, _ in encoders:
        with suppress(psutil.Error):
            while encoder.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
