"""Values for each frame of a clip, which lie beside a run's index."""

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import astray, leads_astray

if TYPE_CHECKING:
    import torch

SUFFIX = ".rewards"


class Place(NamedTuple):
    """Where in a file ``length`` values begin."""

    path: AnyPath
    offset: int
    length: int


class Computed(NamedTuple):
    """``length`` values that are worked out when they are needed."""

    read: Callable[[], bytes]
    length: int


class Curve(NamedTuple):
    """Little-endian float32 values, ``width`` for each frame, in memory or in a file."""

    content: bytes | Place | Computed
    width: int = 1

    @property
    def length(self) -> int:
        """The number of all values."""
        return len(self.content) // 4 if isinstance(self.content, bytes) else self.content.length

    def to_text(self) -> str:
        return base64.b64encode(self.read()).decode()

    @classmethod
    def from_text(cls, text: str, width: int = 1) -> "Curve":
        return cls(base64.b64decode(text), width)

    def read(self) -> bytes:
        if not isinstance(place := self.content, Place):
            return place if isinstance(place, bytes) else place.read()
        if leads_astray(place.path.parent.parent, place.path):
            raise ValueError(astray(place.path))
        with place.path.open("rb") as file:
            if place.offset + 4 * place.length > file.seek(0, os.SEEK_END):
                raise ValueError(f"{place.path} is cut short, and lacks this clip's curves.")
            file.seek(place.offset)
            return file.read(4 * place.length)

    def loaded(self) -> "Curve":
        return Curve(self.read(), self.width)

    def tensor(self) -> "torch.Tensor":
        import numpy as np
        import torch

        values = torch.from_numpy(np.frombuffer(self.read(), "<f4").astype(np.float32))
        return values if self.width == 1 else values.view(-1, self.width)

    def append_to(self, path: Path) -> Place:
        content = self.read()
        with path.open("ab") as file:
            place = Place(path, file.tell(), len(content) // 4)
            file.write(content)
        return place
