"""Passes a SIGTERM on to the workers that record, which a container would kill without one."""

import os
import time
from contextlib import suppress

_GRACE_SECONDS = 5.0  # Half of what Docker allows.


def terminate_recording_workers() -> None:
    """Return once their encoders have finished, which they do when the workers have ended.

    A worker may swallow the signal, as any that has started pygame does, and is then killed.
    """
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
    deadline = time.monotonic() + _GRACE_SECONDS
    for encoder, worker in encoders:
        with suppress(psutil.Error):
            while encoder.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline and encoder.ppid() == worker.pid:
                    worker.kill()
                time.sleep(0.05)
