"""Finish the clips that were open when a machine or a whole job was killed.

Clips that are still being recorded are left alone.
"""

import argparse

from torchrl_video.cli.terminal import complain, counted, progress, say
from torchrl_video.runs.index import existing_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        nargs="?",
        help="a run folder; leave it out for the clips that were to go to a tracker",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="go on without file locks, and give up frames after damage",
    )


def run(options: argparse.Namespace) -> bool:
    from torchrl_video.encoder.recovery import InUseError, find_drafts, recover

    drafts = find_drafts(None if options.run is None else existing_run(options.run))
    recovered = in_use = failed = 0
    for folder in progress(drafts, "clip"):
        try:
            clip = recover(folder, options.force)
        except (InUseError, FileNotFoundError):
            in_use += 1
        except Exception as error:
            failed += 1
            complain(f"{folder} is left as it is. {error}")
        else:
            if clip is not None:
                recovered += 1
                say(f"{clip.path}: {counted(clip.num_frames, 'frame')}")
    still = f" {in_use} still being recorded." if in_use else ""
    say(f"Recovered {counted(recovered, 'clip')}.{still}")
    return not failed
