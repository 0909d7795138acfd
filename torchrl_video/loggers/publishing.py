"""Sends the clips of a run folder to a logger, each once."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video._warnings import warn
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.routing import find_destination
from torchrl_video.loggers.sending import send_clip
from torchrl_video.paths import AnyPath, fetch_all, is_same, release
from torchrl_video.runs.bounds import leads_astray
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.fields import check_version
from torchrl_video.runs.folder import destined
from torchrl_video.runs.index import append_line
from torchrl_video.runs.index_reader import existing_run, list_clips
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import writable
from torchrl_video.stores.reading import readable

VERSION = 1


def publish_clips(run: str | os.PathLike[str], logger: Any) -> list[Clip]:
    """Send the clips in ``run`` that ``logger`` has not had yet, and return them.

    What was sent where is noted in the run folder, so a later job that resumes the same tracker
    run sends only what is new. If the logger fails, this warns, and the next call tries again.
    """
    if logger is None:
        raise TypeError("publish_clips needs a logger to send the clips to, got None.")
    folder, clips = existing_run(run), list_clips(run)
    destination = find_destination(logger, {}, describe=True)
    if destination.flush is not None:
        raise TypeError(
            f"A {type(logger).__name__} cannot confirm that a clip has been stored. "
            "Publish to the tracker itself, such as a SummaryWriter on the same folder."
        )
    sent, failures = send_new(folder, clips, destination)
    if failures:
        warn(
            f"{len(failures)} clip(s) were not sent, and are left for the next publish_clips. "
            f"The first was {failures[0]}",
            RuntimeWarning,
        )
    return sent


def send_new(
    folder: AnyPath, clips: Iterable[Clip], destination: Destination
) -> tuple[list[Clip], list[str]]:
    """Return the clips that were sent, and what went wrong with others."""
    written = writable(folder)
    if destination.folder is not None and is_same(destination.folder, written):
        raise ValueError(f"The logger writes into {folder} itself. Publish to another logger.")
    name = hashlib.sha256(f"{destination.identity}\0{destination.prefix}".encode()).hexdigest()
    ledger = written / "published" / f"{name[:16]}.jsonl"
    sent, failures = [], []
    with _locked(written, ledger):
        done = _sent_before(folder, ledger)
        for clip in clips:
            file = clip._identity(folder)
            if file in done or clip._is_discarded:
                continue
            try:
                send_clip(destination, replace(clip, tag=destination.name(clip.tag)))
            except Exception as error:
                failures.append(f"{file}: {type(error).__name__}: {error}")
                continue
            with uploads.lines_file(written, ledger) as own:
                append_line(own, json.dumps({"version": VERSION, "file": file}))
            release(file_of(clip))
            done.add(file)
            sent.append(clip)
    uploads.flush(written)
    return sent, failures


@contextmanager
def _locked(run: Path, ledger: Path) -> Iterator[None]:
    """Let one publisher go at a time. The lock ends with its process."""
    is_local = destined(run) == run
    lock = ledger.with_name(f"{'' if is_local else '.'}{ledger.stem}.lock")
    for path in (ledger, lock):
        if leads_astray(run, path):
            raise ValueError(f"{path} leads out of the run by a link. Remove that link.")
    ledger.parent.mkdir(parents=True, exist_ok=True)
    if is_local:
        ledger.touch()  # So that nothing is sent that could not be noted.
    with lock.open("ab") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            system.lock_file(file, wait=True)
        yield


def _sent_before(run: AnyPath, ledger: Path) -> set[str]:
    """In a store each publisher has a ledger of its own, which may still be on its way."""
    pattern, done = f"{ledger.stem}*.jsonl", set()
    for waiting in (*ledger.parent.glob(f".*/{pattern}"), *ledger.parent.glob(pattern)):
        with suppress(FileNotFoundError):
            done |= _read(waiting)
    if run != ledger.parents[1]:
        # Listed anew, since another publisher may have ended while this one waited for its turn.
        stored: list[AnyPath] = [*(readable(str(run)) / "published").glob(pattern)]
        fetch_all(stored)
        done.update(*map(_read, stored))
    return done


def _read(ledger: AnyPath) -> set[str]:
    files = set()
    for line in ledger.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # A torn line: that clip goes again.
            entry = json.loads(line)
            check_version(ledger, entry["version"], VERSION)
            files.add(entry["file"])
    return files
