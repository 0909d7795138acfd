"""How many clips of a tag a run has, at the cost of reading those that are new."""

from collections import Counter
from pathlib import Path

from torchrl_video.runs.index import Timed
from torchrl_video.runs.index_reader import IndexLines

_counted: dict[Path, tuple[IndexLines, Counter[str]]] = {}


def count_clips(run: Path, tag: str) -> int:
    # A count is taken out while in use, so another thread or a forked child starts its own.
    known = _counted.pop(run, None)
    lines, counts = known if known and known[0].is_continued() else (IndexLines(run), Counter())
    counts.update(line.clip.tag for line in lines.new() if isinstance(line, Timed))
    count = counts[tag]
    _counted[run] = lines, counts
    return count
