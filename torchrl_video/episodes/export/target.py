"""A dataset's folder, which gets its name only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchrl_video.runs.folder import draft_folder, make_local_folder


def new_dataset(path: Path) -> Path:
    """The absolute path of a folder that an export may make."""
    target = make_local_folder(path.parent, "An export") / path.name
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists. Choose another name, or delete it first.")
    return target


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    with draft_folder((target := target.resolve()).parent) as draft:
        (folder := draft / "dataset").mkdir()
        yield folder
        if target.exists():
            target.rmdir()
        folder.rename(target)
