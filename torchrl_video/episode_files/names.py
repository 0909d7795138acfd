"""The folders of stored episodes: ``<time>-<id>``, and ``<time>-<id>-so-far`` for a running one."""

from torchrl_video.episode_files.manifest import NAME
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clock import RisingClock
from torchrl_video.stores.outbox import IN_PARTS

FOLDER = "episodes"

_SO_FAR = "-so-far"

_clock = RisingClock()


def folder_name(name: str, is_running: bool) -> str:
    return f"{_clock.microseconds():017d}-{name}{_SO_FAR if is_running else ''}"


def final_name(name: str) -> str:
    return name.removesuffix(_SO_FAR)


def episode_folders(parent: AnyPath) -> list[AnyPath]:
    """In order, and without the copies that a later version is about to replace."""
    folders = sorted(folder for folder in parent.glob("[!.]*/") if not _is_arriving(folder))
    latest = {identity(folder): folder for folder in folders}
    return [f for f in folders if not f.name.endswith(_SO_FAR) or latest[identity(f)] == f]


def successor(folder: AnyPath) -> AnyPath | None:
    """What has replaced the copy of a running episode. It begins with the same steps."""
    if not folder.name.endswith(_SO_FAR) or folder.exists():
        return None
    return max(folder.parent.glob(f"[0-9]*-{identity(folder)}*/"), default=None)


def _is_arriving(folder: AnyPath) -> bool:
    return (folder / IN_PARTS).exists() and not (folder / NAME).exists()


def identity(folder: AnyPath) -> str:
    return folder.name.removesuffix(_SO_FAR).partition("-")[2]
