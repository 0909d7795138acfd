"""Saves a tensordict under a name that is not taken."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from torchrl_video.runs.folder import draft_folder
from torchrl_video.runs.names import claim


def save_tensordict(td: TensorDictBase, wanted: Path) -> Path:
    with draft_folder(wanted.parent) as folder:
        with (folder / "data").open("wb") as file:
            torch.save(td, file)
        return claim(folder / "data", wanted)


def loadable(value: Any) -> Any:
    """A plain ``torch.load`` refuses arrays, such as a rendered scene, so they become tensors."""
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "buif"
    return torch.tensor(value.copy()) if is_numeric else value
