"""File names that stay inside their folder and never replace another file."""

import errno
import hashlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# What some file system refuses, and a percent sign that would read as one of our escapes.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f\\:*?"<>|\ud800-\udfff]|%(?=[0-9A-F]{2})|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_BYTES = 180
_MAX_DEPTH = 12
_NUMBERED_TRIES = 100


def safe_path(name: str, ending: str = "") -> Path:
    """A relative path for ``name`` + ``ending``, in which a slash makes a subfolder."""
    pieces = [piece for piece in name.split("/") if piece] or ["_"]
    pieces[_MAX_DEPTH:] = ["\\".join(pieces[_MAX_DEPTH:])] if pieces[_MAX_DEPTH:] else []
    *folders, stem = map(_safe_piece, pieces)
    return Path(*folders, stem + ending)


def _safe_piece(piece: str) -> str:
    safe = _UNSAFE.sub(lambda match: _escape(match[0]), piece)
    if _DEVICE.match(safe):
        safe = _escape(safe[0]) + safe[1:]
    return shortened(safe)


def shortened(name: str) -> str:
    """Short enough for a file's name, and still unlike any other."""
    if len(encoded := name.encode(errors="surrogatepass")) <= _MAX_BYTES:
        return name
    return f"{encoded[: _MAX_BYTES - 13].decode(errors='ignore')}~{digest(name)[:12]}"


def _escape(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def sync(file: Path) -> None:
    """Have a file reach its disk. Some file systems cannot tell."""
    with suppress(OSError), file.open("r+b") as opened:
        os.fsync(opened.fileno())


def claim(source: Path, wanted: Path) -> Path:
    """Give a finished file the name ``wanted``, or that name with a suffix if it is taken.

    The file appears whole or not at all. ``source`` may remain, for the caller to delete.
    """
    wanted.parent.mkdir(parents=True, exist_ok=True)
    try:
        return next(path for path in _candidates(wanted) if _take(source, path))
    except OSError as error:
        if error.errno != errno.EXDEV or source.parent == wanted.parent:
            raise
    copy = wanted.with_name(f".{secrets.token_hex(8)}")  # A link leads to another disk.
    try:
        return claim(Path(shutil.copyfile(source, copy)), wanted)
    finally:
        copy.unlink(missing_ok=True)


def claim_unique(source: Path, wanted: Path) -> Path:
    """Like `claim`, where nobody can tell which names are taken, as in a store.

    The name goes by the file's draft, so a draft that is delivered twice still gives one file.
    """
    wanted.parent.mkdir(parents=True, exist_ok=True)
    _take(source, path := wanted.with_stem(f"{wanted.stem}-{digest(str(source))[:12]}"))
    return path


def _candidates(wanted: Path) -> Iterator[Path]:
    yield wanted
    for attempt in itertools.count(1):
        suffix = attempt if attempt < _NUMBERED_TRIES else secrets.token_hex(4)
        yield wanted.with_stem(f"{wanted.stem}-{suffix}")


def _take(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL):
            raise
        return _take_by_rename(source, target)
    return True


def _take_by_rename(source: Path, target: Path) -> bool:
    """For file systems without hard links, such as mounted buckets."""
    marker = target.with_name(f".{target.name}.claim")
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        if os.path.lexists(target):
            return False
        source.rename(target)
        return True
    finally:
        marker.unlink()
