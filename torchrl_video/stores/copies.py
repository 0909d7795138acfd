"""A local copy of what a store holds, in which a file is empty until it is fetched."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from torchrl_video.stores import uploads
from torchrl_video.stores.urls import (
    COPIES,
    OUTBOX,
    Place,
    escaped,
    is_url,
    local_path,
    opened_store,
    root,
    url_of,
)

_THREADS = 16
_NEEDED_AT_ONCE = ("index/*.jsonl", "published/*.jsonl", ".hydra/overrides.yaml")
_ARRIVING = ".arriving-"


def readable(place: Place, may_be_new: bool = False) -> Path:
    """The absolute path at which a file or folder can be read. A store is listed anew."""
    if not is_url(place):
        return Path(place).expanduser().absolute()
    uploads.catch_up(local_path(OUTBOX, place))
    copy = local_path(COPIES, place)
    if (url := url_of(copy, COPIES) or "").startswith("file:"):
        return _on_disk(url)
    if not refresh(copy) and not may_be_new:
        raise FileNotFoundError(f"There is nothing at {url}.")
    return copy


def readable_file(url: str) -> Path:
    """For a file that never changes, so the store need not be listed."""
    copy = root(COPIES).joinpath(*map(escaped, url.replace("://", "/", 1).split("/")))
    is_waiting = (root(OUTBOX) / copy.relative_to(root(COPIES))).exists()
    return _on_disk(url) if url.startswith("file:") and not is_waiting else copy


def refresh(copy: Path) -> bool:
    """Bring a copy up to date, and return whether the store has anything there."""
    if (url := url_of(copy, COPIES)) is None:
        return True
    with opened_store(url) as (store, key):
        listed = store.find(key, detail=True)
    found = {}
    for name, details in listed.items():
        parts = name.removeprefix(key.rstrip("/")).split("/")[1:]
        if not {"", ".", ".."} & set(parts):
            found[copy.joinpath(*map(escaped, parts))] = details
    for path in set(_files(copy)) - found.keys():
        path.unlink(missing_ok=True)
    for place, (path, details) in enumerate(found.items()):
        with suppress(FileExistsError, NotADirectoryError):  # A key may be a file and a folder.
            _note(path, details, place)
    fetch_all(path for path in found if any(map(path.match, _NEEDED_AT_ONCE)))
    return bool(found)


def is_unfetched(path: Path) -> bool:
    return url_of(path, COPIES) is not None and not (path.exists() and path.stat().st_size)


def fetched(path: Path) -> Path:
    """Call this before reading any file that may lie in a copy."""
    if not is_unfetched(path):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    arriving = path.with_name(f"{_ARRIVING}{secrets.token_hex(8)}")
    try:
        try:
            shutil.copyfile(root(OUTBOX) / path.relative_to(root(COPIES)), arriving)
        except FileNotFoundError:
            with opened_store(url_of(path, COPIES) or "") as (store, key):
                store.get_file(key, str(arriving))
        with suppress(FileNotFoundError):
            os.utime(arriving, ns=(path.stat().st_mtime_ns,) * 2)
        arriving.replace(path)
    finally:
        arriving.unlink(missing_ok=True)
    return path


def fetch_all(paths: Iterable[Path]) -> None:
    if wanted := list(filter(is_unfetched, paths)):
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(fetched, wanted))


def _on_disk(url: str) -> Path:
    return Path(url2pathname(url.removeprefix("file://").replace("%", "%25")))


def _files(top: Path) -> list[Path]:
    inside = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    return [top] if top.is_file() else [p for p in inside if not p.name.startswith(_ARRIVING)]


def _note(path: Path, details: dict[str, Any], place: int) -> None:
    """A file's time stands for its details in the store, so one that has changed is emptied.

    Its seconds keep the order of the listing, for clips that no index puts in order.
    """
    mark = zlib.crc32(repr(sorted(details.items())).encode()) % 1_000_000
    with suppress(FileNotFoundError):
        if path.stat().st_mtime_ns // 1000 % 1_000_000 == mark:
            return
        path.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, ns=((1_000_000 * place + mark) * 1000,) * 2)
