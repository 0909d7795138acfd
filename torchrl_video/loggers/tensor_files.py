"""Videos that a run folder keeps as exact tensors."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from torchrl_video.media.encoding import TensorShape
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import publish


def store_tensor(run: Path, format: str, video: Tensor, clip: Clip) -> Clip:
    """Publish a tensor exactly, as a ``.pt`` or ``.memmap`` file."""
    video = video.cpu()
    bare = None
    with draft_folder(run) as folder:
        path = folder / f"video.{format}"
        with path.open("wb") as file:
            if format == "pt":
                is_slice = video.untyped_storage().nbytes() > video.nbytes
                torch.save(video.clone() if is_slice else video, file)
            else:
                bare = TensorShape(str(video.dtype).removeprefix("torch."), tuple(video.shape))
                for frame in video.flatten(0, -4):
                    file.write(frame.flatten().contiguous().view(torch.uint8).numpy().data)
        return publish(run, path, replace(clip, _bare=bare))
