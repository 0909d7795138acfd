"""Delete videos and stored episodes of a run, and keep their outcomes.

Without --yes it only lists them. Files that this package has not recorded are never deleted.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from torchrl_video.cli import fields
from torchrl_video.cli.targets import hint_of_runs
from torchrl_video.cli.terminal import complain_of, count, counted, print_table, say
from torchrl_video.cli.wholes import as_wholes
from torchrl_video.episode_files.clips import clips_of
from torchrl_video.episode_files.manifest import NAME, Manifest
from torchrl_video.episode_files.names import FOLDER, episode_folders
from torchrl_video.paths import AnyPath, fetch_all, name_in
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import index_clip, make_run_folder
from torchrl_video.runs.index_reader import existing_run, read_index
from torchrl_video.runs.labels import subject_of
from torchrl_video.runs.outcomes import Outcomes
from torchrl_video.stores.outbox import IN_PARTS
from torchrl_video.stores.requests import request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    fields.add_where(parser, "delete")
    parser.add_argument(
        "--keep-last", type=count, metavar="N", help="of those, spare the newest N of each tag"
    )
    parser.add_argument("--yes", action="store_true", help="delete them, which cannot be undone")


def run(options: argparse.Namespace) -> bool:
    top = existing_run(options.run)
    if hint := hint_of_runs(top):
        raise ValueError(f"{top} is no run.{hint}")
    videos, problems = read_index(top)
    stored = _stored(top, problems)
    recorded = [*videos, *(clip._at(folder) for folder, own in stored.items() for clip in own)]
    outcomes = Outcomes(top, recorded)
    wholes, _ = as_wholes(outcomes, recorded)
    present = [clip for clip in wholes if (file := file_of(clip)) in stored or file.is_file()]
    complain_of(problems + list(outcomes.problems))
    if outcomes.labels.problems and options.where:
        raise ValueError("Some labels cannot be read, so --where might choose wrongly. Mend them.")
    chosen = _but_last(fields.passing(present, options.where), options.keep_last)
    cameras = Counter(map(file_of, chosen))  # A stored episode goes only if all of its do.
    sizes = {
        path: sum(file.stat().st_size for file in (path.iterdir() if path in stored else [path]))
        for path, number in cameras.items()
        if path not in stored or number == len(stored[path])
    }
    if not sizes:
        say("Nothing is chosen. Only what this package has recorded can be pruned.")
        return True
    rows = [(_size(size), name_in(top, path)) for path, size in sizes.items()]
    print_table([("SIZE", "FILE"), *rows], [True, False])
    for path in sizes if options.yes else ():
        _delete(path)
        if path in stored:  # Its ledger may be missing, and then only an index has its outcome.
            folder = make_run_folder(options.run)
            for n, clip in enumerate(stored[path]):
                outcome = replace(clip, _rewards=None, _curves={}, _pictures=None)
                index_clip(folder, outcome, folder / FOLDER / path.name / f"deleted-{n}.mp4")
    episodes = len(sizes.keys() & stored.keys())
    what = f"{counted(len(sizes) - episodes, 'video')} and {counted(episodes, 'stored episode')}"
    what += f", of {_size(sum(sizes.values()))}"
    say(f"Deleted {what}." if options.yes else f"With --yes, this deletes {what}.")
    return True


def _stored(run: AnyPath, problems: list[str]) -> dict[AnyPath, list[Clip]]:
    """The clips of each one's cameras, by its folder."""
    found, folders = {}, episode_folders(run / FOLDER)
    fetch_all(folder / NAME for folder in folders)
    for folder in folders:
        try:
            if folder.is_symlink() or leads_astray(run, folder):
                raise ValueError(astray(folder))
            own = {NAME, IN_PARTS, *Manifest.read(folder).files}
            if other := {file.name for file in folder.iterdir()} - own:
                raise ValueError(f"{folder} is left alone, as {min(other)} is no part of it.")
        except ValueError as error:
            problems.append(str(error))
        else:
            found[folder] = clips_of(folder)
    return found


def _but_last(clips: list[Clip], spared: int | None) -> list[Clip]:
    """The copies and parts of an episode stay or go together, and are as old as the first."""
    subjects: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for clip in clips:
        subjects[clip.tag][subject_of(clip)] = None
    newest = {tag: set([*own][::-1][: spared or 0]) for tag, own in subjects.items()}
    return [clip for clip in clips if subject_of(clip) not in newest[clip.tag]]


def _delete(path: AnyPath) -> None:
    if not isinstance(path, Path):
        # One by one, since a store's own rm takes a name such as run[1] for a pattern.
        for file in [path] if path.is_file() else sorted(path.iterdir(), key=_in_deleting_order):
            request(str(file), lambda store, key: store.rm_file(key))
    elif path.is_dir():
        with draft_folder(path.parent) as trash:  # So that no reader finds half an episode.
            path.rename(trash / path.name)
    else:
        path.unlink(missing_ok=True)


def _in_deleting_order(file: AnyPath) -> tuple[bool, bool]:
    """Readers pass over an episode that has the mark and no manifest."""
    return file.name == IN_PARTS, file.name != NAME


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
