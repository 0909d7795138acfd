"""The numbers that travel with a frame: one row of floats for each env that it shows.

A row begins with the columns below. For each key, two columns follow: where its values begin, and
how many there are. The count is 0 until the key has been seen, and negative for a *late* key.
Its values are those that the policy wrote on seeing the frame before.
"""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

EPISODE, STEP, OUTCOME, LAST_OUTCOME, REWARD, RETURN, FIRST_KEY = range(7)
COLUMNS = {"step": STEP, "reward": REWARD, "return": RETURN}

TRUNCATED, TERMINATED = 1, 2  # An outcome is 0 while its episode runs.
MAX_VALUES = 64
ABSENT = -(2.0**127)  # As a first frame's reward, or a last frame's action. NaN is a value.

Row = list[float]


def values_of(row: Row, key: int, later: Row | None) -> Row:
    """The values of the ``key``-th key that belong to the frame of ``row``."""
    for source, sign in ((row, 1), (later, -1)):
        if source is not None:
            start, count = source[FIRST_KEY + 2 * key : FIRST_KEY + 2 * key + 2]
            if sign * count > 0:
                return source[int(start) : int(start + sign * count)]
    return []


def outcome_of(row: Row, later: Row | None, is_final: bool) -> float:
    """How the episode ended, if the frame of ``row`` is the last that is shown of it."""
    if later is not None and later[EPISODE] == row[EPISODE] + 1:
        return later[LAST_OUTCOME]
    if later is not None and later[EPISODE] == row[EPISODE] and is_final:
        return later[OUTCOME]
    return row[OUTCOME]
