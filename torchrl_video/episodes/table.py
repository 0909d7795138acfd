"""Columns of tensors in a file without a name, which is mapped into memory."""

import mmap
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_video import system
from torchrl_video.arrays.keys import Key
from torchrl_video.episodes.batches import Steps
from torchrl_video.episodes.columns import bytes_of
from torchrl_video.episodes.kinds import Kind
from torchrl_video.media.pixels import Pixels


class Table:
    """The system keeps as much of it in memory as it can spare. Forked processes share it.

    Attributes:
        kinds: Its columns. It has none if they would take more than half of the free disk.
        is_filled: A flag for each of its ``parts``, for whoever fills them.
    """

    def __init__(self, kinds: Mapping[Key, Kind], rows: int, parts: int) -> None:
        self._arguments = kinds, rows, parts
        ends = list(accumulate([parts, *(rows * kind.width for kind in kinds.values())]))
        self.kinds: Mapping[Key, Kind] = {}
        self.is_filled = np.ones(parts, bool)
        self._columns: dict[Key, Pixels] = {}
        with suppress(OSError), tempfile.TemporaryFile() as file:
            if 2 * ends[-1] <= shutil.disk_usage(tempfile.gettempdir()).free:
                system.allocate(file.fileno(), ends[-1])
                content = np.frombuffer(mmap.mmap(file.fileno(), ends[-1]), np.uint8)
                flags, *columns = np.split(content, ends[:-1])
                self.kinds, self.is_filled = kinds, flags.view(bool)
                self._columns = {
                    k: c.reshape(rows, -1) for k, c in zip(kinds, columns, strict=True)
                }

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, self._arguments

    def write(self, start: int, tensors: Mapping[Key, Tensor]) -> None:
        for key, column in self._columns.items():
            rows = column[start : start + len(tensors[key])]
            rows[...] = bytes_of(tensors[key]).reshape(rows.shape)

    def read(self, key: Key, rows: Steps) -> Tensor:
        dtype, shape = self.kinds[key]
        content = torch.from_numpy(self._columns[key].take(rows, 0))
        return content.view(dtype).view(len(rows), *shape)
