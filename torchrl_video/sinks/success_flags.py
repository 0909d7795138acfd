"""Has each stored step say what the env said of its success."""

import torch

from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import Key
from torchrl_video.core.columns import SUCCESS
from torchrl_video.core.step import Step
from torchrl_video.episode_files.layout import Layout


class SuccessFlags:
    """They are those that `Clip.success` is made of."""

    def __init__(self) -> None:
        self._key: Key | None = None

    def add(self, step: Step, after: Entries) -> None:
        """Flags that are not among the entries of a step's result become bools under ``info``."""
        for field, values, present in step.columns:
            if field.name != SUCCESS:
                continue
            key = ("info", *field.key)
            self._key = field.key if field.key in after.tensors and key not in after else key
            if self._key not in after:
                flags = values if values.dtype.kind == "b" else abs(values) > 0  # NaN is not set.
                after.tensors[key] = torch.from_numpy(flags & (present is None or present))

    def key_in(self, layout: Layout) -> Key | None:
        return self._key if self._key and ("next", *self._key) in layout.entries else None
