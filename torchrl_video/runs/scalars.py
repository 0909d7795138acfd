"""The numbers that a ``CSVLogger`` has written into a run's ``scalars/``."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from torchrl_video.paths import AnyPath, RemotePath, name_in
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.progress import Points

_NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
# A line without its end is still being written. TorchRL's own logger prints a tensor as it is.
_LINE = re.compile(
    rb"^(-?\d{1,18})(?:\.0)?,(?:tensor\(\[*)?(%b)(?:\]*[,)][^\n\d][^\n]*|\]*\))?\r?\n" % _NUMBER,
    re.MULTILINE | re.IGNORECASE,
)

Stamps = dict[AnyPath, tuple[int, int]]


def scalar_files(run: AnyPath) -> dict[str, Stamps]:
    """By the name of a scalar. In a store, each writer has a file of its own."""
    found: dict[str, Stamps] = defaultdict(dict)
    for file in _csv_files(run / "scalars"):
        name = name_in(run, file).removesuffix(".csv")
        name = re.sub(r"-[0-9a-f]{8,}$", "", name) if isinstance(run, RemotePath) else name
        with suppress(OSError):
            status = file.stat()
            found[name][file] = status.st_mtime_ns, status.st_size
    return found


def _csv_files(folder: AnyPath) -> Iterator[AnyPath]:
    for path in folder.glob("*"):
        if path.is_dir() and not path.is_symlink():
            yield from _csv_files(path)
        elif path.suffix == ".csv" and path.is_file():
            yield path


def read_scalar(run: AnyPath, name: str, files: Stamps) -> tuple[Points, list[str]]:
    """Return its values, as the measure ``name``, and what could not be read."""
    points, problems = Points(), []
    for file in files:
        try:
            if leads_astray(run, file):
                raise OSError(astray(file))
            content = file.read_bytes()
        except OSError as error:
            problems.append(str(error))
            continue
        if lines := _LINE.findall(content):
            steps = np.array([int(step) for step, _ in lines])
            values = [float(value) for _, value in lines]
            points.extend(steps, {name: np.stack([np.ones(len(steps)), values])})
        if lost := content.count(b"\n") - len(lines):
            problems.append(f"{lost} line(s) of {file} are no step and number, and were left out.")
    points.coarsen()
    return points, problems
