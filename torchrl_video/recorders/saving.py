"""Saves a tensordict under a name that is not taken."""

from pathlib import Path

import torch
from tensordict import TensorDictBase

from torchrl_video.runs.folder import draft_folder
from torchrl_video.runs.names import claim


def save_tensordict(td: TensorDictBase, wanted: Path) -> Path:
    with draft_folder(wanted.parent) as folder:
        with (folder / "data").open("wb") as file:
            torch.save(td, file)
        return claim(folder / "data", wanted)
