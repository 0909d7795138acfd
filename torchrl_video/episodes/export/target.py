"""A dataset's folder, which gets its name only once it is whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchrl_video.media.draft import give_final_names
from torchrl_video.runs.drafts import draft_folder, naming_full_disk
from torchrl_video.runs.folder import make_local_folder

_CONTENTS = "torchrl_video_export.json"  # What was written, so that nothing else is ever deleted.


def absolute(path: Path) -> Path:
    return make_local_folder(path.parent, "An export") / path.name


@contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    if not isinstance(overwrite, bool):
        raise TypeError(f"overwrite must be True or False, got {overwrite!r}.")
    _check_may_write(target := target.resolve(), overwrite)
    with naming_full_disk(target), draft_folder(target.parent) as draft:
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
        (folder / _CONTENTS).write_text(json.dumps(_contents(folder), indent=2))
        _check_may_write(target, overwrite)
        # Outside the draft, so that a kill between the two names does not have it swept away.
        earlier = target.with_name(f"{target.name}.earlier-{draft.name[-8:]}")
        try:
            with suppress(FileNotFoundError):
                target.rename(earlier)
            folder.rename(target)
        finally:
            with suppress(FileNotFoundError):
                earlier.rename(draft / "earlier" if target.exists() else target)


def _contents(folder: Path) -> dict[str, int | None]:
    """Each file's size. The libraries rewrite their descriptions, so those have none."""
    return {
        path.relative_to(folder).as_posix(): None
        if path.suffix == ".json"
        else path.lstat().st_size
        for path in folder.rglob("*")
        if path != folder / _CONTENTS and (path.is_symlink() or not path.is_dir())
    }


def _check_may_write(target: Path, overwrite: bool) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    try:
        written = dict(json.loads((target / _CONTENTS).read_bytes()))
    except (OSError, TypeError, ValueError):
        raise FileExistsError(
            f"{target} exists, and is not known as an export, so it is never replaced. Choose "
            "another name, or delete it first."
        ) from None
    if not overwrite:
        raise FileExistsError(
            f"{target} exists. Choose another name, or replace it with overwrite."
        )
    if others := [
        name for name, size in _contents(target).items() if written.get(name, -1) != size
    ]:
        raise FileExistsError(
            f"{target} is not replaced, because {min(others)} was added or changed after the "
            "export. Move that away, or choose another name."
        )
