"""Turn a video, tensor file or stored episode into mp4, webm or gif; trim, crop or resize it.

Given a run folder, also one of TorchRL's own, it converts each clip that the run lacks in that
format. Nothing but tensors is ever unpickled, and no source is changed.
"""

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchrl_video.cli.editing import Edit, add_editing_arguments
from torchrl_video.cli.targets import check_target, hint_of_runs
from torchrl_video.cli.terminal import (
    EXPECTED_ERRORS,
    complain_of,
    counted,
    positive,
    progress,
    say,
)
from torchrl_video.episode_files.names import episode_folders
from torchrl_video.media.encoding import FORMATS, parse_encoding
from torchrl_video.paths import AnyPath, absolute, is_same, name_in
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import index_clip, make_run_folder, publish, put_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", type=Path, help="a file, an episode, a dataset or a run folder"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "target",
        metavar="TARGET",
        type=Path,
        nargs="?",
        help="a file, or a run folder for many; by default beside the source",
    )
    where.add_argument("-o", "--output", type=Path, help="the same as TARGET")
    parser.add_argument("--format", choices=FORMATS, help="by default TARGET's suffix, else mp4")
    parser.add_argument(
        "--fps", type=positive, help="play the same frames at this rate; by default the source's"
    )
    parser.add_argument(
        "--crf", type=int, choices=range(1, 52), metavar="1..51", help="lower is better, and larger"
    )
    parser.add_argument(
        "--shape", type=frame_shape, metavar="C,H,W", help="of a frame in a memmap of TorchRL's"
    )
    parser.add_argument("--key", help="the images of a stored episode; by default the first")
    add_editing_arguments(parser)
    parser.add_argument("--force", action="store_true", help="replace TARGET if it is a file")


def frame_shape(text: str) -> tuple[int, ...]:
    sides = tuple(int(side) for side in text.replace("x", ",").split(","))
    shape = (3, *sides)[-3:]
    if len(sides) < 2 or min(sides) < 1 or shape[0] not in (1, 3):
        raise argparse.ArgumentTypeError(f"must be C,H,W with 1 or 3 channels, got {text}")
    return shape


def run(options: argparse.Namespace) -> bool:
    source = absolute(options.source)
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist.")
    from torchrl_video.cli import inputs

    target = options.target or options.output
    if source.is_file():
        _convert_file(source, target, options)
    elif inputs.is_episode(source):
        clip = inputs.clip_of_episode(source, options.key)
        _write(clip, _target_of(Path(source.name), target, options.format), options)
    else:
        return _convert_all(source, target or source, options)
    return True


def _target_of(source: AnyPath, target: AnyPath | None, format: str | None) -> AnyPath:
    beside = source.with_suffix(f".{format or 'mp4'}")
    if target is None:
        return beside
    if target.is_dir() or not target.suffix:
        return target / beside.name
    if target.suffix[1:].lower() not in ([format] if format else FORMATS):
        wanted = f".{format}" if format else ".mp4, .webm or .gif"
        raise ValueError(f"The target {target} must end in {wanted}.")
    return target


def _convert_file(source: AnyPath, target: AnyPath | None, options: argparse.Namespace) -> None:
    """An unedited copy that lands among its own run's clips is indexed as one."""
    from torchrl_video.cli.inputs import clip_of_file

    (run, clip), target = clip_of_file(source), _target_of(source, target, options.format)
    made = _write(clip, target, options)
    if run is not None and not any(Edit.of(options)) and absolute(target).parent == source.parent:
        written, name = make_run_folder(run), name_in(run, file_of(clip).with_name(target.name))
        index_clip(written, replace(made, _original=clip._identity(run)), written / name)


def _write(clip: Clip, target: AnyPath, options: argparse.Namespace) -> Clip:
    check_target(target, options.force, [file_of(clip)])
    with draft_folder(make_run_folder(target.parent)) as folder:
        made = _encode(clip, folder, target.suffix[1:].lower(), options)
        put_file(Path(file_of(made)), target)
    say(f"{target}: {counted(made.num_frames, 'frame')}")
    return made


def _convert_all(source: AnyPath, target: AnyPath, options: argparse.Namespace) -> bool:
    if target.suffix[1:].lower() in FORMATS:
        raise ValueError(
            f"{source} holds many clips, so the target must be a folder. "
            "For one film of them, use reel."
        )
    edit = Edit.of(options)
    if any(edit) and is_same(target, source):
        raise ValueError(f"Edited clips would mix with those of {source}. Name another folder.")
    clips, problems = _originals(source, options.key)
    if not clips and not problems:
        raise ValueError(
            f"{source} has no clips under videos/, and no stored episodes.{hint_of_runs(source)}"
        )
    run, format = make_run_folder(target), options.format or "mp4"
    target = absolute(target)
    done, converted = _playable_in(target, format), 0
    is_in_place = is_same(target, source)
    for clip in progress(clips, "clip"):
        file = Path(name_in(source, file_of(clip)))
        original = clip._identity(source) if is_in_place else str(file_of(clip).resolve())
        original += f" {tuple(edit)}" if any(edit) else ""
        if original in done:
            continue
        try:
            with draft_folder(run) as folder:
                made = replace(_encode(clip, folder, format, options), _original=original)
                wanted = run / file.with_suffix(f".{format}") if file.parts[0] == "videos" else None
                publish(run, Path(file_of(made)), made, wanted)
            converted += 1
        except EXPECTED_ERRORS as error:
            problems.append(str(error))
    complain_of(problems)
    left = f" {len(problems)} failed." if problems else ""
    say(f"Converted {converted} of {counted(len(clips), 'clip')} into {target / 'videos'}.{left}")
    return not problems


def _originals(source: AnyPath, key: str | None) -> tuple[list[Clip], list[str]]:
    """The stored episodes and clips of a folder, without their copies; and damaged episodes."""
    from torchrl_video.cli.inputs import clip_of_episode

    contents, problems = Contents(source), []
    contents.check_is_known()
    complain_of(contents.problems)
    clips = []
    for number, folder in enumerate(episode_folders(source / "episodes")):
        try:
            clip = clip_of_episode(folder, key)
            if leads_astray(source, file_of(clip)):
                raise ValueError(astray(file_of(clip)))
            clips.append(replace(clip, tag=key or "episode", step=number))
        except ValueError as error:
            problems.append(str(error))
    clips += [clip for clip in contents.clips if clip._file not in contents.missing]
    oldest = {clip._identity(source): clip for clip in reversed(clips)}
    return list(reversed(oldest.values())), problems


def _playable_in(run: AnyPath, format: str) -> set[str]:
    """The identities of the clips that a run has in this format, in a form that browsers play."""
    from torchrl_video.media.playback import plays_in_browsers

    found = set()
    for clip in Contents(run).clips:
        with suppress(OSError, ValueError):
            if file_of(clip).suffix[1:] == format and plays_in_browsers(file_of(clip)):
                found.add(clip._identity(run))
    return found


def _encode(clip: Clip, folder: Path, format: str, options: argparse.Namespace) -> Clip:
    from torchrl_video.cli.inputs import frames_of
    from torchrl_video.media.draft import encode_all

    quality = {} if options.crf is None else {"crf": options.crf}
    encoding = parse_encoding(format, options.fps or clip.fps, quality)
    edit = Edit.of(options)
    frames = progress(frames_of(clip, options.shape), "frame", clip.num_frames or None)
    draft = encode_all(folder, encoding, map(edit.shaped, edit.trimmed(clip, frames)))
    assert draft is not None
    path, count = draft.seal()
    if (edit.start or edit.end) and count != clip.num_frames:
        clip = replace(clip, complete=False, _has_ended=clip._is_finished)
    clip = clip._with_curves_loaded() if count == clip.num_frames else clip._without_curves()
    return replace(clip, num_frames=count, fps=encoding.fps, _bare=None)._at(path)
