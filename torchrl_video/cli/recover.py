"""Finish the clips, episodes and rows that were open when a machine or a whole job was killed.

What is still being recorded is left alone. What waits for an object store is uploaded.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from torchrl_video.cli.terminal import complain, counted, progress, say
from torchrl_video.runs.drafts import sweep
from torchrl_video.runs.index_reader import existing_run
from torchrl_video.stores import uploads
from torchrl_video.stores.outbox import writable
from torchrl_video.stores.requests import StoreError
from torchrl_video.stores.urls import is_url, outboxes, url_of

if TYPE_CHECKING:
    from torchrl_video.encoder.recovery import Recovered

_KINDS = {"frame": "clip", "step": "episode", "row": "file", "state": "waiting clip"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        nargs="?",
        help="a recorder's folder or URL; leave it out for all that waits for trackers and stores",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="go on where locks cannot tell that a run has ended, and give up frames after damage",
    )


def run(options: argparse.Namespace) -> bool:
    run = options.run
    if run is not None:
        run = writable(run if is_url(run) else existing_run(run))
    sweep(run)
    finished = _finish_drafts(run, options.force)
    sent = [_upload(outbox) for outbox in (outboxes().glob("[!.]*/*/") if run is None else [run])]
    return finished and all(sent)


def _finish_drafts(run: Path | None, force: bool) -> bool:
    from torchrl_video.encoder.recovery import InUseError, find_drafts

    recovered, in_use, failed = Counter[str](), 0, 0
    for folder in progress(find_drafts(run), "draft"):
        try:
            made = _recover(folder, force)
        except (InUseError, FileNotFoundError):
            in_use += 1
        except Exception as error:
            failed += 1
            complain(f"{folder} is left as it is. {error}")
        else:
            if made is not None:
                recovered[_KINDS[made.unit]] += 1
                say(f"{made.path}: {counted(made.length, made.unit)}")
    things = [counted(count, kind) for kind, count in (recovered or {"clip": 0}).items()]
    still = f" {in_use} still being recorded." if in_use else ""
    say(f"Recovered {' and '.join(things)}.{still}")
    return not failed


def _upload(outbox: Path) -> bool:
    try:
        if sent := uploads.send_now(outbox):
            say(f"Uploaded {counted(sent, 'file')} to {url_of(outbox)}.")
    except StoreError as error:
        complain(error)
        return False
    return True


def _recover(folder: Path, force: bool) -> "Recovered | None":
    from torchrl_video.encoder.recovery import (
        finish_clip,
        finish_episode,
        finish_states,
        taken_over,
    )

    with taken_over(folder, force) as fields:
        if "manifest" in fields:
            return finish_episode(folder, fields)
        if "states" in fields:
            return finish_states(folder, fields)
        if "rows" in fields:
            from torchrl_video.adapters.torchrl.saving import finish_rows

            return finish_rows(folder, fields)
        return finish_clip(folder, fields, force)
