"""The numbers that travel with a frame: one row of floats for each env that it shows.

A row begins with the columns below. For each key, two columns follow: where its values begin, and
how many there are. The count is 0 until the key has been seen, and negative for a *late* key.
Its values are those that the policy wrote on seeing the frame before. A text is packed into
more values than any vector may have.
"""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

EPISODE, STEP, OUTCOME, LAST_OUTCOME, REWARD, RETURN, FIRST_KEY = range(7)
COLUMNS = {"step": STEP, "reward": REWARD, "return": RETURN}

TRUNCATED, TERMINATED = 1, 2  # An outcome is 0 while its episode runs.
MAX_VALUES = 64
ABSENT = -(2.0**127)  # As a first frame's reward, or a last frame's action. NaN is a value.

_BYTES_PER_VALUE = 6  # As a whole number, which a float holds exactly.
TEXT_VALUES = 85

Row = list[float]


def pack_text(text: str) -> Numbers:
    """What exceeds 510 bytes is cut off."""
    room = TEXT_VALUES * _BYTES_PER_VALUE
    if len(content := " ".join(text[: 2 * room].split()).encode(errors="replace")) > room:
        content = content[: room - 3] + b"..."
    packed = np.zeros((TEXT_VALUES, 8), np.uint8)
    packed[:, :_BYTES_PER_VALUE].flat[: len(content)] = np.frombuffer(content, np.uint8)
    return packed.view("<u8")[:, 0].astype(np.float64)


def unpack_text(values: Row) -> str:
    packed = np.array(values, "<u8").view(np.uint8).reshape(-1, 8)
    return packed[:, :_BYTES_PER_VALUE].tobytes().rstrip(b"\0").decode(errors="ignore")


def place_of(row: Row, key: int) -> tuple[int, int]:
    return int(row[FIRST_KEY + 2 * key]), int(row[FIRST_KEY + 2 * key + 1])


def values_of(row: Row, key: int, later: Row | None) -> Row:
    """The values of the ``key``-th key that belong to the frame of ``row``."""
    for source, sign in ((row, 1), (later, -1)):
        if source is not None:
            start, count = place_of(source, key)
            if sign * count > 0:
                return source[start : start + sign * count]
    return []


def outcome_of(row: Row, later: Row | None, is_final: bool) -> float:
    """How the episode ended, if the frame of ``row`` is the last that is shown of it."""
    if later is not None and later[EPISODE] == row[EPISODE] + 1:
        return later[LAST_OUTCOME]
    if later is not None and later[EPISODE] == row[EPISODE] and is_final:
        return later[OUTCOME]
    return row[OUTCOME]
