"""Saves entries as a tensordict, under a name that is not taken."""

import math
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchrl_video._warnings import warn
from torchrl_video.arrays.entries import Entries
from torchrl_video.encoder.recovery import Recovered
from torchrl_video.episodes.tensordicts import to_tensordict
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.fields import sizes
from torchrl_video.runs.folder import add_file
from torchrl_video.sinks.rows import rows_path
from torchrl_video.sinks.spool import ROWS, load_plain, read_rows, stack_rows


def save_entries(
    entries: Entries,
    length: int,
    wanted: Path,
    batch: tuple[int, ...] = (),
    dim_name: str | None = None,
) -> Path | str:
    objects = {key: _loadable(items) for key, items in entries.objects.items()}
    td = to_tensordict(Entries(entries.tensors, objects, entries.groups), length, batch)
    with draft_folder(wanted.parent) as folder:
        with (folder / "data").open("wb") as file:
            torch.save(td if dim_name is None else td.refine_names(dim_name), file)
        return add_file(wanted.parent, folder / "data", wanted)


def save_rows(
    rows: Callable[[], Iterator[Entries]], batch: tuple[int, ...], wanted: Path
) -> Path | str:
    with draft_folder(wanted.parent) as folder:
        return save_entries(*stack_rows(rows, math.prod(batch), folder), wanted, batch)


def finish_rows(folder: Path, fields: dict[str, Any]) -> Recovered | None:
    """Save the rows of a recorder that was killed."""
    batch, base = sizes(fields["rows"]["batch"]), folder.with_name(fields["rows"]["name"])
    with (folder / ROWS).open("a+b") as file:
        rows = partial(read_rows, file, _plain_or_none)
        if not (count := sum(1 for _ in rows())):
            return None
        return Recovered(save_rows(rows, batch, rows_path(base, None)), count, "row")


def _plain_or_none(content: bytes) -> Any:
    try:
        return load_plain(content)
    except pickle.UnpicklingError as error:
        warn(f"An entry is left out, since {error}, and no code is loaded.")
        return None


def _loadable(items: list[Any]) -> list[Any]:
    """A plain ``torch.load`` refuses arrays, such as a rendered scene, so they become tensors."""
    arrays = {id(i): i for i in items if isinstance(i, np.ndarray) and i.dtype.kind in "buif"}
    tensors = {identity: torch.tensor(array.copy()) for identity, array in arrays.items()}
    return [tensors.get(id(item), item) for item in items]
