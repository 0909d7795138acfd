"""Reads the files of a run folder as tensors. Imported on demand, since it needs torch."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import torch

from torchrl_video.media.encoding import TensorShape
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.playback import fitting, joined, read_frames
from torchrl_video.media.raw import map_raw
from torchrl_video.paths import AnyPath

_MAX_DIMS = 16


def read_tensor(path: AnyPath, bare: TensorShape | None = None) -> torch.Tensor:
    """Return a video, ``.pt``, ``.memmap`` or spool file as ``(T, C, H, W)``."""
    if path.suffix == ".pt":
        return _load(path)
    if bare is None and path.suffix == ".memmap":
        raise ValueError(
            f"{path} has no shape on record. Convert it with: torchrl-video convert --shape C,H,W"
        )
    if bare is None:
        return torch.from_numpy(read_frames(path)).permute(0, 3, 1, 2)
    if path.suffix == ".raw":
        height, width = bare.shape
        return torch.from_numpy(map_raw(Path(path), (height, width))).permute(0, 3, 1, 2)
    dtype = plain_dtype(bare.dtype)
    count = math.prod(bare.shape[:_MAX_DIMS])
    is_video = 4 <= len(bare.shape) <= _MAX_DIMS and count > 0
    if dtype is None or not is_video or count * dtype.itemsize != path.stat().st_size:
        raise ValueError(
            f"{path} does not hold the {bare.dtype} tensor of shape {bare.shape} that the index "
            "lists. The file or its entry is damaged."
        )
    mapped = torch.from_file(os.fspath(path), shared=False, size=count, dtype=dtype)
    return mapped.view(bare.shape).flatten(0, -4)


def stacked(frames: Iterable[Pixels], count: int, path: AnyPath) -> torch.Tensor:
    """The ``count`` frames of a file as ``(T, C, H, W)``."""
    return torch.from_numpy(joined(fitting(frames, count, path), path)).permute(0, 3, 1, 2)


def plain_dtype(name: str) -> torch.dtype | None:
    """The dtype of a name, unless it is quantised or opaque. torch can crash on those."""
    dtype = vars(torch).get(name)
    return dtype if isinstance(dtype, torch.dtype) and not name.startswith(("q", "bits")) else None


def _load(path: AnyPath) -> torch.Tensor:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    try:
        video = torch.load(os.fspath(path), "cpu", weights_only=True, mmap=is_zip)
    except Exception as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors. Other objects are never unpickled."
        ) from error
    if not isinstance(video, torch.Tensor) or video.ndim < 3 or video.layout != torch.strided:
        found = tuple(video.shape) if isinstance(video, torch.Tensor) else type(video).__name__
        raise ValueError(f"{path} holds a {found}, not a video of shape (N, T, C, H, W).")
    # A view can claim any size. Only grey that was expanded to RGB has a reason to.
    if video.nbytes > 4 * video.untyped_storage().nbytes():
        raise ValueError(f"{path} claims the shape {tuple(video.shape)}, and lacks the pixels.")
    return video.detach().flatten(0, -4) if video.ndim > 4 else video.detach()
