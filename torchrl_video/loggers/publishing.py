"""Sends the clips of a run folder to a logger, each once."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video import system
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.routing import find_destination
from torchrl_video.loggers.sending import send_clip
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.fields import check_version
from torchrl_video.runs.index import append_line
from torchrl_video.runs.index_reader import existing_run, read_index
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import writable
from torchrl_video.stores.urls import OUTBOX, shown, url_of

VERSION = 1


def publish_clips(run: str | os.PathLike[str], logger: Any) -> list[Clip]:
    """Send the clips in ``run`` that ``logger`` has not had yet, and return them.

    What was sent where is noted in the run folder, so a later job that resumes the same tracker
    run sends only what is new. If the logger fails, this warns, and the next call tries again.
    """
    if logger is None:
        raise TypeError("publish_clips needs a logger to send the clips to, got None.")
    clips, problems = read_index(folder := existing_run(run))
    for problem in problems:
        warnings.warn(shown(problem), stacklevel=2)
    destination = find_destination(logger, {}, describe=True)
    if destination.flush is not None:
        raise TypeError(
            f"A {type(logger).__name__} cannot confirm that a clip has been stored. "
            "Publish to the tracker itself, such as a SummaryWriter on the same folder."
        )
    sent, failures = send_new(folder, clips, destination)
    if failures:
        warnings.warn(
            f"{len(failures)} clip(s) were not sent, and are left for the next publish_clips. "
            f"The first was {failures[0]}",
            RuntimeWarning,
            stacklevel=2,
        )
    return [clip._as_given() for clip in sent]


def send_new(
    folder: Path, clips: Iterable[Clip], destination: Destination
) -> tuple[list[Clip], list[str]]:
    """Return the clips that were sent, and what went wrong with others."""
    written = writable(folder)
    is_same = destination.run is not None and destination.run.samefile(folder)
    if is_same or destination.identity == url_of(written, OUTBOX):
        raise ValueError(
            f"The logger writes into {shown(folder)} itself. Publish to another logger."
        )
    name = hashlib.sha256(f"{destination.identity}\0{destination.prefix}".encode()).hexdigest()
    ledger, pattern = written / "published" / f"{name[:16]}.jsonl", f"{name[:16]}*.jsonl"
    sent, failures = [], []
    with _locked(ledger):
        own = uploads.lines_file(ledger)
        own.touch()
        # In a store each publisher has a ledger of its own, which may still be on its way.
        ledgers = {*folder.glob(f"published/{pattern}"), *ledger.parent.glob(f".*/{ledger.name}")}
        done = set().union(*map(_read, ledgers))
        for clip in clips:
            file = clip._identity(folder)
            if file in done:
                continue
            try:
                send_clip(destination, replace(clip, tag=destination.name(clip.tag)))
            except Exception as error:
                failures.append(f"{file}: {type(error).__name__}: {error}")
                continue
            append_line(own, json.dumps({"version": VERSION, "file": file}))
            done.add(file)
            sent.append(clip)
    uploads.flush(written)
    return sent, failures


@contextmanager
def _locked(ledger: Path) -> Iterator[None]:
    """Let one publisher go at a time. The lock ends with its process."""
    ledger.parent.mkdir(parents=True, exist_ok=True)
    hidden = "." * (url_of(ledger, OUTBOX) is not None)
    with ledger.with_name(f"{hidden}{ledger.stem}.lock").open("ab") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            system.lock_file(file, wait=True)
        yield


def _read(ledger: Path) -> set[str]:
    files = set()
    for line in ledger.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # A torn line: that clip goes again.
            entry = json.loads(line)
            check_version(ledger, entry["version"], VERSION)
            files.add(entry["file"])
    return files
