"""A local folder whose files go to a store, each once, with no rename, append or lock there.

A finished file has a name that no other writer chooses. Work in progress has a hidden name.
"""

import errno
import json
import os
import random
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import compress, filterfalse
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video.stores.requests import StoreError, request
from torchrl_video.stores.urls import (
    Place,
    is_url,
    make_outboxes,
    outbox_of,
    parse_url,
    url_of,
)

IN_PARTS = "in-parts"
"""Marks an episode's folder that is not whole until its manifest is there."""

_THREADS = 8
_SENDING = ".sending"  # Locked by the process that sends, which renews its time as files arrive.
_MANIFEST, _INDEX = "episode.json", "index/*.jsonl"
_UNFINISHED = re.compile(
    r"\.((partial|owner|growing)-.*|sending|[0-9a-f]{16}(\.\w+)?|.*\.claim)|\d+-[0-9a-f]+-so-far"
)
# What mounted buckets answer to an append or a folder's new name.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV, errno.EMLINK)

_is_bucket: dict[int, bool] = {}

_refusals: Counter[Path] = Counter()


def is_outbox(path: Path) -> bool:
    return url_of(path) is not None


def writable(place: Place) -> Path:
    """The absolute path at which a folder is written: itself, or else its outbox."""
    if not is_url(place):
        path = Path(place).expanduser().absolute()
        if is_outbox(path) or not _is_mounted_bucket(path):
            return path
        place = f"file://{path.resolve().as_posix()}"
    outbox = outbox_of(parse_url(place))
    make_outboxes()
    return outbox


def _is_mounted_bucket(folder: Path) -> bool:
    """Tried once on each file system."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (device := folder.stat().st_dev) in _is_bucket:
            return _is_bucket[device]
        (trial := folder / f".trial-{secrets.token_hex(8)}").mkdir()
    except OSError:
        return False
    renamed = trial.with_name(f"{trial.name}-renamed")
    try:
        for mode in ("wb", "ab"):
            with (trial / "file").open(mode) as file:
                file.write(b".")
        trial.rename(renamed)
    except OSError as error:
        # gcsfuse says of a folder's new name that too many files are open.
        is_gcsfuse = error.errno == errno.EMFILE and error.filename2 is not None
        return (is_gcsfuse or error.errno in _UNSUPPORTED) and _is_bucket.setdefault(device, True)
    finally:
        for path in (trial, renamed):
            shutil.rmtree(path, ignore_errors=True)
    return _is_bucket.setdefault(device, False)


def waiting_files(outbox: Path) -> list[Path]:
    found = []
    for folder, inside, names in os.walk(outbox):
        inside[:] = sorted(filterfalse(_UNFINISHED.fullmatch, inside))
        found += [Path(folder, name) for name in sorted(filterfalse(_UNFINISHED.fullmatch, names))]
    return found


def send_files(outbox: Path) -> int:
    """Upload and delete the finished files, and return their number.

    A file that the store refuses holds back only what lists it. The error is raised at the end.
    """
    errors: list[StoreError] = []
    pool = system.Pool("upload", _THREADS)

    def on_sent() -> None:
        with suppress(OSError):
            (outbox / _SENDING).touch()

    def send_file(path: Path) -> None:
        _send_file(path, on_sent)

    def send_all(send: Callable[[Path], None], paths: list[Path]) -> list[Path]:
        def attempt(path: Path) -> bool:
            try:
                send(path)
            except StoreError as error:
                errors.append(error)
                _refusals[path] += 1
                return False
            del _refusals[path]
            on_sent()
            return True

        # A store that is down is asked only twice, so what it has refused least goes first.
        paths = sorted(random.Random().sample(paths, len(paths)), key=_refusals.__getitem__)
        if (first := next(filter(attempt, paths[:2]), None)) is None:
            return []
        rest = paths[paths.index(first) + 1 :]
        return [first, *compress(rest, pool.map(attempt, rest))]

    with _one_at_a_time(outbox):
        # What lists other files is made after them. So it is looked for first, and sent last.
        lists = [path for path in waiting_files(outbox) if _lists_others(path)]
        others = [path for path in waiting_files(outbox) if not _lists_others(path)]
        folders = [path.parent for path in lists if path.name == _MANIFEST]
        episodes = set(send_all(lambda folder: send_bytes(folder / IN_PARTS, b""), folders))
        others = [p for p in others if p.parent in episodes or not (p.parent / _MANIFEST).exists()]
        count = len(send_all(send_file, others))
        count += len(send_all(send_file, list(filter(_is_ready, lists))))
        for episode in episodes:
            with suppress(OSError):
                episode.rmdir()
    if errors:
        raise errors[0]
    return count


def send_bytes(path: Path, content: bytes) -> None:
    request(url_of(path) or "", lambda store, key: store.pipe_file(key, content))


def progress(outbox: Path) -> int:
    """Changes whenever some of its files, or a piece of one, has reached the store."""
    try:
        return (outbox / _SENDING).stat().st_mtime_ns
    except OSError:
        return 0


def tidy(outbox: Path) -> None:
    with suppress(OSError):
        if not waiting_files(outbox):
            (outbox / _SENDING).unlink()


def _lists_others(path: Path) -> bool:
    return path.name == _MANIFEST or path.match(_INDEX)


def _is_ready(listing: Path) -> bool:
    """Whether all that a manifest or an entry of the index names has gone."""
    try:
        if listing.name == _MANIFEST:
            return list(listing.parent.iterdir()) == [listing]
        video = listing.parents[1] / json.loads(listing.read_bytes())["file"]
    except FileNotFoundError:  # Another process has sent it.
        return False
    except ValueError:  # A power cut has torn it, which readers will say.
        return True
    return not (video.exists() or listing.with_suffix(".rewards").exists())


def _send_file(path: Path, on_piece: Callable[[], None]) -> None:
    from fsspec.callbacks import Callback

    def count(size: int | None, sent: int) -> None:
        if sent:
            on_piece()

    def put(store: Any, key: str) -> None:
        try:
            before = path.stat()
            store.put_file(str(path), key, callback=Callback(hooks={"progress": count}))
            # It may have been written anew meanwhile.
            if os.path.samestat(before, after := path.stat()) and before.st_size == after.st_size:
                path.unlink()
        except FileNotFoundError:
            if path.exists():  # Else another process has sent it.
                raise

    request(url_of(path) or "", put)


@contextmanager
def _one_at_a_time(outbox: Path) -> Iterator[None]:
    """It only saves work. A file that is sent twice has the same name and content."""
    outbox.mkdir(parents=True, exist_ok=True)
    with (outbox / _SENDING).open("ab") as file:
        with suppress(OSError):
            system.lock_file(file, wait=True)
        try:
            yield
        finally:
            system.unlock_file(file)  # A child that was forked meanwhile has the file open too.
