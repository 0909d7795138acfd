"""All that a run folder holds, for those who look at it: indexed or not, whole or not."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from torchrl_video import system
from torchrl_video.media.encoding import FORMATS, TENSOR_SUFFIXES, Encoding
from torchrl_video.runs.clip import Clip, Source
from torchrl_video.runs.folder import DRAFT, JOB_FILE
from torchrl_video.runs.index import read_index

_VIDEO_SUFFIXES = tuple(f".{format}" for format in FORMATS)
_NAME = re.compile(r"(.+)_(-?\d{1,18})(-[0-9a-f]+)?", re.DOTALL)


@dataclass
class Contents:
    """A folder that TorchRL's own logger wrote has no index, so its files' names must do.

    Attributes:
        timed: Each clip with its time in microseconds, oldest first.
        missing: The files that the index lists, and that are gone.
    """

    run: Path
    timed: list[tuple[int, Clip]] = field(default_factory=list)
    missing: set[Path] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, run: Path) -> "Contents":
        contents = cls(run)
        # The files are listed first, since a new clip gets its file before its entry.
        files = set(_files_in(run / "videos"))
        contents.timed = read_index(run, contents.problems)
        indexed = {file_of(clip) for clip in contents.clips}
        contents.missing = {path for path in indexed - files if not os.path.isfile(path)}
        contents.problems += [
            f"{path} is in the index, but is missing." for path in sorted(contents.missing)
        ]
        for path in sorted(files - indexed):
            with suppress(FileNotFoundError):
                contents.timed.append((path.stat().st_mtime_ns // 1000, contents._guess(path)))
        contents.timed.sort(key=lambda pair: pair[0])
        if orphans := sum(map(_is_orphaned, run.glob(f"{DRAFT}*/{JOB_FILE}"))):
            contents.problems.append(
                f"{orphans} clip(s) were left unfinished by a kill. Run torchrl-video recover."
            )
        return contents

    @property
    def clips(self) -> list[Clip]:
        return [clip for _, clip in self.timed]

    def viewable(self) -> list[tuple[int, Clip]]:
        """Of a clip and its converted copies, only the newest of those that play best."""

        def merit(pair: tuple[int, Clip]) -> tuple[bool, ...]:
            path = file_of(pair[1])
            return path not in self.missing, path.suffix in _VIDEO_SUFFIXES, path.suffix != ".gif"

        best = {pair[1]._identity(self.run): pair for pair in sorted(self.timed, key=merit)}
        return sorted(best.values(), key=lambda pair: pair[0])

    def present(self) -> list[Clip]:
        return [clip for _, clip in self.viewable() if clip.path not in self.missing]

    def _guess(self, path: Path) -> Clip:
        name = path.relative_to(self.run / "videos").with_suffix("").as_posix()
        match = _NAME.fullmatch(name)
        tag, step = (match[1], int(match[2])) if match else (name, 0)
        fps, count = None, 0
        if path.suffix in _VIDEO_SUFFIXES:
            try:
                fps, count = _probe(path, path.stat().st_size)
            except (ValueError, PermissionError) as error:
                self.problems.append(str(error))
        rate = fps or Encoding.fps
        return Clip(path=path, tag=tag, step=step, num_frames=count, fps=rate, source=Source(""))


def file_of(clip: Clip) -> Path:
    assert clip.path is not None
    return clip.path


@lru_cache(maxsize=1 << 16)
def _probe(path: Path, size: int) -> tuple[float | None, int]:
    from torchrl_video.media.reader import probe  # FFmpeg is slow to load, and seldom needed.

    return probe(path)


def _is_orphaned(job_file: Path) -> bool:
    """An encoder locks the description of a draft before it writes it, and until it is done."""
    try:
        with job_file.open("rb") as file:
            if not file.read(1):
                return False
            system.lock_file(file, shared=True)
            return job_file.exists()
    except OSError:
        return False


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        base = Path(parent)
        yield from (
            base / name for name in names if name.endswith(_VIDEO_SUFFIXES + TENSOR_SUFFIXES)
        )
