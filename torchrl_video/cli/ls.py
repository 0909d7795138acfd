"""List the clips of a run, oldest first."""

import argparse
import json

from torchrl_video.cli.terminal import complain, complain_of, print_table
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import Contents, file_of
from torchrl_video.runs.fields import describe
from torchrl_video.runs.index import existing_run

_HEADER = ("TAG", "STEP", "ENV", "EPISODE", "RETURN", "LENGTH", "OUTCOME", "FRAMES", "FILE")
_TEXTS = ("TAG", "OUTCOME", "FILE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--tag", help="list only the clips with this tag")
    parser.add_argument("--json", action="store_true", help="print a JSON list of the clips")


def run(options: argparse.Namespace) -> bool:
    contents = Contents.of(existing_run(options.run))
    clips = [clip for clip in contents.clips if options.tag in (None, clip.tag)]
    if options.json:
        entries = [
            {"path": str(clip.path), **describe(clip), "missing": clip.path in contents.missing}
            for clip in clips
        ]
        print(json.dumps(entries, indent=2))
    elif clips:
        rows = [_HEADER, *(_row(clip, contents) for clip in clips)]
        print_table(rows, [name not in _TEXTS for name in _HEADER])
    if not clips:
        tagged = "" if options.tag is None else f" with the tag {options.tag!r}"
        complain(f"{contents.run} has no clips{tagged}.")
    complain_of(contents.problems)
    return True


def _row(clip: Clip, contents: Contents) -> list[str]:
    earned = None if clip.episode_return is None else f"{clip.episode_return:.6g}"
    file = (
        f"{file_of(clip).relative_to(contents.run)}{' (missing)' * (clip.path in contents.missing)}"
    )
    about = (clip.env_index, clip.episode, earned, clip.episode_length, clip._outcome)
    cells = (clip.tag, clip.step, *about, clip.num_frames or None, file)
    return ["-" if cell is None else str(cell) for cell in cells]
