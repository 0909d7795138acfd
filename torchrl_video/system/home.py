"""Folders on this machine that only the user can enter."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def home(name: str) -> Path:
    """One of the folders in which the package keeps its own files. It may not exist yet."""
    top = os.environ.get("TORCHRL_VIDEO_HOME") or "~/.torchrl_video"
    return Path(os.path.realpath(os.path.expanduser(top)), name)


def make_home(name: str) -> Path:
    """Release 0.1 has left its downloads open to others."""
    if (downloads := home("copies")).is_dir():
        make_private(downloads)
    return make_private(home(name))


def make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        with suppress(OSError):  # Some file systems have no modes.
            folder.chmod(0o700)
    return folder
