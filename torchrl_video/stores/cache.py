"""What has been downloaded, up to a size. The files that were used longest ago go first."""

import hashlib
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torchrl_video import system
from torchrl_video._checks import gibibytes

_LIMIT, _DEFAULT_GIB = "TORCHRL_VIDEO_CACHE_GIB", 10
_SLACK = 0.02  # The share of the limit that is made free, so that the folder is seldom listed.
_BLOCK = 4096  # The least that a file takes of a disk.
_ARRIVING, _ARRIVING_SECONDS = ".arriving-", 3600

_room: dict[tuple[Path, int], float] = {}


def cached(name: str, suffix: str, download: Callable[[Path], None]) -> Path:
    """``name`` stands for the content, which ``download`` writes if it is not here."""
    with suppress(FileNotFoundError):
        os.utime(path := _path(name, suffix))
        return path
    arriving = system.make_private(path.parent) / f"{_ARRIVING}{secrets.token_hex(8)}"
    try:
        download(arriving)
        _make_room(path.parent, max(_BLOCK, arriving.stat().st_size))
        os.utime(arriving)
        arriving.replace(path)
    finally:
        arriving.unlink(missing_ok=True)
    return path


def forget(name: str, suffix: str) -> None:
    with suppress(OSError):
        _path(name, suffix).unlink()


def _path(name: str, suffix: str) -> Path:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return system.home("copies") / f"{digest}{suffix if suffix[1:].isalnum() else ''}"


def _make_room(folder: Path, size: int) -> None:
    limit = gibibytes(_LIMIT, _DEFAULT_GIB)
    if (room := _room.get((folder, limit), 0) - size) < 0:
        files, room = sorted(_files(folder), reverse=True), _SLACK * limit
        excess = sum(taken for _, taken, _ in files) + size + room - limit
        while excess > 0 and files:
            _, taken, path = files.pop()
            with suppress(OSError):
                os.unlink(path)
            excess -= taken
    _room[folder, limit] = room


def _files(folder: Path) -> list[tuple[float, int, str]]:
    """When each was used, its size and its path. Downloads that are under way are left out."""
    found = []
    for top, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(path := os.path.join(top, name))
                is_fresh = time.time() < status.st_mtime + _ARRIVING_SECONDS
                if not (name.startswith(_ARRIVING) and is_fresh):
                    found.append((status.st_mtime, max(_BLOCK, status.st_size), path))
    return found
