"""Calls one output, and keeps what it fails to take."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from torchrl_video._warnings import warn

Metric = tuple[int, str, NDArray[Any]]
Output = Callable[[list[Metric]], object]

LAYOUTS = {2: "hw", 3: "hwc", 4: "hwc", 5: "chw"}  # Of a picture with so many dimensions.
MAX_BACKLOG_BYTES = 256 << 20
_OVERHEAD_BYTES = 300


class PartlyWrittenError(RuntimeError):
    """An output has written all metrics but ``rest``."""

    def __init__(self, rest: list[Metric], cause: Exception) -> None:
        super().__init__(f"{rest[0][1]!r}: {type(cause).__name__}: {cause}")
        self.rest = rest


def write_each(metrics: list[Metric], write: Callable[..., object]) -> None:
    """Write metrics one by one, so that a retry repeats none of those that went through."""
    failed = []
    for metric in metrics:
        try:
            write(*metric)
        except Exception as error:
            failed.append((metric, error))
    if failed:
        cause = failed[0][1]
        raise PartlyWrittenError([metric for metric, _ in failed], cause) from cause


class RetryingOutput:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._backlog: list[list[Metric]] = []
        self._error: Exception | None = None
        self._warned = False

    def write(self, metrics: list[Metric]) -> None:
        """Write the backlog and then ``metrics``. A batch that keeps failing blocks no other."""
        old, self._backlog = self._backlog, []
        new = [list(metrics)] if metrics else []
        # An output that is down gets two calls, however long its backlog.
        probes, waiting = old[:1], old[1:]
        if all(map(self._attempt, probes)):
            self._attempt_all(waiting + new)
        elif new and self._attempt(new[0]):
            self._attempt_all(waiting)
        else:
            self._backlog[1:1] = waiting
        self._report()

    def _attempt_all(self, batches: list[list[Metric]]) -> None:
        for batch in batches:
            self._attempt(batch)

    def _attempt(self, batch: list[Metric]) -> bool:
        try:
            self._output(list(batch))
        except Exception as error:
            self._error = error
            self._backlog.append(error.rest if isinstance(error, PartlyWrittenError) else batch)
            return False
        return True

    def _report(self) -> None:
        name = getattr(self._output, "__name__", type(self._output).__name__)
        if self._backlog and not self._warned:
            warn(
                f"The output {name} failed ({self._error!r}). Its values are kept, and each "
                "write() tries them again.",
                RuntimeWarning,
            )
        self._warned = bool(self._backlog)
        sizes = [sum(v.nbytes + _OVERHEAD_BYTES for *_, v in batch) for batch in self._backlog]
        total = sum(sizes)
        while total > MAX_BACKLOG_BYTES and len(self._backlog) > 1:
            total -= sizes.pop(0)
            step = self._backlog.pop(0)[0][0]
            warn(
                f"The output {name} is over {MAX_BACKLOG_BYTES >> 20} MiB behind, so its values "
                f"from step {step} are dropped. Its last error was {self._error!r}.",
                RuntimeWarning,
            )
