"""List the clips of a run, or of the runs beneath a folder, oldest first."""

import argparse
import json
from typing import Any

from torchrl_video.cli import fields
from torchrl_video.cli.terminal import cell, complain, complain_of, print_table
from torchrl_video.paths import AnyPath, name_in
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.fields import describe
from torchrl_video.runs.index_reader import existing_run
from torchrl_video.runs.results import Results, standing
from torchrl_video.runs.sweep import find_runs
from torchrl_video.states.waiting import ContentsWithWaiting

_ALWAYS = ("tag", "step", "env", "episode", "return", "length", "outcome", "frames")
_IF_SEVERAL = ("host", "rank", "worker")
_IF_ANY = ("seed", "success", "standing")
_LONGEST_TEXT = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or a folder of them")
    parser.add_argument("--tag", help="list only the clips with this tag")
    fields.add_where(parser, "list")
    parser.add_argument("--sort", metavar="FIELD", help="a column, or a name in info_keys")
    parser.add_argument("--reverse", action="store_true", help="put the highest or newest first")
    parser.add_argument("--json", action="store_true", help="print a JSON list of the clips")


def run(options: argparse.Namespace) -> bool:
    top = existing_run(options.run)
    runs = [ContentsWithWaiting(run) for run in find_runs([top])]
    results = [Results(contents.run, contents.clips) for contents in runs]
    gone = {path for contents in runs for path in contents.missing}
    everyone = [clip for own in results for clip in own.clips if clip._file not in gone]
    waiting = {path for contents in runs for path in contents.waiting}
    clips = [c for c in fields.passing(everyone, options.where) if options.tag in (None, c.tag)]
    if options.sort is not None:
        clips = fields.sort(clips, fields.getter(options.sort, everyone), options.reverse)
    elif options.reverse:
        clips.reverse()
    if options.json:
        print(json.dumps([_entry(clip, waiting) for clip in clips], indent=2))
    elif clips:
        _print(clips, everyone, waiting, top)
    if not clips:
        tagged = "" if options.tag is None else f" with the tag {options.tag!r}"
        passing = " that pass --where" * bool(options.where)
        when = " An open clip appears when its recorder is dumped or closed." * (not everyone)
        complain(f"{top} has no clips{tagged}{passing}.{when}")
    problems = [problem for contents in runs for problem in contents.problems]
    complain_of(problems + [problem for own in results for problem in own.problems])
    return True


def _entry(clip: Clip, waiting: set[AnyPath]) -> dict[str, Any]:
    judged = {"counted": clip.counted, "pending": clip.pending, "standing": standing(clip)}
    judged |= {} if clip._has_step else {"step": None}
    file = file_of(clip)
    return {"path": str(file), **describe(clip), **judged, "waiting": file in waiting}


def _print(clips: list[Clip], everyone: list[Clip], waiting: set[AnyPath], top: AnyPath) -> None:
    columns = {}
    for name, get in fields.FIELDS.items():
        values = set(map(get, everyone)) if name in (*_IF_SEVERAL, *_IF_ANY) else set()
        is_of_use = values - {None, "counted"} if name in _IF_ANY else len(values - {""}) > 1
        if name in _ALWAYS or is_of_use:
            columns[name.upper()] = list(map(get, clips))
    for name in (name for name in fields.info_names(clips) if name != "discard"):
        title = fields.INFO + name if name.lower() in fields.FIELDS else name
        columns[title] = [_shortened(clip.info.get(name)) for clip in clips]
    columns["FILE"] = [
        name_in(top, file) + " (waiting)" * (file in waiting) for file in map(file_of, clips)
    ]
    rows = [list(columns), *zip(*(map(cell, values) for values in columns.values()), strict=True)]
    print_table(rows, [not any(isinstance(v, str | bool) for v in c) for c in columns.values()])


def _shortened(value: Any) -> Any:
    is_long = isinstance(value, str) and len(value) > _LONGEST_TEXT
    return f"{value[: _LONGEST_TEXT - 3]}..." if is_long else value
