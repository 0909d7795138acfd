"""Make one captioned film of progress, from clips at evenly spread steps.

Several runs or files play side by side.
"""

import argparse
from pathlib import Path

from torchrl_video.cli.choosing import add_choosing_arguments, choose_series
from torchrl_video.cli.targets import check_target, default_target
from torchrl_video.cli.terminal import count, counted, positive, progress, say
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import make_run_folder, put_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choosing_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help="an mp4, webm or gif; by default reel.mp4 in the run"
    )
    parser.add_argument("--clips", type=count, default=8, help="at most this many (default: 8)")
    parser.add_argument(
        "--seconds", type=positive, default=6, help="at most this long each (default: 6)"
    )
    parser.add_argument("--fps", type=positive, default=30, help="of the film (default: 30)")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def run(options: argparse.Namespace) -> bool:
    series, sources = choose_series(options)
    target = options.output or default_target(options.sources[0], "reel.mp4")
    check_target(target, options.force, sources)

    from torchrl_video.cli.reel_frames import ReelFrames
    from torchrl_video.media.draft import encode_all
    from torchrl_video.media.encoding import parse_encoding

    encoding = parse_encoding(target.suffix[1:].lower(), options.fps, {})
    reel = ReelFrames(series, encoding.fps, options.seconds)
    with draft_folder(make_run_folder(target.parent)) as folder:
        scenes = progress(range(reel.num_scenes), "clip")
        draft = encode_all(folder, encoding, (f for scene in scenes for f in reel.frames(scene)))
        assert draft is not None
        put_file(draft.seal()[0], target)
    clips = [clip for one in series for clip in one.clips]
    steps = f"steps {min(c.step for c in clips):,} to {max(c.step for c in clips):,}"
    steps = "pending" if all(clip.pending for clip in clips) else steps
    say(f"{target}: {counted(len(clips), 'clip')} of {clips[0].tag!r}, {steps}")
    return True
