"""The videos in some folders, which are listed again only when they have changed."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from torchrl_video.media.encoding import FORMATS, TENSOR_SUFFIXES

VIDEO_SUFFIXES = tuple(f".{format}" for format in FORMATS)

_CLOCK_TICK = 2.0  # For so long, a folder may change again and keep its time of change.


@dataclass
class _Folder:
    is_tree: bool
    names: set[str] = field(default_factory=set)
    stamp: tuple[int, int] | None = None
    stamped_at: float = 0.0
    is_settled: bool = False


class Listing:
    """Covers all beneath ``top``, and the folder of any file that it is asked about."""

    def __init__(self, top: Path) -> None:
        self._folders = {top: _Folder(is_tree=True)}

    def has(self, path: Path) -> bool:
        if (parent := path.parent) not in self._folders:
            self._folders[parent] = _Folder(is_tree=False)
        # A file may be newer than the last listing.
        if path.name not in (names := self._folders[parent].names) and os.path.isfile(path):
            names.add(path.name)
        return path.name in names

    def refresh(self) -> list[Path]:
        """Return the files that have come or gone."""
        changed, waiting = [], list(self._folders)
        while waiting:
            folder = self._folders[path := waiting.pop()]
            if (found := _list_if_changed(path, folder)) is not None:
                names, subfolders = found
                changed += [path / name for name in sorted(names ^ folder.names)]
                folder.names = names
                for subfolder in subfolders if folder.is_tree else ():
                    if subfolder not in self._folders:
                        waiting.append(subfolder)
                    self._folders.setdefault(subfolder, _Folder(True)).is_tree = True
        return changed


def _list_if_changed(path: Path, folder: _Folder) -> tuple[set[str], list[Path]] | None:
    try:
        status, now = path.stat(), time.monotonic()
        if (stamp := (status.st_ino, status.st_mtime_ns)) != folder.stamp:
            folder.stamp, folder.stamped_at = stamp, now
        elif folder.is_settled:
            return None
        folder.is_settled = now - folder.stamped_at > _CLOCK_TICK
        entries = list(os.scandir(path))
    except OSError:
        folder.stamp = None
        return set(), []
    suffixes = VIDEO_SUFFIXES + TENSOR_SUFFIXES
    return (
        {entry.name for entry in entries if entry.name.endswith(suffixes) and entry.is_file()},
        [path / entry.name for entry in entries if entry.is_dir(follow_symlinks=False)],
    )
