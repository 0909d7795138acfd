"""Names runs by what differs between them, and tells which are seeds of one setting."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import yaml

from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import leads_astray

_OVERRIDES = ".hydra/overrides.yaml"
# A word keeps the number after it, as in lr_3e-4.
_BEFORE_A_WORD = re.compile(r"(?=[/,]|(?<!_)__|(?<![A-Za-z_])_|(?<!_)_[A-Za-z]|-[A-Za-z])")
_SEED_OVERRIDE = re.compile(r" \+*(?:[\w.]*[._])?seed=-?\d+(?!\S)", re.IGNORECASE)
_SEED = re.compile(r"(?<!=)seed[=_/-]?\d+(?![a-z\d]|\.\d)", re.IGNORECASE)
# TorchRL puts a random name before its date. CleanRL counts seconds.
_DATE = re.compile(
    r"(?:_[\da-f]{8}_)?(?<![\d=])(?:\d{2,4}([-_])\d\d\1\d\d(?:[-_T/ ]\d\d(?:[-_:]\d\d){1,2})?"
    r"|\d{8}[-_T]\d{4,6}|(?<=__)1\d{9}|1[5-9]\d{3}(?!0{5})\d{5})(?!\d)"
)
_WANDB_RUN = re.compile(r"run-\d{8}_\d{6}-\w+/files")  # Nothing in it tells the setting.
_CLEANRL_SEED = re.compile(r"__\d+(?=__1\d{9}(?!\d))")
_LAST_NUMBER = re.compile(r"(.*?)([/_-]+(?:s|rep|run)?)(\d+)", re.DOTALL | re.IGNORECASE)
# A bare number may be the value of any word before it, but not of an algorithm, an env or a value.
_BEFORE_A_COUNT = re.compile(
    r"(?:(?:ppo|sac|td3|dqn|a2c|ddpg|trpo|tqc|-v\d+|/run|/rep)[/_-]+|\d/|[/_-](?:s|rep|run))$",
    re.IGNORECASE,
)
_SEPARATORS = "/,_- "


class Label(NamedTuple):
    """``setting`` is the name without its seed, number or date."""

    name: str
    setting: str


def label_runs(
    runs: Sequence[AnyPath], report: Callable[[str], object] = lambda problem: None
) -> list[Label]:
    if len(runs) == 1:
        return [Label(runs[0].name, runs[0].name)]
    start = max(0, shared_depth(runs) - 1)
    paths = ["/" + ("/".join(run.parts[start:]) if start else str(run)).lstrip("/") for run in runs]
    jobs = [_hydra_job(run, report) for run in runs]
    overrides = [text or "" for text, _ in jobs]
    for places in ([""] * len(runs), paths):
        if all(names := _named(overrides, places)) and len(set(names)) == len(runs):
            break
    else:  # As for ppo and ppo_large.
        names = [path[1:].partition("/")[2] or path[1:] for path in paths]
    places = [_without_job(path, up) for path, (_, up) in zip(paths, jobs, strict=True)]
    overrides, places = [_SEED_OVERRIDE.sub("", text) for text in overrides], _unrepeated(places)
    settings = _named(overrides, places)
    # The same words in another order are another setting.
    whole = [text + place for text, place in zip(overrides, places, strict=True)]
    meanings = Counter(setting for setting, _ in set(zip(settings, whole, strict=True)))
    rest = "default" if any(settings) else "all seeds"
    return [
        Label(
            name, name if text is None else own.strip(_SEPARATORS) if meanings[s] > 1 else s or rest
        )
        for name, s, own, (text, _) in zip(names, settings, whole, jobs, strict=True)
    ]


def _without_job(path: str, up: int | None) -> str:
    """Leave out the folder that Hydra has numbered, or named after its overrides."""
    parts = path.split("/")
    if up is not None and up < len(parts) and re.fullmatch(r"\d+|.*=.*", parts[-1 - up]):
        del parts[-1 - up]
    return "/".join(parts)


def _unrepeated(paths: list[str]) -> list[str]:
    """Leave out dates and seeds; or, where no seed differs, a last number that counts runs."""
    paths = [
        path if _WANDB_RUN.search(path) else _DATE.sub("", _CLEANRL_SEED.sub("__seed0", path))
        for path in paths
    ]
    seeds = {tuple(_SEED.findall(path)) for path in paths}
    has_seeds = len(seeds) > 1 and all(seeds)
    paths = [_SEED.sub("", path).rstrip(_SEPARATORS) for path in paths]
    matches = [None if has_seeds else _LAST_NUMBER.fullmatch(path) for path in paths]
    matches = [m if m and _BEFORE_A_COUNT.search(m[1] + m[2]) else None for m in matches]
    numbers = defaultdict(set)
    for match in filter(None, matches):
        numbers[match[1]].add(int(match[3]))
    # Only 0, 1, 2 and so on, or the same from 1, are a count.
    counted = {
        stem for stem, own in numbers.items() if min(own) <= 1 and max(own) - min(own) < len(own)
    }
    return [m[1] if m and m[1] in counted else path for path, m in zip(paths, matches, strict=True)]


def _named(overrides: list[str], paths: list[str]) -> list[str]:
    by_overrides = _differing([re.findall(r" \S+", text) for text in overrides])
    by_path = _differing([_BEFORE_A_WORD.split(path) for path in paths])
    return ["".join(a + b).strip(_SEPARATORS) for a, b in zip(by_overrides, by_path, strict=True)]


def shared_depth(folders: Sequence[AnyPath]) -> int:
    """How many parts their paths have in common."""
    return sum(takewhile(bool, _agreement([folder.parts for folder in folders])))


def _agreement(lists: Sequence[Sequence[str]]) -> list[bool]:
    """For each place that all have, whether they have the same there."""
    return [len(set(words)) == 1 for words in zip(*lists, strict=False)]


def _differing(runs: list[list[str]]) -> list[list[str]]:
    """Leave out the words that all have as often. A bare number counts by its place."""
    first, *counts = (Counter(word.strip(_SEPARATORS) for word in words) for words in runs)
    shared = {word for word in first if all(count[word] == first[word] for count in counts)}
    start = sum(takewhile(bool, agreement := _agreement(runs)))

    def is_shared(place: int, bare: str) -> bool:
        if bare.isdigit():
            return agreement[place : place + 1] == [True]
        return place < start or not bare or bare in shared

    return [
        [word for n, word in enumerate(words) if not is_shared(n, word.strip(_SEPARATORS))]
        for words in runs
    ]


def _hydra_job(run: AnyPath, report: Callable[[str], object]) -> tuple[str | None, int | None]:
    """What was set for a run, or ``None`` if that is damaged; and how far up its job is."""
    for up, folder in enumerate((run, *run.parents[:3])):
        file = folder / _OVERRIDES
        try:
            if not file.is_file() or leads_astray(folder, file):
                continue
            words = yaml.load(file.read_bytes(), yaml.BaseLoader)  # It makes only texts.
            if isinstance(words, list):
                return "".join(" " + word for word in words), up
        except (OSError, TypeError, ValueError, RecursionError, yaml.YAMLError):
            pass
        report(f"{file} is no readable list of overrides, so its run is grouped with no other.")
        return None, None
    return "", None
