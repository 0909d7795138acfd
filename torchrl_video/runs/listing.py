"""The videos in some folders, which are listed again only when they have changed."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from torchrl_video.media.encoding import TENSOR_SUFFIXES, VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath, RemotePath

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

    def __init__(self, top: AnyPath) -> None:
        self._folders = {top: _Folder(is_tree=True)}

    def has(self, path: AnyPath) -> bool:
        if (parent := path.parent) not in self._folders:
            self._folders[parent] = _Folder(is_tree=False)
        # A file may be newer than the last listing.
        if path.name not in (names := self._folders[parent].names) and _is_file(path):
            names.add(path.name)
        return path.name in names

    def refresh(self) -> list[AnyPath]:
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


def _is_file(path: AnyPath) -> bool:
    return path.is_file() if isinstance(path, RemotePath) else os.path.isfile(path)


def _list_if_changed(path: AnyPath, folder: _Folder) -> tuple[set[str], list[AnyPath]] | None:
    if isinstance(path, RemotePath):
        return _sort_out(path, list(path.iterdir()))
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
    return _sort_out(path, entries)


def _sort_out(
    folder: AnyPath, entries: Sequence[RemotePath | os.DirEntry[str]]
) -> tuple[set[str], list[AnyPath]]:
    """The names of its videos, and its subfolders."""
    suffixes = VIDEO_SUFFIXES + TENSOR_SUFFIXES
    return (
        {entry.name for entry in entries if entry.name.endswith(suffixes) and entry.is_file()},
        [folder / entry.name for entry in entries if not entry.is_symlink() and entry.is_dir()],
    )
