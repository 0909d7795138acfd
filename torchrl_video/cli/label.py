"""Label the episodes and clips of a run that pass a condition.

success=yes or no replaces an episode's own. discard=yes leaves it out of datasets, exports and
summaries, and discard=no brings it back. NAME=- takes a label off. No data is rewritten.
"""

import argparse
import json
from contextlib import suppress
from typing import Any

from torchrl_video.cli import fields
from torchrl_video.cli.terminal import complain_of, counted, say
from torchrl_video.cli.wholes import as_wholes
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.index_reader import existing_run
from torchrl_video.runs.labels import checked, label, subject_of
from torchrl_video.runs.outcomes import Outcomes
from torchrl_video.runs.sweep import find_runs
from torchrl_video.states.waiting import ContentsWithWaiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or a folder of them")
    fields.add_where(parser, "label", required=True)
    parser.add_argument(
        "labels", metavar="NAME=VALUE", nargs="+", type=_pair, help="yes, no, a number or a text"
    )


def run(options: argparse.Namespace) -> bool:
    everyone = [clip for run in find_runs([existing_run(options.run)]) for clip in _all_of(run)]
    if not (clips := fields.passing(everyone, options.where)):
        raise ValueError(f"Nothing in {options.run} passes --where, so nothing was labelled.")
    label(clips, **dict(options.labels))
    count = len({(clip._run, subject_of(clip)) for clip in clips})
    say(f"Labelled {counted(count, 'clip' if clips[0].episode is None else 'episode')}.")
    return True


def _all_of(run: AnyPath) -> list[Clip]:
    """Its clips and stored episodes, and the episodes that have neither."""
    contents = ContentsWithWaiting(run)
    contents.check_is_known()
    outcomes = Outcomes(run, contents.clips)
    clips, others = as_wholes(outcomes, contents.clips)
    complain_of(contents.problems + list(outcomes.problems))
    return clips + others


def _pair(text: str) -> tuple[str, Any]:
    name, sign, word = text.partition("=")
    if not (name and sign):
        raise argparse.ArgumentTypeError(f"must be as in success=yes or task=lift, got {text!r}")
    if name == "task" and word != "-":
        return name, word
    value: Any = None if word == "-" else fields.FLAGS.get(word.lower(), word)
    with suppress(ValueError):
        if type(number := json.loads(word, parse_constant=str)) in (int, float):
            value = number
    try:
        return name, checked({name: value})[name]
    except TypeError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
