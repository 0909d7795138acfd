"""Finds the runs beneath some folders, and names them by what differs between them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import yaml

from torchrl_video.paths import AnyPath, RemotePath
from torchrl_video.runs.bounds import leads_astray
from torchrl_video.runs.ledger_format import FOLDER, SUFFIX

# Trackers keep copies of the clips in folders that look like runs.
_NO_RUNS = ("wandb", "mlruns", "mlartifacts", "episodes", "site-packages", "node_modules")
_OWN_FILES = ("index/*.jsonl", f"{FOLDER}/*{SUFFIX}", "states/*.npz")
_OVERRIDES = ".hydra/overrides.yaml"
# A word keeps the number after it, as in lr_3e-4.
_BEFORE_A_WORD = re.compile(r"(?=[/,]|(?<!_)__|(?<![A-Za-z_])_|(?<!_)_[A-Za-z]|-[A-Za-z])")
_SEED = re.compile(
    r"(?:(?<= )[+\w.]*seed|seed|(?<![a-z\d])(?:s|rep|trial|run))[=_-]?\d+(?![a-z\d.])",
    re.IGNORECASE,
)
# TorchRL puts a random name before its date. CleanRL counts seconds.
_DATE = re.compile(
    r"(?:_[\da-f]{8}_)?(?<!\d)(?:\d{2,4}([-_])\d\d\1\d\d(?:[-_T/ ]\d\d(?:[-_:]\d\d){1,2})?"
    r"|\d{8}[-_T]\d{4,6}|1\d{9})(?!\d)"
)
_LAST_NUMBER = re.compile(r"(.*?)(/|__|[_-])(\d+)", re.DOTALL)
_SEPARATORS = "/,_- "


class Label(NamedTuple):
    """``setting`` is the name without its seed, number or date."""

    name: str
    setting: str


def find_runs(folders: Sequence[AnyPath]) -> list[AnyPath]:
    """A folder without any run stands for itself, since it may yet become one."""
    found = (run for folder in folders for run in _runs_in(folder, set()) or [folder])
    return list(dict.fromkeys(found))


def _runs_in(folder: AnyPath, seen: set[str]) -> list[AnyPath]:
    real = str(folder) if isinstance(folder, RemotePath) else os.path.realpath(folder)
    if real in seen:
        return []
    seen.add(real)
    inside = _subfolders(folder)
    if {"videos", "scalars"} <= set(inside) or any(any(folder.glob(own)) for own in _OWN_FILES):
        return [folder]
    names = (name for name in inside if name[0] != "." and name not in _NO_RUNS)
    beneath = {name: _runs_in(folder / name, seen) for name in sorted(names, key=_in_natural_order)}
    found = [run for runs in beneath.values() for run in runs]
    # A folder called videos may hold this run's clips, or be a run, or hold runs.
    is_run = beneath.get("videos") == [] and (not found or _has_files(folder / "videos"))
    return [folder] * is_run + found


def _subfolders(folder: AnyPath) -> list[str]:
    if isinstance(folder, RemotePath):
        return [inner.name for inner in folder.glob("*/")]
    return next(os.walk(folder), (folder, [], []))[1]


def _has_files(folder: AnyPath) -> bool:
    return isinstance(folder, RemotePath) or any(folder.glob("**/*.*"))


def _in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def label_runs(runs: Sequence[AnyPath]) -> list[Label]:
    if len(runs) == 1:
        return [Label(runs[0].name, runs[0].name)]
    start = max(0, shared_depth(runs) - 1)
    paths = ["/" + ("/".join(run.parts[start:]) if start else str(run)).lstrip("/") for run in runs]
    overrides = ["".join(f" {word}" for word in _overrides(run)) for run in runs]
    for places in ([""] * len(runs), paths):
        if all(names := _named(overrides, places)) and len(set(names)) == len(runs):
            break
    else:  # As for ppo and ppo_large.
        names = [path[1:].partition("/")[2] or path[1:] for path in paths]
    overrides, places = [_SEED.sub("", text) for text in overrides], _without_repeats(places)
    settings = _named(overrides, places)
    rest = "default" if any(settings) else "all seeds"
    return [Label(name, setting or rest) for name, setting in zip(names, settings, strict=True)]


def _without_repeats(paths: list[str]) -> list[str]:
    """Leave out dates and seeds; or, where no seed differs, a last number that counts runs."""
    paths = [_DATE.sub("", path).rstrip(_SEPARATORS) for path in paths]
    seeds = {tuple(_SEED.findall(path)) for path in paths}
    if len(seeds) > 1 and all(seeds):
        return [_SEED.sub("", path) for path in paths]
    matches = [_LAST_NUMBER.fullmatch(path) for path in paths]
    numbers = defaultdict(set)
    for match in filter(None, matches):
        numbers[match[1]].add(int(match[3]))
    # After a word, as in PPO_2 and batch_64, only the numbers 1, 2, 3 and so on are a count.
    return [
        match[1]
        if match and (match[2] in ("/", "__") or max(own := numbers[match[1]]) <= len(own))
        else _SEED.sub("", path)
        for path, match in zip(paths, matches, strict=True)
    ]


def _named(overrides: list[str], paths: list[str]) -> list[str]:
    by_overrides = _differing([re.findall(r" \S+", text) for text in overrides])
    by_path = _differing([_BEFORE_A_WORD.split(path) for path in paths])
    return ["".join(a + b).strip(_SEPARATORS) for a, b in zip(by_overrides, by_path, strict=True)]


def shared_depth(folders: Sequence[AnyPath]) -> int:
    """How many parts their paths have in common."""
    levels = zip(*(folder.parts for folder in folders), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _differing(runs: list[list[str]]) -> list[list[str]]:
    """Leave out the words that all have as often. A bare number counts by its place."""
    counts = [Counter(word.strip(_SEPARATORS) for word in words) for words in runs]

    def is_shared(place: int, word: str) -> bool:
        if all(other[: place + 1] == runs[0][: place + 1] for other in runs):
            return True
        if (bare := word.strip(_SEPARATORS)).isdigit():
            return all(other[place : place + 1] == [word] for other in runs)
        return not bare or all(count[bare] == counts[0][bare] for count in counts)

    return [[word for n, word in enumerate(words) if not is_shared(n, word)] for words in runs]


def _overrides(run: AnyPath) -> list[str]:
    """Hydra numbers the folders of a sweep, and notes in each what was set for it."""
    for folder in (run, *run.parents[:3]):
        with suppress(OSError, TypeError, yaml.YAMLError):
            if not leads_astray(folder, file := folder / _OVERRIDES):
                return [str(word) for word in yaml.safe_load(file.read_bytes())]
    return []
