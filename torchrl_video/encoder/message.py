"""What a record of the ring says: a header, and then the bytes of some arrays, its *parts*."""

import marshal
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video.media.pixels import Pixels

FRAMES = "frames"

Parts = Sequence[NDArray[Any]]

form_of = attrgetter("shape", "dtype.char")


class Message(NamedTuple):
    """
    Attributes:
        op: `FRAMES`, whose parts have a row for each key, or a command, whose one part is JSON.
        keys: The clips that it is for.
        number: A message that has come with it before is ignored.
    """

    op: str
    keys: list[int]
    number: int | None
    parts: Parts

    def header(self) -> bytes:
        """Both ends run the same Python, so they can use its quickest format."""
        return marshal.dumps((self.op, self.keys, self.number, [*map(form_of, self.parts)]))

    @classmethod
    def read(cls, header: bytes, payload: Pixels) -> "Message":
        op, keys, number, forms = marshal.loads(header)
        parts: list[NDArray[Any]] = []
        for shape, dtype in forms:
            parts.append(np.ndarray(shape, dtype, payload))
            payload = payload[parts[-1].nbytes :]
        return cls(op, keys, number, parts)

    def halves(self) -> list["Message"]:
        """Frames can travel apart. The second half takes a number that no other message has."""
        op, keys, number, parts = self
        middle = len(keys) // 2
        return [
            Message(op, keys[:middle], number, [part[:middle] for part in parts]),
            Message(op, keys[middle:], number and number + middle, [p[middle:] for p in parts]),
        ]


def joined(parts: Parts) -> Pixels:
    """Their bytes, one part after the other."""
    return np.concatenate([part.ravel().view(np.uint8) for part in parts])
