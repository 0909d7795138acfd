"""Progress bars that leave the process as it was."""

import threading

from tqdm import tqdm


class Bar(tqdm):
    monitor_interval = 0  # No thread.


Bar.set_lock(threading.RLock())  # tqdm's own is one of multiprocessing, and fixes its start method.
