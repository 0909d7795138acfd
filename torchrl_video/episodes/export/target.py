"""A dataset's folder, which gets its name only once it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchrl_video.media.draft import give_final_names
from torchrl_video.runs.drafts import draft_folder, naming_full_disk
from torchrl_video.runs.folder import make_local_folder


def new_dataset(path: Path) -> Path:
    """The absolute path of a folder that an export may make."""
    target = make_local_folder(path.parent, "An export") / path.name
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists. Choose another name, or delete it first.")
    return target


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    with naming_full_disk(target), draft_folder((target := target.resolve()).parent) as draft:
        (folder := draft / "dataset").mkdir()
        try:
            yield folder
        except BaseException:
            # A library whose write has failed may hold its file open, and so keep the disk full.
            for file in filter(Path.is_file, folder.rglob("*")):
                with suppress(OSError):
                    os.truncate(file, 0)
            raise
        give_final_names(folder)
        if target.exists():
            target.rmdir()
        folder.rename(target)
