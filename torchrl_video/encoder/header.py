"""The header of a record of frames in the ring."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrl_video.overlays.notes import Notes

_START = struct.Struct("<cxHHH")


class FramesHeader(NamedTuple):
    """A record with notes and no frames tells a clip the last word on its last frame.

    Attributes:
        piece: The record's place among the pieces of a large frame.
        keys: The clip of each frame.
        notes: For overlays, the notes of each frame.
    """

    piece: int
    keys: Sequence[int]
    notes: Notes | None


def pack_header(piece: int, keys: Sequence[int], notes: Notes | None) -> bytes:
    columns = 0 if notes is None else notes.shape[-1]
    header = _START.pack(b"F", piece, len(keys), columns) + struct.pack(f"<{len(keys)}Q", *keys)
    return header if notes is None else header + notes.tobytes()


def unpack_header(header: bytes) -> FramesHeader:
    _, piece, count, columns = _START.unpack_from(header)
    keys = struct.unpack_from(f"<{count}Q", header, _START.size)
    if not columns:
        return FramesHeader(piece, keys, None)
    notes = np.frombuffer(header, np.float64, offset=_START.size + 8 * count)
    return FramesHeader(piece, keys, notes.reshape(count, -1, columns))
