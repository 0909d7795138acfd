"""Draw the clips of a run that wait as states, or draw one clip again.

A MuJoCo clip needs nothing but its run. Any other needs its function, which no run holds.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchrl_video._records import changed
from torchrl_video.cli.targets import check_target
from torchrl_video.cli.terminal import EXPECTED_ERRORS, complain, complain_of, count, counted, say
from torchrl_video.paths import AnyPath, absolute
from torchrl_video.runs.clip import file_of
from torchrl_video.runs.drafts import JOB_FILE, draft_folder
from torchrl_video.runs.folder import make_run_folder, publish, put_file
from torchrl_video.runs.names import safe_path
from torchrl_video.runs.results import Results
from torchrl_video.runs.sweep import find_runs
from torchrl_video.scenes.gl import NoOpenGL
from torchrl_video.states.files import SUFFIX, read_states, states_file
from torchrl_video.states.waiting import ContentsWithWaiting, described_in
from torchrl_video.stores.outbox import writable
from torchrl_video.stores.reading import readable

if TYPE_CHECKING:
    from torchrl_video.cli.drawing import Artist


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", type=Path, help="a run, a folder of runs, or a clip's file"
    )
    parser.add_argument("--camera", metavar="NAME", help="one of the MuJoCo model's, or a number")
    parser.add_argument("--width", type=count, metavar="W", help="of one env's picture")
    parser.add_argument("--height", type=count, metavar="H")
    parser.add_argument(
        "--draw", metavar="MODULE:FUNCTION", help="what the recorder was given as render_later"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="for one clip; by default <name>-again"
    )
    parser.add_argument("--force", action="store_true", help="replace that file")


def run(options: argparse.Namespace) -> bool:
    from torchrl_video.cli.drawing import Artist

    if not (source := absolute(options.source)).exists():
        raise FileNotFoundError(f"{source} does not exist.")
    artist = Artist(_imported(options.draw), options.camera, options.height, options.width)
    if source.is_file():
        _draw_again(source, artist, options)
        return True
    if options.output is not None:
        raise ValueError("--output is for one clip. Those of a run go into the run.")
    outcomes = [done for run in find_runs([source]) for done in _draw_waiting(run, artist)]
    failed = f" {outcomes.count(False)} still wait." if not all(outcomes) else ""
    say(f"Drew {counted(sum(outcomes), 'clip')}.{failed}")
    if not outcomes:
        say("None waits. To draw one again, name its file.")
    return all(outcomes)


def _imported(name: str | None) -> Callable[[Any], Any] | None:
    if name is None:
        return None
    sys.path.insert(0, os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"--draw {name} is no MODULE:FUNCTION that can be imported: {error}."
        ) from error
    if not callable(found):
        raise TypeError(f"--draw {name} is a {type(found).__name__}, and no function.")
    return found  # type: ignore[no-any-return]


def _draw_waiting(run: AnyPath, artist: "Artist") -> list[bool]:
    in_use, failures = _recover(writable(str(run)))
    contents = ContentsWithWaiting(readable(str(run)))
    complain_of(contents.problems)
    outcomes = [False] * failures
    for clip in Results(contents.run, contents.clips).clips:
        if (file := file_of(clip)) in contents.waiting and clip.id not in in_use:
            try:
                _draw_into(contents.run, file, clip.step, artist)
            except NoOpenGL:
                raise
            except EXPECTED_ERRORS as error:
                complain(f"{file} was not drawn. {error}")
                outcomes.append(False)
            else:
                outcomes.append(True)
    return outcomes


def _recover(run: Path) -> tuple[set[str], int]:
    """Take the states out of dead drafts. Return the ids of those that stay, and the failures."""
    from torchrl_video.encoder import recovery

    in_use, failures = set(), 0
    for folder in recovery.find_drafts(run):
        if (description := described_in(folder / JOB_FILE)) is not None:
            try:
                with recovery.taken_over(folder, force=False) as fields:
                    recovery.finish_states(folder, fields)
            except (recovery.InUseError, FileNotFoundError):
                in_use.add(description.clip.id)
            except (recovery.MaybeInUseError, *EXPECTED_ERRORS) as error:
                in_use.add(description.clip.id)
                complain(f"{folder} is left as it is. {error}")
                failures += 1
    return in_use, failures


def _draw_into(run: AnyPath, file: AnyPath, step: int, artist: "Artist") -> None:
    states, written = read_states(file), make_run_folder(str(run))
    described = states.description
    with draft_folder(written) as folder:
        for video, name in artist.draw(run, states, folder, described.format):
            wanted = written / safe_path(name, f".{described.format}") if name else None
            made = publish(written, Path(file_of(video)), changed(video, step=step), wanted)
            say(f"{file_of(made)}: {counted(made.num_frames, 'frame')}")


def _draw_again(source: AnyPath, artist: "Artist", options: argparse.Namespace) -> None:
    run, file = (source.parent.parent, source) if source.suffix == SUFFIX else _states_of(source)
    states = read_states(file)
    target = absolute(options.output or Path(f"{source.stem}-again.{states.description.format}"))
    check_target(target, options.force, [source])
    with draft_folder(make_run_folder(target.parent)) as folder:
        videos = [video for video, _ in artist.draw(run, states, folder, target.suffix[1:].lower())]
        for video in videos:
            camera = video.tag.removeprefix(states.description.clip.tag).replace("/", "-")
            own = target.with_name(safe_path(target.stem + camera, target.suffix).name)
            check_target(own, options.force, [source])
            put_file(Path(file_of(video)), own)
            say(f"{own}: {counted(video.num_frames, 'frame')}")


def _states_of(video: AnyPath) -> tuple[AnyPath, AnyPath]:
    """A further camera has added its number to the clip's id."""
    from torchrl_video.cli.inputs import clip_of_file

    run, clip = clip_of_file(video)
    for name in (clip.id, clip.id.rpartition(".")[0]):
        if run is not None and (file := states_file(run, name)).is_file():
            return run, file
    raise ValueError(
        f"{video} has no states in its run, so it cannot be drawn again. Record with render_later."
    )
