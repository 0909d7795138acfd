"""Where a command may write, and what it may read."""

from pathlib import Path

from torchrl_video.runs.sweep import find_runs
from torchrl_video.stores.copies import refresh


def check_target(target: Path, force: bool, sources: list[Path]) -> None:
    refresh(target)
    if target.exists() and any(source.exists() and target.samefile(source) for source in sources):
        raise ValueError(f"{target} is a source. Name another target, or another --format.")
    if target.exists() and not force:
        raise FileExistsError(f"{target} exists. Name another target, or pass --force.")


def default_target(source: Path, name: str) -> Path:
    """In a run or a folder of runs, and for a single clip in the working directory."""
    from torchrl_video.cli.inputs import is_episode

    source = source.expanduser().absolute()
    return source / name if source.is_dir() and not is_episode(source) else Path(name)


def hint_of_runs(folder: Path) -> str:
    """For a command that takes one run, and was given a folder of them."""
    first = find_runs([folder])[0]
    return "" if first == folder else f" Name one of the runs beneath it, such as {first}."
