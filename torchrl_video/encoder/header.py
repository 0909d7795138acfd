"""The header of a record of frames in the ring."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrl_video.overlays.numbers import Numbers

_START = struct.Struct("<cxHHHQ")


class FramesHeader(NamedTuple):
    """A record with numbers and no frames tells a clip the last word on its last frame.

    Attributes:
        piece: The record's place among the pieces of a large frame.
        serial: Unless it is 0, a record that has come with it before is ignored.
        keys: The clip of each frame.
        numbers: For overlays, the numbers of each frame.
    """

    piece: int
    serial: int
    keys: Sequence[int]
    numbers: Numbers | None


def pack_header(piece: int, keys: Sequence[int], numbers: Numbers | None, serial: int) -> bytes:
    columns = 0 if numbers is None else numbers.shape[-1]
    header = _START.pack(b"F", piece, len(keys), columns, serial) + struct.pack(
        f"<{len(keys)}Q", *keys
    )
    return header if numbers is None else header + numbers.tobytes()


def unpack_header(header: bytes) -> FramesHeader:
    _, piece, count, columns, serial = _START.unpack_from(header)
    keys = struct.unpack_from(f"<{count}Q", header, _START.size)
    if not columns:
        return FramesHeader(piece, serial, keys, None)
    numbers = np.frombuffer(header, np.float64, offset=_START.size + 8 * count)
    return FramesHeader(piece, serial, keys, numbers.reshape(count, -1, columns))
