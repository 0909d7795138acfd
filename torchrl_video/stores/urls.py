"""URLs, and the outboxes in which they are written."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from torchrl_video import system
from torchrl_video.paths import Parts, url_from

Place = str | os.PathLike[str]

_URL = re.compile(r"([a-zA-Z][\w+.-]+):(?://?|(:))(.*)", re.DOTALL)  # A Path keeps only one slash.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_NOT_FOR_WINDOWS = re.compile(r'[%\\:*"<>|]')
_OUTBOX = "outbox"


def is_url(place: Place) -> bool:
    return _URL.fullmatch(str(place)) is not None


def absolute(place: Place) -> str:
    return str(place) if is_url(place) else os.path.abspath(os.path.expanduser(place))


def parse_url(url: Place) -> Parts:
    """One that cannot be used is refused, without a request."""
    match = _URL.fullmatch(str(url))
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
    return f"{protocol}:", *parts


def bucket_of(url: str) -> str:
    return "/".join(url.split("/")[: 3 + url.startswith("file:")])


def outboxes() -> Path:
    return system.home(_OUTBOX)


def make_outboxes() -> None:
    system.make_home(_OUTBOX)


def outbox_of(url: Parts) -> Path:
    """Only Windows needs escapes. Elsewhere a file has the name that it has in the store."""
    names = (_NOT_FOR_WINDOWS.sub(lambda m: quote(m[0]), name) for name in url[1:])
    return outboxes().joinpath(url[0][:-1], *(names if os.name == "nt" else url[1:]))


def url_of(path: Path) -> str | None:
    """If the path lies in an outbox."""
    if _OUTBOX not in path.parts or not path.is_relative_to(top := outboxes()) or path == top:
        return None
    protocol, *parts = path.relative_to(top).parts
    return url_from((f"{protocol}:", *(map(unquote, parts) if os.name == "nt" else parts)))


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
