"""Print the success rate, return and length of all episodes, for each tag and step.

Of several runs, the seeds of a setting are grouped, and each counts once.
"""

import argparse
import json
import math
from collections import defaultdict
from typing import Any

from torchrl_video.cli.terminal import cell, complain, complain_of, count, print_table, progress
from torchrl_video.evaluations import read_outcomes
from torchrl_video.paths import AnyPath
from torchrl_video.runs.index_reader import existing_run
from torchrl_video.runs.seeds import Row, over_seeds
from torchrl_video.runs.settings import label_runs
from torchrl_video.runs.summary import summarize_tables
from torchrl_video.runs.sweep import find_runs

_OF_A_SWEEP = ("setting", "seeds", "success_spread", "return_spread")
_MANY_STEPS = 50
_WHEN = "An episode appears when it ends, or when its recorder is closed."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run folder, or a folder of them")
    parser.add_argument(
        "--by", metavar="FIELD", help="a row for each value of a name in info_keys, or of seed"
    )
    parser.add_argument("--tag", help="only the episodes with this tag")
    parser.add_argument(
        "--every", metavar="STEPS", type=count, help="a row for each range of so many steps"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list of the rows")


def run(options: argparse.Namespace) -> bool:
    runs = find_runs([existing_run(run).resolve() for run in options.runs])
    if len(runs) > 1 and options.by in _OF_A_SWEEP:
        raise ValueError(f"A sweep's rows have their own {options.by!r}. Pass one run at a time.")
    summaries = _summarize(runs, options)
    rows = summaries[0] if len(runs) == 1 else _by_setting(runs, summaries, options.by)
    if options.json:
        entries = [{name: _strict(value) for name, value in row.items()} for row in rows]
        print(json.dumps(entries, indent=2, allow_nan=False))
    elif rows:
        _print(rows, options.by, is_sweep=len(runs) > 1)
        if options.every is None and len({row["step"] for row in rows}) > _MANY_STEPS:
            complain("For fewer rows, take steps together with --every STEPS, or choose a --tag.")
    return True


def _summarize(runs: list[AnyPath], options: argparse.Namespace) -> list[list[Row]]:
    """A run that lacks the tag or the field is named, and fails the command only if all do."""
    summaries: list[list[Row]] = []
    refusals, empty = [], []
    for run in progress(runs, "run"):
        outcomes, _ = read_outcomes(run)
        try:
            tables = outcomes.tables()
            summaries.append(summarize_tables(tables, options.by, options.tag, options.every))
            empty += [] if summaries[-1] else [f"{run} has no episodes that count. {_WHEN}"]
        except ValueError as error:
            summaries.append([])
            refusals.append(f"{run}: {error}")
        complain_of(list(outcomes.problems))
    if refusals and not any(summaries):
        raise ValueError(refusals[0])
    complain_of(refusals + empty)
    return summaries


def _by_setting(runs: list[AnyPath], summaries: list[list[Row]], by: str | None) -> list[Row]:
    settings = defaultdict(list)
    for label, rows in zip(label_runs(runs, complain), summaries, strict=True):
        settings[label.setting].append(rows)
    return [
        {"setting": setting, **row}
        for setting, seeds in settings.items()
        for row in over_seeds(seeds, by)
    ]


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _print(rows: list[Row], by: str | None, is_sweep: bool) -> None:
    def each(name: str) -> list[str]:
        return [cell(row[name]) for row in rows]

    def shares(name: str) -> list[str]:
        return ["-" if row[name] is None else f"{row[name]:.1%}" for row in rows]

    columns = {"SETTING": each("setting")} if is_sweep else {}
    columns["TAG"] = each("tag")
    columns["STEP"] = ["pending" if row["step"] is None else str(row["step"]) for row in rows]
    columns |= {} if by is None else {by: each(by)}
    columns |= {"SEEDS": each("seeds")} if is_sweep else {}
    columns["EPISODES"] = each("episodes")
    if any(row["success_rate"] is not None for row in rows):
        columns["SUCCESS"] = shares("success_rate")
        if is_sweep:
            columns["SUCCESS_SPREAD"] = shares("success_spread")
        else:
            ends = zip(shares("success_low"), shares("success_high"), strict=True)
            columns["95% INTERVAL"] = [
                low if low == "-" else f"{low} to {high}" for low, high in ends
            ]
    scatter = "return_spread" if is_sweep else "return_std"
    columns |= {"RETURN": each("return_mean"), scatter.upper(): each(scatter)}
    columns["LENGTH"] = each("length_mean")
    cells = [list(columns), *zip(*columns.values(), strict=True)]
    print_table(cells, [name not in ("SETTING", "TAG", by) for name in columns])
