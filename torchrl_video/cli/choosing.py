"""Chooses the clips that stand for a run's progress in a figure."""

import argparse
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchrl_video.cli.terminal import complain, complain_of
from torchrl_video.paths import AnyPath, absolute
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.sweep import find_runs, label_runs

_PLACES = {"best": 1.0, "median": 0.5, "worst": 0.0}
_NOTABLY_SHORT = 0.9


class Series(NamedTuple):
    """A clip for each step of a figure, from one run; or a single file.

    Attributes:
        name: That of its run, if the figure has several.
    """

    name: str | None
    clips: list[Clip]


def add_choosing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        type=Path,
        nargs="+",
        help="a run folder, a folder of runs, a file or a stored episode",
    )
    parser.add_argument("--tag", help="the clips to choose from; by default the commonest tag")
    parser.add_argument("--step", type=int, help="the last step to show; by default the runs' last")
    parser.add_argument(
        "--pick",
        choices=_PLACES,
        default="median",
        help="by success and return, at each step (default: median)",
    )


def choose_series(options: argparse.Namespace) -> tuple[list[Series], list[AnyPath]]:
    """Return what is to be shown, and all files that the figure must not replace."""
    from torchrl_video.cli import inputs

    places: list[tuple[AnyPath | None, Clip | None]] = []
    read = cache(Contents)
    for source in map(absolute, options.sources):
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist.")
        if source.is_file():
            places.append(inputs.clip_of_file(source, read))
        elif inputs.is_episode(source):
            places.append((None, inputs.clip_of_episode(source, None)))
        else:
            places += [(run, None) for run in find_runs([source.resolve()])]
    runs = list(dict.fromkeys(run for run, _ in places if run is not None))
    labels = dict(zip(runs, label_runs(runs), strict=True)) if len(runs) > 1 else {}
    present = {run: _present(read(run)) for run, clip in places if run is not None and clip is None}
    chosen = _choose_in_runs(present, options) if present else {}
    series = [
        Series(labels[run].name if run in labels else None, [clip] if clip else chosen[run])
        for run, clip in places
        if clip or run in chosen
    ]
    every = [*present.values(), *(one.clips for one in series)]
    return series, [file_of(clip) for clips in every for clip in clips]


def _present(contents: Contents) -> list[Clip]:
    complain_of(contents.problems)
    return contents.present()


def _choose_in_runs(
    runs: dict[AnyPath, list[Clip]], options: argparse.Namespace
) -> dict[AnyPath | None, list[Clip]]:
    tags = Counter(clip.tag for clips in runs.values() for clip in clips)
    if not tags:
        raise ValueError(f"{next(iter(runs))} has no clips.")
    tag = tags.most_common(1)[0][0] if options.tag is None else options.tag
    if tag not in tags:
        raise ValueError(
            f"No clip has the tag {tag!r}. The tags are: {', '.join(map(repr, tags))}."
        )
    damaged: set[AnyPath | None] = set()
    while True:
        candidates = {}
        for run, clips in runs.items():
            if own := [clip for clip in clips if clip.tag == tag and clip._file not in damaged]:
                candidates[run] = _by_step(own, with_stubs=options.pick == "best")
        if not candidates:
            raise ValueError(f"No clip with the tag {tag!r} can be read.")
        shortest, steps = _shared_steps(candidates, options.step)
        steps = _spread(steps, options.clips)
        chosen: dict[AnyPath | None, list[Clip]] = {
            run: [_pick(own[_nearest(list(own), step)], options.pick) for step in steps]
            for run, own in candidates.items()
        }
        if not (more := {c._file for clips in chosen.values() for c in clips if not _opens(c)}):
            complain_of([f"{run} has no clip of {tag!r}." for run in runs if run not in chosen])
            furthest = max(max(own) for own in candidates.values())
            if options.step is None and steps[-1] < _NOTABLY_SHORT * furthest:
                complain(
                    f"{shortest} ends at step {steps[-1]:,}, so all runs are shown up to there. "
                    f"To go further, pass --step {furthest}."
                )
            return chosen
        damaged |= more


def _by_step(clips: list[Clip], with_stubs: bool) -> dict[int, list[Clip]]:
    """An unfinished episode counts if it has outlasted the finished ones of the nearest step."""
    last_parts = {(c.source, c.env_index, c.episode): c for c in clips if not c.complete}
    clips = [
        clip
        for clip in clips
        if clip._is_finished
        or clip.episode is None
        or not last_parts[clip.source, clip.env_index, clip.episode]._is_finished
    ]
    longest: dict[int, int] = {}
    for clip in clips:
        if clip._is_finished:
            longest[clip.step] = max(longest.get(clip.step, 0), clip.episode_length or 0)
    steps, by_step = sorted(longest), defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.step):
        least = longest[_nearest(steps, clip.step)] if steps else 0
        is_beside_others = with_stubs and clip.step in longest
        if clip._is_finished or is_beside_others or (clip.episode_length or 0) >= least:
            by_step[clip.step].append(clip)
    return by_step


def _shared_steps(
    runs: dict[AnyPath, dict[int, list[Clip]]], last: int | None
) -> tuple[AnyPath, list[int]]:
    """The run that ends nearest ``last``, and its steps up to there.

    By default that is the first to end, so that no run is shown beside a later stage of another.
    """
    last = min(map(max, runs.values())) if last is None else last
    ends = {run: _nearest(list(steps), last) for run, steps in runs.items()}
    run = min(runs, key=lambda run: (abs(ends[run] - last), len(runs[run])))
    return run, [step for step in runs[run] if step <= ends[run]]


def _spread(steps: list[int], limit: int) -> list[int]:
    last = min(limit, len(steps)) - 1
    return [steps[round((len(steps) - 1) * (i / last if last else 1))] for i in range(last + 1)]


def _nearest(steps: Sequence[int], step: int) -> int:
    place = bisect_left(steps, step)
    return min(steps[max(0, place - 1) : place + 1], key=lambda other: abs(other - step))


def _pick(clips: list[Clip], pick: str) -> Clip:
    """Of two in the middle it takes the better, as the gallery does."""
    return sorted(clips, key=_score)[math.ceil(_PLACES[pick] * (len(clips) - 1))]


def _score(clip: Clip) -> tuple[bool, float]:
    value = clip.episode_return
    return bool(clip.success), -math.inf if value is None or math.isnan(value) else value


def _opens(clip: Clip) -> bool:
    from torchrl_video.cli.inputs import frames_of

    try:
        return next(iter(frames_of(clip)), None) is not None
    except (OSError, ValueError) as error:
        complain(error)
        return False
