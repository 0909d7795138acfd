"""Outputs that write scalars as text."""

import json
import math
import os

from torchrl_video._checks import printable
from torchrl_video.metrics.retrying import Metric
from torchrl_video.runs.index import append_line
from torchrl_video.stores.outbox import writable
from torchrl_video.stores.uploads import lines_file


class TerminalOutput:
    """Prints ``[step] name value / name value``."""

    def __call__(self, metrics: list[Metric]) -> None:
        scalars = {name: float(value) for _, name, value in metrics if value.ndim == 0}
        if scalars:
            line = " / ".join(
                f"{printable(name)} {_short(value)}" for name, value in scalars.items()
            )
            print(f"[{max(step for step, _, _ in metrics)}] {line}", flush=True)


class JSONLOutput:
    """Appends objects of ``step`` and scalars to ``<logdir>/metrics.jsonl``.

    Each step has its own line, and so has each repeat of a name. A value that is not finite is
    ``null``, and a metric called ``step`` is written as ``step_``.
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        self._folder = writable(logdir)

    def __call__(self, metrics: list[Metric]) -> None:
        rows: list[dict[str, float | None]] = []
        for step, name, value in metrics:
            if value.ndim:
                continue
            key = "step_" if name == "step" else name
            if not rows or rows[-1]["step"] != step or key in rows[-1]:
                rows.append({"step": step})
            rows[-1][key] = float(value) if math.isfinite(value) else None
        if rows:
            with lines_file(self._folder, self._folder / "metrics.jsonl") as path:
                append_line(path, "\n".join(map(json.dumps, rows)))


def _short(value: float) -> str:
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    if 0.01 < abs(value) < 10000:
        return f"{value:.2f}".rstrip("0").removesuffix(".")
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
