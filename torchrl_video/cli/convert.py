"""Turn a .pt, memmap or video file, or a stored episode, into mp4, webm or gif.

Given a run folder, also one of TorchRL's own, it converts each clip that the run lacks in that
format. Nothing but tensors is ever unpickled, and no source is changed.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video.cli.terminal import (
    EXPECTED_ERRORS,
    complain,
    complain_of,
    counted,
    positive,
    progress,
    say,
)
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.contents import Contents, file_of
from torchrl_video.runs.folder import draft_folder, make_run_folder, place_of, publish

_FORMATS = ("mp4", "webm", "gif")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", type=Path, help="a file, an episode, a dataset or a run folder"
    )
    parser.add_argument(
        "target",
        metavar="TARGET",
        type=Path,
        nargs="?",
        help="a file, or a run folder for many; by default beside the source",
    )
    parser.add_argument("-o", "--output", type=Path, help="the same as TARGET")
    parser.add_argument("--format", choices=_FORMATS, help="by default TARGET's suffix, else mp4")
    parser.add_argument("--fps", type=positive, help="by default the source's, else 30")
    parser.add_argument("--crf", type=positive, help="the quality; lower is better and larger")
    parser.add_argument(
        "--shape", type=frame_shape, metavar="C,H,W", help="of a frame in a memmap of TorchRL's"
    )
    parser.add_argument("--key", help="the images of a stored episode; by default the first")
    parser.add_argument("--force", action="store_true", help="replace TARGET if it is a file")


def frame_shape(text: str) -> tuple[int, ...]:
    sides = tuple(int(side) for side in text.replace("x", ",").split(","))
    if len(sides) < 2 or min(sides) < 1:
        raise ValueError(text)
    return (3, *sides)[-3:]


def run(options: argparse.Namespace) -> bool:
    source = options.source.expanduser().absolute()
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist.")
    from torchrl_video.cli import footage

    target = options.target or options.output
    if source.is_file():
        _convert_one(footage.clip_of_file(source), target, source, options)
    elif footage.is_episode(source):
        clip = footage.clip_of_episode(source, options.key)
        _convert_one(clip, target, Path(source.name).absolute(), options)
    else:
        return _convert_all(source, target or source, options)
    return True


def check_target(target: Path, force: bool, sources: list[Path]) -> None:
    if target.exists() and any(source.exists() and target.samefile(source) for source in sources):
        raise ValueError(f"{target} is a source. Name another target, or another --format.")
    if target.exists() and not force:
        raise FileExistsError(f"{target} exists. Name another target, or pass --force.")


def _convert_one(clip: Clip, target: Path | None, like: Path, options: argparse.Namespace) -> None:
    beside = like.with_suffix(f".{options.format or 'mp4'}")
    target = beside if target is None else target / beside.name if target.is_dir() else target
    suffix = target.suffix[1:].lower()
    if suffix not in _FORMATS or options.format not in (None, suffix):
        wanted = f".{options.format}" if options.format else ".mp4, .webm or .gif"
        raise ValueError(f"The target {target} must end in {wanted}.")
    check_target(target, options.force, [file_of(clip)])
    with draft_folder(make_run_folder(target.parent)) as folder:
        made = _encode(clip, folder / f"video.{suffix}", options)
        file_of(made).replace(target)
    say(f"{target}: {counted(made.num_frames, 'frame')}")


def _convert_all(source: Path, target: Path, options: argparse.Namespace) -> bool:
    from torchrl_video.cli import footage

    if target.suffix[1:] in _FORMATS:
        raise ValueError(
            f"{source} holds many clips, so the target must be a folder. "
            "For one film of them, use reel."
        )
    contents, suffix = Contents.of(source), f".{options.format or 'mp4'}"
    complain_of(contents.problems)
    clips = [clip for clip in contents.clips if clip.path not in contents.missing]
    episodes = sorted(folder for folder in source.glob("episodes/[!.]*") if folder.is_dir())
    if not clips and not episodes:
        raise ValueError(f"{source} has no clips under videos/, and no stored episodes.")
    run, converted, failed = make_run_folder(target), 0, 0
    items: list[Path | Clip] = [*episodes, *clips]
    for number, item in enumerate(progress(items, "clip")):
        try:
            if isinstance(item, Clip):
                clip, wanted = item, run / file_of(item).relative_to(source).with_suffix(suffix)
            else:
                clip = replace(
                    footage.clip_of_episode(item, options.key),
                    tag=options.key or "episode",
                    step=number,
                )
                wanted = place_of(run, clip, suffix)
            if not wanted.exists():
                with draft_folder(run) as folder:
                    made = _encode(clip, folder / f"video{suffix}", options)
                    publish(run, file_of(made), made, wanted)
                converted += 1
        except EXPECTED_ERRORS as error:
            failed += 1
            complain(error)
    left = f" {failed} failed." if failed else ""
    say(f"Converted {counted(converted, 'clip')} into {run / 'videos'}.{left}")
    return not failed


def _encode(clip: Clip, path: Path, options: argparse.Namespace) -> Clip:
    from torchrl_video.cli.footage import frames_of
    from torchrl_video.media.draft import encode_all
    from torchrl_video.media.encoding import parse_encoding

    quality: dict[str, Any] = {} if options.crf is None else {"crf": f"{options.crf:g}"}
    encoding = parse_encoding(path.suffix[1:], options.fps or clip.fps, quality)
    frames = progress(frames_of(clip, options.shape), "frame", clip.num_frames or None)
    draft = encode_all(path.parent, encoding, frames)
    if draft is None:
        raise ValueError(f"{clip.path} holds no frames.")
    path, count = draft.seal()
    rewards = clip._reward_bytes() if count == clip.num_frames else None
    return replace(
        clip, path=path, num_frames=count, fps=encoding.fps, _rewards=rewards, _bare=None
    )
