"""Chooses the clips that stand for a run's progress in a figure."""

import argparse
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchrl_video.cli import fields
from torchrl_video.cli.terminal import complain, complain_of
from torchrl_video.episode_files.contents import Watchable
from torchrl_video.episode_files.manifest import NAME
from torchrl_video.paths import AnyPath, absolute
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.results import Results, standing
from torchrl_video.runs.settings import label_runs
from torchrl_video.runs.sweep import find_runs, in_natural_order

_PLACES = {"best": 1.0, "median": 0.5, "worst": 0.0}
_NOTABLY_SHORT = 0.9


class Series(NamedTuple):
    """A clip for each step of a figure, from one run; or a single file.

    Attributes:
        name: That of its run, if the figure has several.
        notes: For each clip, what it was chosen from if that is a range of steps.
    """

    name: str | None
    clips: list[Clip]
    notes: list[str | None]


class _Run(NamedTuple):
    results: Results
    present: list[Clip]


def add_choosing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        type=Path,
        nargs="+",
        help="a run folder, a folder of runs, a file or a stored episode",
    )
    parser.add_argument("--tag", help="the clips to choose from; by default the commonest tag")
    fields.add_where(parser, "of a run's clips, choose among")
    parser.add_argument("--step", type=int, help="the last step to show; by default the runs' last")
    parser.add_argument(
        "--pick",
        choices=_PLACES,
        default="median",
        help="by success and return, at each step or range of steps (default: median)",
    )


def choose_series(options: argparse.Namespace) -> tuple[list[Series], list[AnyPath]]:
    """Return what is to be shown, and all files that the figure must not replace."""
    from torchrl_video.cli import inputs

    places: list[tuple[AnyPath | None, Clip | None]] = []
    read = cache(Watchable)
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
    labels = dict(zip(runs, label_runs(runs, complain), strict=True)) if len(runs) > 1 else {}
    judged = {run: _judged(read(run)) for run in runs}
    whole = {run: judged[run] for run, clip in places if run is not None and clip is None}
    if options.where and not whole:
        raise ValueError("--where chooses among the clips of a run. Name one, or leave it out.")
    chosen = _choose_in_runs(_narrowed(whole, options.where), options) if whole else {}
    series = []
    for run, clip in places:
        name = labels[run].name if run in labels else None
        if clip is not None:
            known = [] if run is None else judged[run].results.clips
            series.append(
                Series(name, [next((c for c in known if c._file == clip._file), clip)], [None])
            )
        elif run in chosen:
            series.append(chosen[run]._replace(name=name))
    every = [*(run.present for run in whole.values()), *(one.clips for one in series)]
    return series, [file_of(clip) for clips in every for clip in clips]


def _judged(contents: Contents) -> _Run:
    results = Results(contents.run, contents.clips)
    complain_of(contents.problems + results.problems)
    files = {clip._file for clip in contents.present() if file_of(clip).name != NAME}
    return _Run(results, [clip for clip in results.clips if clip._file in files])


def _narrowed(runs: dict[AnyPath, _Run], where: list[fields.Condition]) -> dict[AnyPath, _Run]:
    every = [clip for run in runs.values() for clip in run.present]
    passed = {clip._file for clip in fields.passing(every, where)}
    if every and not passed:
        raise ValueError("No clip passes --where. To see their fields, use torchrl-video ls.")
    return {
        path: run._replace(present=[clip for clip in run.present if clip._file in passed])
        for path, run in runs.items()
    }


def _choose_in_runs(
    runs: dict[AnyPath, _Run], options: argparse.Namespace
) -> dict[AnyPath | None, Series]:
    tags = Counter(clip.tag for run in runs.values() for clip in run.present)
    if not tags:
        raise ValueError(f"{next(iter(runs))} has no clips.")
    videos = Counter(c.tag for run in runs.values() for c in run.present if c._pictures is None)
    tag = (videos or tags).most_common(1)[0][0] if options.tag is None else options.tag
    if tag not in tags:
        raise ValueError(
            f"No clip has the tag {tag!r}. The tags are: {', '.join(map(repr, tags))}."
        )
    is_any = options.tag is None and tags[tag] <= len(runs)  # Each file is a tag of its own.
    shown = {path: [c for c in run.present if is_any or c.tag == tag] for path, run in runs.items()}
    if not any(step_of(clip) for clips in shown.values() for clip in clips):
        return {path: _by_name(clips, options) for path, clips in shown.items() if clips}
    damaged: set[AnyPath | None] = set()
    while True:
        if not (candidates := _candidates(runs, tag, damaged)):
            raise ValueError(f"No clip with the tag {tag!r} can be read.")
        stopped = _stopped_early(candidates) if options.step is None else {}
        candidates = {run: own for run, own in candidates.items() if run not in stopped}
        shortest, steps = _shared_steps(candidates, options.step)
        chosen: dict[AnyPath | None, Series] = {
            run: _series(own, steps, runs[run].results.has_evaluations(tag), options)
            for run, own in candidates.items()
        }
        if not (more := {c._file for one in chosen.values() for c in one.clips if not _opens(c)}):
            lacking = (run for run in runs if run not in chosen and run not in stopped)
            complain_of([f"{run} has no clip of {tag!r} to show at a step." for run in lacking])
            for run, end in stopped.items():
                complain(f"{run} ends at step {end:,}, and is left out. To show it, pass --step.")
            furthest = max(max(own) for own in candidates.values())
            if options.step is None and steps[-1] < _NOTABLY_SHORT * furthest:
                complain(
                    f"{shortest} ends at step {steps[-1]:,}, so all runs are shown up to there. "
                    f"To go further, pass --step {furthest}."
                )
            return chosen
        damaged |= more


def _candidates(
    runs: dict[AnyPath, _Run], tag: str, damaged: set[AnyPath | None]
) -> dict[AnyPath, dict[int, list[Clip]]]:
    """By step, the fittest clips of each run. Pending ones are never shown beside others."""
    fittest = {}
    for path, run in runs.items():
        if own := [clip for clip in run.present if clip.tag == tag and clip._file not in damaged]:
            least = min(map(_unfitness, own))
            fittest[path] = [clip for clip in own if _unfitness(clip) == least]
    settled = {path: clips for path, clips in fittest.items() if not clips[0].pending}
    candidates: dict[AnyPath, dict[int, list[Clip]]] = defaultdict(dict)
    for path, clips in (settled or fittest).items():
        for clip in sorted(clips, key=_place):
            candidates[path].setdefault(_place(clip), []).append(clip)
    return candidates


def _place(clip: Clip) -> int:
    """Another tool may have named only the episode."""
    return clip.step if clip._has_step else clip.episode or 0


def _by_name(clips: list[Clip], options: argparse.Namespace) -> Series:
    """Of videos that have no step and no episode, some from the first name to the last."""
    clips = sorted(clips, key=lambda clip: in_natural_order(str(clip._file)))
    if not (clips := [clip for clip in clips if clip.num_frames or _opens(clip)]):
        raise ValueError("No video can be read.")
    chosen = [clips[place] for place in _spread(list(range(len(clips))), options.clips)]
    return Series(None, chosen, [None] * len(chosen))


def _unfitness(clip: Clip) -> tuple[bool, ...]:
    """An early part of an episode does not show how that came out."""
    return clip._is_discarded, clip.counted is False, bool(clip.pending), clip._goes_on


def _series(
    own: dict[int, list[Clip]], steps: list[int], has_evaluations: bool, options: argparse.Namespace
) -> Series:
    """One run's clips for the figure's ``steps``. Other than evaluations, they share those out."""
    known, count = list(own), min(options.clips, len(steps))
    model = own[known[0]][0]
    if model.counted is None or (has_evaluations and not model.pending):
        groups = [own[_nearest(known, step)] for step in _spread(steps, count)]
    else:
        ends = [steps[math.ceil(len(steps) * (n + 1) / count) - 1] for n in range(count)]
        cuts = [0, *(bisect_right(known, end) for end in ends)]
        groups = [
            [clip for step in known[start:stop] or [_nearest(known, end)] for clip in own[step]]
            for start, stop, end in zip(cuts, cuts[1:], ends, strict=False)
        ]
    clips = [_pick(group, options.pick) for group in groups]
    return Series(None, clips, [_note(group, options.pick) for group in groups])


def _note(clips: list[Clip], pick: str) -> str | None:
    first, last = clips[0].step, clips[-1].step
    if first == last or clips[0].pending:
        return None
    return f"{pick} of {len(clips):,} at steps {first:,} to {last:,}"


def step_of(clip: Clip) -> str:
    """Such as "step 1,000", with a word for an episode that is in no mean there."""
    if not clip._has_step:
        return "" if clip.episode is None else f"episode {clip.episode:,}"
    if (word := standing(clip)) in (None, "counted"):
        return f"step {clip.step:,}"
    return "step pending" if clip.pending else f"step {clip.step:,} ({word})"


def _stopped_early(runs: dict[AnyPath, dict[int, list[Clip]]]) -> dict[AnyPath, int]:
    """The last steps of those that did not get half as far as two others."""
    ends = {run: max(steps) for run, steps in runs.items()}
    shared = sorted(ends.values())[-2:][0]
    return {run: end for run, end in ends.items() if end < min(shared, shared / 2)}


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


def _score(clip: Clip) -> tuple[bool, float, int, int, str]:
    """The gallery's ``worstFirst`` breaks ties in the same way."""
    value = clip.episode_return
    earned = -math.inf if value is None or math.isnan(value) else value
    return bool(clip.success), earned, clip.env_index or 0, clip.episode or 0, file_of(clip).name


def _opens(clip: Clip) -> bool:
    from torchrl_video.cli.inputs import frames_of

    try:
        return next(iter(frames_of(clip)), None) is not None
    except (OSError, ValueError) as error:
        complain(error)
        return False
