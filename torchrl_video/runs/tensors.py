"""Reads the files of a run folder as tensors. Imported on demand, since it needs torch."""

import math
from pathlib import Path

import torch

from torchrl_video.media.raw import map_raw
from torchrl_video.media.reader import read_frames
from torchrl_video.runs.clip import TensorShape


def read_tensor(path: Path, bare: TensorShape | None = None) -> torch.Tensor:
    """Return a video, ``.pt``, ``.memmap`` or spool file as ``(T, C, H, W)``."""
    if path.suffix == ".pt":
        video: torch.Tensor = torch.load(path, weights_only=True)
        return video.flatten(0, -4)
    if bare is None:
        return torch.from_numpy(read_frames(path)).permute(0, 3, 1, 2)
    if path.suffix == ".raw":
        height, width = bare.shape
        return torch.from_numpy(map_raw(path, (height, width))).permute(0, 3, 1, 2)
    dtype = vars(torch).get(bare.dtype)
    count = math.prod(bare.shape)
    if not isinstance(dtype, torch.dtype) or count * dtype.itemsize != path.stat().st_size:
        raise ValueError(
            f"{path} does not hold the {bare.dtype} tensor of shape {bare.shape} that the index "
            "lists. The file or its entry is damaged."
        )
    mapped = torch.from_file(str(path), shared=False, size=count, dtype=dtype)
    return mapped.view(bare.shape).flatten(0, -4)
