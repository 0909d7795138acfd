"""Paths for readers, who need not know whether a file lies on a disk or in an object store."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, Protocol, cast

from torchrl_video import system

Parts = tuple[str, ...]
"""Of a URL, as in ``("s3:", "bucket", "run")``."""

_DOWNLOADS = 16


class Status(NamedTuple):
    st_size: int
    st_mtime_ns: int


class Source(Protocol):
    """Where remote files come from."""

    def status(self, file: Parts) -> Status | None: ...

    def names(self, folder: Parts) -> Iterable[str]: ...

    def fetch(self, file: Parts) -> Path:
        """A local file with its content, to be opened at once."""

    def release(self, file: Parts) -> None: ...

    def refresh(self, folder: Parts) -> None: ...


@dataclass(frozen=True, order=True, repr=False)
class RemotePath:
    """The reading half of `Path`, for a URL. ``os.fspath`` downloads the file."""

    parts: Parts
    source: Source = field(compare=False)

    def __str__(self) -> str:
        return url_from(self.parts)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __fspath__(self) -> str:
        return str(self.source.fetch(self.parts))

    def __deepcopy__(self, memo: dict[int, Any]) -> "RemotePath":
        return self

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        return RemotePath(self.parts + PurePosixPath(name).parts, self.source)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "RemotePath":
        """A bucket is its own, as a root is."""
        return RemotePath(self.parts[: max(2, len(self.parts) - 1)], self.source)

    @property
    def parents(self) -> list["RemotePath"]:
        return [self.parent, *self.parent.parents] if len(self.parts) > 2 else []

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "RemotePath":
        return self.with_name(self.stem + suffix)

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.source.status(self.parts) is not None

    def is_dir(self) -> bool:
        return any(self.source.names(self.parts))

    def is_symlink(self) -> bool:
        return False

    def stat(self) -> Status:
        if (status := self.source.status(self.parts)) is None:
            raise missing(self.parts)
        return status

    def iterdir(self) -> Iterator["RemotePath"]:
        return (self / name for name in self.source.names(self.parts))

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, slash, rest = pattern.partition("/")
        found = (path for path in self.iterdir() if fnmatchcase(path.name, first))
        if not rest:
            return filter(RemotePath.is_dir, found) if slash else found
        return (inner for path in found for inner in path.glob(rest))

    def open(self, mode: Literal["rb"], buffering: int = -1) -> BufferedReader:
        with suppress(FileNotFoundError):  # Another reader may just have made room in the cache.
            return cast(BufferedReader, open(self, mode, buffering))
        return cast(BufferedReader, open(self, mode, buffering))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()


AnyPath = Path | RemotePath


def url_from(parts: Parts) -> str:
    return f"{parts[0]}//{'/' * (parts[0] == 'file:')}{'/'.join(parts[1:])}"


def missing(file: Parts) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url_from(file))


def absolute(path: AnyPath) -> AnyPath:
    return path.expanduser().absolute() if isinstance(path, Path) else path


def is_inside(path: AnyPath, folder: AnyPath) -> bool:
    return path.parts[: len(folder.parts)] == folder.parts


def name_in(folder: AnyPath, path: AnyPath) -> str:
    """The way from a folder to a path inside it, with forward slashes."""
    assert is_inside(path, folder), (path, folder)
    return "/".join(path.parts[len(folder.parts) :])


def is_same(one: AnyPath, other: AnyPath) -> bool:
    """Whether both exist, and are one file or folder."""
    if not (one.exists() and other.exists()):
        return False
    return (
        one.samefile(other) if isinstance(one, Path) and isinstance(other, Path) else one == other
    )


def fetch_all(paths: Iterable[AnyPath]) -> None:
    """Download side by side what is about to be read."""

    def fetch(path: RemotePath) -> None:
        with suppress(FileNotFoundError):  # Its reader will say so.
            os.fspath(path)

    remote = [path for path in paths if isinstance(path, RemotePath)]
    list(system.Pool("download", min(_DOWNLOADS, len(remote) or 1)).map(fetch, remote))


def release(path: AnyPath) -> None:
    """It will not be read again, so a download need not be kept."""
    if isinstance(path, RemotePath):
        path.source.release(path.parts)


def refresh(folder: AnyPath) -> None:
    """A store is seen as it was at the first look, until this is called."""
    if isinstance(folder, RemotePath):
        folder.source.refresh(folder.parts)
