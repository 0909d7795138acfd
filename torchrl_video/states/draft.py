"""The states of a clip that is open or has not been chosen yet, where a kill leaves them."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_video import system
from torchrl_video._records import changed
from torchrl_video.overlays.numbers import ABSENT
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.drafts import DRAFT_VERSION, JOB_FILE, make_draft_folder, new_draft_path
from torchrl_video.runs.fields import describe
from torchrl_video.runs.owner import Owner
from torchrl_video.states.description import Description
from torchrl_video.states.files import States, keep_file, model_file, states_file, write_states

MODEL = "model.mjb"

_SPOOL, _SEALED = "states.spool", "states.sealed"
_LEAST_ARRAY_BYTES = 128  # That of its header.

Piece = Sequence[NDArray[Any]]
"""Some frames: each part of their states, and then their numbers if there is an overlay."""

owner = Owner()
system.after_fork(owner.start_over)


class StatesDraft:
    """Pieces wait in memory until they are saved, and while the disk refuses them."""

    def __init__(self, home: Path | None, model: bytes | None) -> None:
        self.folder = new_draft_path(home)
        self.unsaved: list[Piece] = []
        self.has_last_piece = self.is_delivered = False
        self._described: Description | None = None
        self._model, self._is_made, self._size = model, False, 0

    def save(self, description: Description) -> None:
        if not self._is_made:
            make_draft_folder(self.folder)
            if self._model is not None:
                (self.folder / MODEL).write_bytes(self._model)
            owner.add_draft(self.folder.parent)
            self._is_made = True
        with (self.folder / _SPOOL).open("ab") as file:
            file.truncate(self._size)  # A piece may have been written in part.
            while self.unsaved:
                for array in self.unsaved[0]:
                    np.save(file, array, allow_pickle=False)
                file.flush()
                self._size, self.unsaved = file.tell(), self.unsaved[1:]
        if description is not self._described:
            self._describe(description)
            self._described = description

    def _describe(self, description: Description) -> None:
        job = {"version": DRAFT_VERSION, "owner": owner.name, "states": description.to_json()}
        (new := self.folder / f"{JOB_FILE}.new").write_text(
            json.dumps(job | {"clip": describe(description.clip)})
        )
        new.replace(self.folder / JOB_FILE)

    def remove(self) -> None:
        self.unsaved = []
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._is_made:
            self._is_made = False
            owner.remove_draft(self.folder.parent)


def seal(folder: Path, description: Description) -> tuple[Path, int]:
    """Put the pieces together as a file in the draft. Return it, and the number of frames."""
    has_numbers = bool(description.look["overlay"])
    pieces = list(_pieces(folder / _SPOOL, len(description.parts) + has_numbers))
    if not pieces:
        return folder / _SEALED, 0
    columns = list(zip(*pieces, strict=True))
    numbers = _join_numbers(columns.pop()) if has_numbers else None
    parts = list(map(np.concatenate, columns))
    description = replace(description, clip=changed(description.clip, num_frames=len(parts[0])))
    (folder / _SEALED).unlink(missing_ok=True)  # In a stranger's draft, it may be a link.
    with (folder / _SEALED).open("xb") as file:
        write_states(file, States(description, parts, numbers))
    return folder / _SEALED, len(parts[0])


def keep_states(run: Path, folder: Path, description: Description) -> Path:
    """Give a sealed draft's states, and any model, their place in a run folder."""
    if description.view is not None and (folder / MODEL).exists():
        keep_file(run, folder / MODEL, model_file(run, str(description.view["model"])))
    keep_file(run, folder / _SEALED, target := states_file(run, description.clip.id))
    return Path(target)


def _pieces(path: Path, arrays: int) -> Iterator[Piece]:
    """A kill may have torn the last."""
    if leads_astray(path.parents[1], path):
        raise OSError(astray(path))
    with suppress(FileNotFoundError, EOFError), path.open("rb") as file:
        try:
            while True:
                yield [np.load(file) for _ in range(arrays)]
        except (ValueError, MemoryError) as error:
            if file.read(_LEAST_ARRAY_BYTES + 1)[_LEAST_ARRAY_BYTES:]:
                raise OSError(f"{path} is damaged before its end ({error!s:.100}).") from error


def _join_numbers(pieces: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """A key that turns up later has made them wider."""
    width = max(piece.shape[-1] for piece in pieces)
    rooms = [[(0, 0), (0, 0), (0, width - piece.shape[-1])] for piece in pieces]
    return np.concatenate(
        [
            np.pad(piece, room, constant_values=ABSENT)
            for piece, room in zip(pieces, rooms, strict=True)
        ]
    )
