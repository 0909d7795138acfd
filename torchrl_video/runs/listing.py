"""The videos in some folders, which are listed again only when they have changed."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchrl_video.media.encoding import TENSOR_SUFFIXES, VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath, RemotePath

_CLOCK_TICK = 2.0  # For so long, a folder may change again and keep its time of change.


class Watch:
    """Tells when a folder needs to be listed again."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder
        self._stamp: tuple[int, int] | None = None
        self._stamped_at, self._is_settled = 0.0, False

    def may_have_changed(self) -> bool:
        if isinstance(self._folder, RemotePath):
            return True
        try:
            status, now = self._folder.stat(), time.monotonic()
        except OSError:
            was_there, self._stamp = self._stamp is not None, None
            return was_there
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._stamp:
            self._stamp, self._stamped_at = stamp, now
        elif self._is_settled:
            return False
        self._is_settled = now - self._stamped_at > _CLOCK_TICK
        return True


@dataclass
class _Folder:
    watch: Watch
    is_tree: bool
    names: set[str] = field(default_factory=set)


class Listing:
    """Covers ``tops``, the subfolders that it ``enters``, and those of files it is asked about."""

    def __init__(self, *tops: AnyPath, enters: Callable[[AnyPath], bool] = bool) -> None:
        self._folders = {top: _Folder(Watch(top), is_tree=True) for top in tops}
        self._enters = enters

    def has(self, path: AnyPath) -> bool:
        if (parent := path.parent) not in self._folders:
            self._folders[parent] = _Folder(Watch(parent), is_tree=False)
        # A file may be newer than the last listing.
        if path.name not in (names := self._folders[parent].names) and _is_file(path):
            names.add(path.name)
        return path.name in names

    def refresh(self) -> list[AnyPath]:
        """Return the files that have come or gone."""
        changed, waiting = [], list(self._folders)
        while waiting:
            folder = self._folders[path := waiting.pop()]
            if folder.watch.may_have_changed():
                names, subfolders = _sort_out(path, _entries(path))
                changed += [path / name for name in sorted(names ^ folder.names)]
                folder.names = names
                for subfolder in filter(self._enters, subfolders) if folder.is_tree else ():
                    if subfolder not in self._folders:
                        waiting.append(subfolder)
                        self._folders[subfolder] = _Folder(Watch(subfolder), True)
                    self._folders[subfolder].is_tree = True
        return changed


def _is_file(path: AnyPath) -> bool:
    return path.is_file() if isinstance(path, RemotePath) else os.path.isfile(path)


def _entries(path: AnyPath) -> Sequence[RemotePath | os.DirEntry[str]]:
    if isinstance(path, RemotePath):
        return list(path.iterdir())
    try:
        return list(os.scandir(path))
    except OSError:
        return []


def _sort_out(
    folder: AnyPath, entries: Sequence[RemotePath | os.DirEntry[str]]
) -> tuple[set[str], list[AnyPath]]:
    """The names of its videos, and its subfolders."""
    suffixes = VIDEO_SUFFIXES + TENSOR_SUFFIXES
    return (
        {entry.name for entry in entries if entry.name.endswith(suffixes) and entry.is_file()},
        [folder / entry.name for entry in entries if not entry.is_symlink() and entry.is_dir()],
    )
