"""Which training step each clip is logged under."""

import threading
from collections.abc import Callable

from torchrl_video import system
from torchrl_video._checks import parse_step
from torchrl_video.delivery.period import Period
from torchrl_video.system.busy import is_interrupt

WAIT_SECONDS = 60.0
MAX_WAITING = 512
MAX_WAITING_BYTES = 4 << 30  # Those for a logger that takes tensors are not compressed.


class Numbering:
    """A clip gets the step of the dump that ends it, or of ``step_fn``, or of the next dump.

    Until then it has a count: the steps that all envs have taken.

    Args:
        follows_dumps: A clip that ends between two dumps gets its step from the second.
        first_number: With this, the count is that of clips and dumps, as in TorchRL.

    Attributes:
        count: The clips and empty dumps so far.
        last_step: The latest that ``step_fn`` gave or, if clips follow dumps, that a dump gave.
        seen_step: The latest that was given in any way.
        step_then: While a step is taken, what ``step_fn`` gave when it happened, if that is known.
    """

    def __init__(
        self,
        step_fn: Callable[[], int] | None = None,
        follows_dumps: bool = False,
        first_number: int | None = 0,
    ) -> None:
        self.count, self.counts_clips = first_number or 0, first_number is not None
        self.last_step: int | None = None
        self.seen_step: int | None = None
        self.step_then: int | None = None
        self.period = Period()
        self.follows_dumps = follows_dumps and step_fn is None
        self.step_fn = step_fn
        self._lock = threading.Lock()
        self.on_release: Callable[[int], None] = lambda number: None
        self._releases = 0
        self._waiting: dict[int, int] = {}
        self._timer: threading.Timer | None = None

    def known_step(self, env_steps: int) -> int:
        """For a clip that a kill ends."""
        if self.seen_step is not None and (self.step_fn is not None or self.counts_clips):
            return self.seen_step
        return self.count if self.counts_clips else env_steps

    @property
    def is_crowded(self) -> bool:
        return len(self._waiting) >= MAX_WAITING or sum(self._waiting.values()) > MAX_WAITING_BYTES

    def read_step(self) -> None:
        if self.step_fn is not None:
            self.last_step = parse_step(self.step_fn(), "What step_fn returns")

    def peek(self) -> int | None:
        """What ``step_fn`` gives now. Its failures are left for `read_step` to report."""
        try:
            return None if self.step_fn is None else parse_step(self.step_fn())
        except Exception as error:
            if is_interrupt(error):
                raise
            return None

    def end_period(self, period: Period, step: int | None) -> None:
        period.end(step)
        self.period = Period() if self.period is period else self.period
        if step is not None:
            self.last_step = step

    def hold(self, clip: object, size: int) -> int:
        """For a clip whose step cannot be corrected: the number of the release that lets it go."""
        if self.counts_clips and self.last_step is None:  # TorchRL sends it at once.
            return 0
        with self._lock:
            self._waiting[id(clip)] = size
            if self._timer is None and self.last_step is None:  # No dump may ever come.
                self._timer = system.call_later(WAIT_SECONDS, self.release)
            return self._releases + 1

    def forget(self, clip: object) -> None:
        """A clip that was held is not wanted after all."""
        self._waiting.pop(id(clip), None)

    def release(self) -> None:
        with self._lock:
            timer, self._timer, self._waiting = self._timer, None, {}
            self._releases += 1
        if timer is not None:
            timer.cancel()
        self.on_release(self._releases)
