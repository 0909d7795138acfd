"""Saves entries as a tensordict, under a name that is not taken."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchrl_video.episodes.entries import Entries
from torchrl_video.episodes.tensordicts import to_tensordict
from torchrl_video.runs.folder import draft_folder
from torchrl_video.runs.names import claim


def save_entries(
    entries: Entries,
    length: int,
    wanted: Path,
    batch: tuple[int, ...] = (),
    dim_name: str | None = None,
) -> Path:
    objects = {key: _loadable(items) for key, items in entries.objects.items()}
    td = to_tensordict(Entries(entries.tensors, objects, entries.groups), length, batch)
    with draft_folder(wanted.parent) as folder:
        with (folder / "data").open("wb") as file:
            torch.save(td if dim_name is None else td.refine_names(dim_name), file)
        return claim(folder / "data", wanted)


def _loadable(items: list[Any]) -> list[Any]:
    """A plain ``torch.load`` refuses arrays, such as a rendered scene, so they become tensors."""
    arrays = {id(i): i for i in items if isinstance(i, np.ndarray) and i.dtype.kind in "buif"}
    tensors = {identity: torch.tensor(array.copy()) for identity, array in arrays.items()}
    return [tensors.get(id(item), item) for item in items]
