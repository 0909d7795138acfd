"""URLs, the local paths that stand for them, and their file systems."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

Place = str | os.PathLike[str]

OUTBOX, COPIES = "outbox", "copies"

_URL = re.compile(r"([a-zA-Z][\w+.-]+):(?://?|(:))(.*)", re.DOTALL)  # A Path keeps only one slash.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s\"']+")
_NOT_FOR_WINDOWS = re.compile(r'[%\\:*"<>|]')


class StoreError(OSError):
    pass


def is_url(place: Place) -> bool:
    return _URL.fullmatch(os.fspath(place)) is not None


def absolute(place: Place) -> str:
    return os.fspath(place) if is_url(place) else os.path.abspath(os.path.expanduser(place))


def root(kind: str) -> Path:
    home = os.environ.get("TORCHRL_VIDEO_HOME") or "~/.torchrl_video"
    return Path(os.path.realpath(os.path.expanduser(home)), kind)


def local_path(kind: str, url: Place) -> Path:
    """The outbox or the copy of a URL. One that cannot be used is refused, without a request."""
    match = _URL.fullmatch(os.fspath(url))
    assert match is not None
    protocol, parts = match[1].lower(), [part for part in match[3].split("/") if part]
    if "?" in match[3] or (re.match(r"[^/@]*:[^@]*@", match[3]) and protocol != "file"):
        raise ValueError(
            f"This {protocol} URL holds a password or a query, which would reach files and "
            "messages. Give credentials in the environment, or in fsspec's configuration."
        )
    if match[2] or not parts or {".", ".."} & set(parts):
        raise ValueError(f"A URL must be a plain one, such as s3://bucket/run; got {url}.")
    _check_back_end(protocol)
    return root(kind).joinpath(protocol, *map(escaped, parts))


def escaped(name: str) -> str:
    """Only Windows needs it. Elsewhere a file has the name that it has in the store."""
    return _NOT_FOR_WINDOWS.sub(lambda m: quote(m[0]), name) if os.name == "nt" else name


def url_of(path: Path, kind: str) -> str | None:
    """If the path lies in an outbox, or in a copy."""
    if kind not in path.parts or not path.is_relative_to(top := root(kind)) or path == top:
        return None
    protocol, *parts = path.relative_to(top).parts
    rest = "/".join(map(unquote, parts) if os.name == "nt" else parts)
    return f"file:///{rest}" if protocol == "file" else f"{protocol}://{rest}"


def shown(text: object) -> str:
    """With URLs in place of the paths of copies."""
    top, sep = re.escape(f"{root(COPIES)}{os.sep}"), re.escape(os.sep)
    return re.sub(rf"{top}([\w+.-]+){sep}", r"\1://", str(text))


@contextmanager
def opened_store(url: str) -> Iterator[tuple[Any, str]]:
    """The file system and the key. Its failures become a `StoreError` without credentials."""
    from fsspec.core import url_to_fs

    options = {"auto_mkdir": True} if url.startswith("file:") else {"use_listings_cache": False}
    try:
        yield url_to_fs(url, **options)
    except StoreError:
        raise
    except Exception as error:
        cause = _SECRETS.sub("", f"{type(error).__name__}: {error}").rstrip(".")
        raise StoreError(f"{url} cannot be reached ({cause})") from None


def _check_back_end(protocol: str) -> None:
    from fsspec import get_filesystem_class

    try:
        get_filesystem_class(protocol)
    except ImportError as error:
        extra = _EXTRAS.get(protocol)
        remedy = f"Install it with: pip install 'torchrl_video[{extra}]'" if extra else error
        raise ImportError(f"{protocol}:// needs a back end for fsspec. {remedy}") from error
    except ValueError as error:
        raise ValueError(f"fsspec knows no {protocol}://. Try s3://, gs:// or az://.") from error
