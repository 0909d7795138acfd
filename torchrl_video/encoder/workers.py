"""Waits for encoders when this process dies, as a container would kill them with it.

The workers are the program's, and get no signal from here. Their encoders are ours.
"""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from torchrl_video import system

_ENDING = "encoder-ending"
_KEEPERS = ("tini", "docker-init", "podman-init", "catatonit", "dumb-init", "slurmstepd")
_NOTICE_SECONDS = 1.5  # By then, a worker that has got the signal too has begun to end.
_PATIENCE_SECONDS = 20.0


def show_ending() -> None:
    """In an encoder whose job or owner is ending. Other processes can read this name."""
    with suppress(OSError):
        Path("/proc/self/comm").write_text(_ENDING)


def await_encoders() -> None:
    """Its own, and those of workers that are ending too. The other workers' clips are saved."""
    owners = _owners_by_encoder()
    own = [encoder for encoder, owner in owners.items() if owner.pid == os.getpid()]
    workers = {encoder: owner for encoder, owner in owners.items() if encoder not in own}
    _send(system.FINISH_SIGNAL, own)  # A process that was forked may keep its pipe open.
    _wait([*workers, *workers.values()], _NOTICE_SECONDS)
    ending = [encoder for encoder in workers if _is_ending(encoder)]
    ends_the_job = _ends_the_job()
    _send(system.FINISH_SIGNAL if ends_the_job else signal.SIGTERM, workers.keys() - ending)
    _wait([*ending, *(workers[encoder] for encoder in ending)], _PATIENCE_SECONDS)
    _send(system.FINISH_SIGNAL, ending if ends_the_job else ())
    _wait(owners if ends_the_job else own, _PATIENCE_SECONDS)


def _owners_by_encoder() -> dict[psutil.Process, psutil.Process]:
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "torchrl_video.encoder.server" in "".join(process.cmdline()[2:3]):
                found[process] = psutil.Process(process.ppid())
    return found


def _is_ending(encoder: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(encoder.name() == _ENDING)
    return True


def _ends_the_job() -> bool:
    """Whether the container or the SLURM task is sure to end with this process.

    A shell may have more to do, and then the workers live on.
    """
    with suppress(psutil.Error):
        return os.getpid() == 1 or psutil.Process(os.getppid()).name() in _KEEPERS
    return False


def _send(number: int, encoders: Iterable[psutil.Process]) -> None:
    for encoder in encoders:
        with suppress(psutil.Error):
            encoder.send_signal(number)


def _wait(processes: Iterable[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        while _is_running(process) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False
