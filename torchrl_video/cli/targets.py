"""Where a command may write, and what it may read."""

from pathlib import Path

from torchrl_video.paths import AnyPath, absolute, is_same
from torchrl_video.runs.sweep import find_runs, is_ours


def check_target(target: AnyPath, force: bool, sources: list[AnyPath]) -> None:
    if any(is_same(target, source) for source in sources):
        raise ValueError(f"{target} is a source. Name another target, or another --format.")
    if target.exists() and not force:
        raise FileExistsError(f"{target} exists. Name another target, or pass --force.")


def default_target(source: AnyPath, name: str) -> AnyPath:
    """In a run or a folder of runs, and for any other source in the working directory."""
    from torchrl_video.cli.inputs import is_episode

    source = absolute(source)
    is_run = source.is_dir() and not is_episode(source) and any(map(is_ours, find_runs([source])))
    return source / name if is_run else Path(name)


def hint_of_runs(folder: AnyPath) -> str:
    """For a command that takes one run, and was given a folder of them."""
    first = find_runs([folder])[0]
    return "" if first == folder else f" Name one of the runs beneath it, such as {first}."
