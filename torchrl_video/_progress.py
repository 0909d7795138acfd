"""Progress bars that leave the process as it was."""

import sys
import threading

from tqdm import tqdm


class Bar(tqdm):
    monitor_interval = 0  # No thread.


Bar.set_lock(threading.RLock())  # tqdm's own is one of multiprocessing, and fixes its start method.


def drawing_bar(total: int, done: int) -> Bar:
    """It appears only after a while, and seldom writes to a log file."""
    seconds = 0.2 if sys.stderr is not None and sys.stderr.isatty() else 30
    about = {"desc": "Drawing", "unit": "frame", "leave": False, "disable": sys.stderr is None}
    return Bar(total=total, initial=done, delay=3, mininterval=seconds, miniters=0, **about)
