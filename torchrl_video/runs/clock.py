"""Times that put one writer's entries in order."""

import time


class RisingClock:
    """Never gives the same time twice, nor goes back with the system's clock."""

    def __init__(self) -> None:
        self._last = 0

    def microseconds(self) -> int:
        self._last = max(time.time_ns() // 1000, self._last + 1)
        return self._last
