"""Make one captioned film of a run's progress, from clips at evenly spread steps."""

import argparse
import math
from collections import Counter, defaultdict
from pathlib import Path

from torchrl_video.cli.convert import check_target
from torchrl_video.cli.terminal import (
    complain,
    complain_of,
    count,
    counted,
    positive,
    progress,
    say,
)
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import Contents, file_of
from torchrl_video.runs.folder import draft_folder, make_run_folder
from torchrl_video.runs.index import existing_run

_PLACES = {"best": 1.0, "median": 0.5, "worst": 0.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument(
        "-o", "--output", type=Path, help="an mp4, webm or gif; by default reel.mp4 in the run"
    )
    parser.add_argument("--tag", help="the clips to choose from; by default the commonest tag")
    parser.add_argument("--clips", type=count, default=8, help="at most this many (default: 8)")
    parser.add_argument(
        "--pick",
        choices=_PLACES,
        default="median",
        help="by return, at each step (default: median)",
    )
    parser.add_argument(
        "--seconds", type=positive, default=6, help="at most this long each (default: 6)"
    )
    parser.add_argument("--fps", type=positive, default=30, help="of the film (default: 30)")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def run(options: argparse.Namespace) -> bool:
    contents = Contents.of(existing_run(options.run))
    complain_of(contents.problems)
    clips = contents.present()
    tags = Counter(clip.tag for clip in clips)
    if not tags:
        raise ValueError(f"{contents.run} has no clips.")
    tag = tags.most_common(1)[0][0] if options.tag is None else options.tag
    if tag not in tags:
        raise ValueError(
            f"No clip has the tag {tag!r}. The tags are: {', '.join(map(repr, tags))}."
        )
    chosen = choose([clip for clip in clips if clip.tag == tag], options.clips, options.pick)
    if not chosen:
        raise ValueError(f"No clip with the tag {tag!r} can be read.")
    target = options.output or contents.run / "reel.mp4"
    check_target(target, options.force, [file_of(clip) for clip in clips])

    from torchrl_video.cli.inputs import frames_of
    from torchrl_video.cli.reel_frames import ReelFrames
    from torchrl_video.media.draft import encode_all
    from torchrl_video.media.encoding import parse_encoding

    encoding = parse_encoding(target.suffix[1:].lower(), options.fps, {})
    reel = ReelFrames(chosen, frames_of, encoding.fps, options.seconds)
    with draft_folder(make_run_folder(target.parent)) as folder:
        frames = (frame for clip in progress(chosen, "clip") for frame in reel.frames(clip))
        draft = encode_all(folder, encoding, frames)
        assert draft is not None
        draft.seal()[0].replace(target)
    steps = f"steps {chosen[0].step:,} to {chosen[-1].step:,}"
    say(f"{target}: {counted(len(chosen), 'clip')} of {tag!r}, {steps}")
    return True


def choose(clips: list[Clip], limit: int, pick: str) -> list[Clip]:
    """One clip from each of ``limit`` steps, the first and last among them."""
    while True:
        by_step = defaultdict(list)
        for clip in clips:
            by_step[clip.step].append(clip)
        steps, last = sorted(by_step), min(limit, len(by_step)) - 1
        places = [round((len(steps) - 1) * (i / last if last else 1)) for i in range(last + 1)]
        chosen = [_pick(by_step[steps[place]], pick) for place in places]
        damaged = [clip.path for clip in chosen if not _opens(clip)]
        if not damaged:
            return chosen
        clips = [clip for clip in clips if clip.path not in damaged]


def _pick(clips: list[Clip], pick: str) -> Clip:
    """An unfinished episode counts if it has outlasted the finished ones."""
    longest = max((clip.episode_length or 0 for clip in clips if clip.complete), default=0)
    fair = [clip for clip in clips if clip.complete or (clip.episode_length or 0) >= longest]
    ranked = sorted(clips if pick == "best" else fair, key=_score)
    return ranked[round(_PLACES[pick] * (len(ranked) - 1))]


def _score(clip: Clip) -> float:
    value = clip.episode_return
    return -math.inf if value is None or math.isnan(value) else value


def _opens(clip: Clip) -> bool:
    from torchrl_video.cli.inputs import frames_of

    try:
        return next(iter(frames_of(clip)), None) is not None
    except (OSError, ValueError) as error:
        complain(error)
        return False
