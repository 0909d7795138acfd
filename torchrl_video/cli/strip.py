"""Make a PNG of frames side by side, with a row for each clip.

A run gives its last step, or with --clips several evenly spread ones. Where steps are
no evaluations, as in training, each row stands for a range of them.
"""

import argparse
from pathlib import Path

from torchrl_video.cli.choosing import add_choosing_arguments, choose_series
from torchrl_video.cli.editing import Edit, Moment, add_editing_arguments
from torchrl_video.cli.targets import check_target, default_target
from torchrl_video.cli.terminal import count, counted, progress, say
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import make_run_folder, put_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choosing_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, help="by default strip.png in the run")
    parser.add_argument("--clips", type=count, default=1, help="rows for each run (default: 1)")
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--frames", type=count, default=6, help="this many, from first to last (default: 6)"
    )
    which.add_argument(
        "--at", type=moments, metavar="FRAMES", help="these frames or times, as in 0,10,1.5s"
    )
    add_editing_arguments(parser)
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument("--label", action="append", help="the text of a row; once for each")
    labels.add_argument("--no-labels", action="store_true", help="draw no text")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def moments(text: str) -> list[Moment]:
    return [Moment.parse(part) for part in text.split(",")]


def run(options: argparse.Namespace) -> bool:
    from torchrl_video.cli import strip_picture

    if options.at and (options.start or options.end):
        raise ValueError("--at chooses the frames by itself. Leave out --start and --end.")
    series, sources = choose_series(options)
    target = options.output or default_target(options.sources[0], "strip.png")
    if target.suffix.lower() != ".png":
        raise ValueError(f"The output {target} must end in .png.")
    check_target(target, options.force, sources)
    clips = [(one.name, *row) for one in series for row in zip(one.clips, one.notes, strict=True)]
    labels = options.label or [strip_picture.label_of(*row) for row in clips]
    if len(labels) != len(clips):
        raise ValueError(f"There are {counted(len(clips), 'row')}. Pass one --label for each.")
    rows = [
        strip_picture.stills(clip, Edit.of(options), options.at or options.frames)
        for _, clip, _ in progress(clips, "clip")
    ]
    is_sized = options.width or options.height
    picture = strip_picture.draw(rows, None if options.no_labels else labels, not is_sized)
    with draft_folder(make_run_folder(target.parent)) as folder:
        picture.save(folder / "strip.png")
        put_file(folder / "strip.png", target)
    shown = f"{counted(len(rows), 'row')} of {clips[0][1].tag!r}"
    say(f"{target}: {shown}, {picture.width}x{picture.height} pixels")
    return True
