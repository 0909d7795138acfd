"""Tells the starts of a run apart."""

import hashlib
import multiprocessing
import sys


def current_job() -> str:
    """The same in a program and in its workers, and another each time that it is started."""
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        context = ray.get_runtime_context()
        key = f"{context.gcs_address} {context.get_job_id()}".encode()
    else:  # Python draws it for a main process, and hands it to all that multiprocessing starts.
        key = bytes(multiprocessing.current_process().authkey)
    return hashlib.sha256(key).hexdigest()[:12]
