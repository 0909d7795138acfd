"""A reader's own listing of a store, whose files come through the cache."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.request import url2pathname

from torchrl_video.paths import AnyPath, Parts, RemotePath, Status, missing, url_from
from torchrl_video.stores import cache, uploads
from torchrl_video.stores.requests import request
from torchrl_video.stores.urls import Place, is_url, outbox_of, parse_url

_TIMES = ("LastModified", "mtime", "last_modified", "created")  # Back ends differ.


def readable(place: Place) -> AnyPath:
    """The absolute path of a file or folder. A store has first got what this process wrote."""
    if isinstance(place, RemotePath):
        return place
    if not is_url(place):
        return Path(place).expanduser().absolute()
    uploads.catch_up(outbox_of(url := parse_url(place)))
    if url[0] == "file:":
        return Path(url2pathname(url_from(url).removeprefix("file://").replace("%", "%25")))
    return RemotePath(url, _Listing())


def remote(url: Place) -> RemotePath:
    """Without a request, and without waiting for uploads."""
    return RemotePath(parse_url(url), _Listing())


class _File(NamedTuple):
    status: Status
    version: str


class _Tree(NamedTuple):
    files: dict[Parts, _File]
    folders: dict[Parts, dict[str, None]]


class _Listing:
    """The first question about a path lists all beneath it."""

    def __init__(self) -> None:
        self._trees: dict[Parts, _Tree] = {}

    def status(self, file: Parts) -> Status | None:
        found = self._unsent(file) or self._tree(file).files.get(file)
        return found and found.status

    def names(self, folder: Parts) -> Iterable[str]:
        return self._tree(folder).folders.get(folder, ())

    def fetch(self, file: Parts) -> Path:
        if (unsent := self._unsent(file)) is not None:
            with suppress(FileNotFoundError):
                waiting = outbox_of(file)
                return cache.cached(unsent.version, waiting.suffix, partial(_copy, waiting))
        return cache.cached(*self._in_cache(file), partial(_download, file))

    def release(self, file: Parts) -> None:
        with suppress(FileNotFoundError):
            cache.forget(*self._in_cache(file))

    def refresh(self, folder: Parts) -> None:
        self._trees = {folder: _list(folder)}

    def _unsent(self, file: Parts) -> _File | None:
        """A file that no listing has led to may not have left this machine yet."""
        with suppress(OSError):
            if self._listed(file) is None and (waiting := outbox_of(file)).is_file():
                status = Status((found := waiting.stat()).st_size, found.st_mtime_ns)
                return _File(status, f"{waiting} {status}")
        return None

    def _in_cache(self, file: Parts) -> tuple[str, str]:
        if (found := self._tree(file).files.get(file)) is None:
            raise missing(file)
        return f"{url_from(file)} {found.version}", PurePosixPath(file[-1]).suffix

    def _listed(self, path: Parts) -> _Tree | None:
        return next(filter(None, (self._trees.get(path[:n]) for n in range(len(path) + 1))), None)

    def _tree(self, path: Parts) -> _Tree:
        return self._listed(path) or self._trees.setdefault(path, _list(path))


def _list(top: Parts) -> _Tree:
    from fsspec.utils import tokenize

    tree = _Tree({}, {})
    for name, details in sorted(request(url_from(top), _find).items()):
        if {"", ".", ".."} & set(inner := name.split("/")[1:]):
            continue
        status = Status(details.get("size") or 0, int(_time(details) * 1e9))
        tree.files[path := (*top, *inner)] = _File(status, tokenize(details))
        for depth in range(len(top), len(path)):
            tree.folders.setdefault(path[:depth], {})[path[depth]] = None
    return tree


def _find(store: Any, key: str) -> dict[str, dict[str, Any]]:
    """The details of each file at or beneath the key, by the rest of its name."""
    store.invalidate_cache()  # Hugging Face's keeps listings, whatever it is told.
    found = store.find(key, detail=True)
    if not isinstance(found, dict):  # Azure's gives a list for a file.
        return {"": store.info(key)} if found else {}
    rests = {name.removeprefix(key.rstrip("/")): details for name, details in found.items()}
    return {rest: details for rest, details in rests.items() if rest[:1] in ("", "/")}


def _time(details: dict[str, Any]) -> float:
    value = next(filter(None, map(details.get, _TIMES)), 0)
    return value.timestamp() if isinstance(value, datetime) else value * isinstance(value, float)


def _copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)


def _download(file: Parts, target: Path) -> None:
    def get(store: Any, key: str) -> bool:
        with suppress(FileNotFoundError):
            store.get_file(key, str(target))
            return True
        return False

    if not request(url_from(file), get):
        raise missing(file)
