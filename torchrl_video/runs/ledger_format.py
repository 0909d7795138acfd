"""A ledger has a row for each episode that one stream of envs has ended, and a line for each dump.

It is a text file to which lines are added. A line is rows in base64, or else a JSON object.
"""

import enum
import json
from binascii import b2a_base64
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video.runs.clip import Source
from torchrl_video.runs.names import digest

VERSION = 1
FOLDER, SUFFIX = "ledgers", ".txt"
UNKNOWN = -1
_MARKED_NAN = 0x7FFC << 48
UNCOUNTED: float = np.uint64(_MARKED_NAN).view(np.float64).item()
"""A reward or a return that is unknown. It is a NaN with a mark, which IEEE 754 sums pass on.

So it costs the count of a step nothing, and a NaN that an env has given stays a NaN.
"""

ROW = np.dtype(
    [
        ("env", "<u4"),
        ("episode", "<u4"),
        ("return", "<f8"),
        ("length", "<i4"),  # UNKNOWN if a step was missed. The return then means nothing.
        ("step", "<i8"),
        ("seed", "<i8"),
        ("ending", "u1"),
        ("success", "i1"),
        ("is_given", "u1"),  # `step` is that of a step_fn, and not a count.
    ]
)
"""Its size is a multiple of three, so lines of base64 can be joined before they are decoded."""

Rows = NDArray[np.void]
InfoColumns = dict[str, list[Any]]
"""For each name a value for each row, or ``None``."""


class Ending(enum.IntEnum):
    CUT = 0  # By a dump, a close, or the end of a rollout in whose middle it began.
    TRUNCATED = 1
    TERMINATED = 2


class Header(NamedTuple):
    """The first line of each of a ledger's files.

    Attributes:
        name: The ids of its episodes begin with it.
        time_us: When this file was begun, which orders files and jobs.
        awaits_dumps: A count of its steps says nothing, since a dump has given a step before, or
            its envs are only some of a batch.
    """

    name: str
    tag: str
    job: str | None
    source: Source
    fps: float
    awaits_dumps: bool = False
    time_us: int = 0

    def line(self) -> str:
        return json.dumps({"version": VERSION, **self._asdict(), "source": self.source._asdict()})


def has_return(returns: Any) -> Any:
    """For one return, or an array of them: whether it is not `UNCOUNTED`."""
    return np.abs(np.asarray(returns, np.float64)).view(np.int64) != _MARKED_NAN


def file_prefix(tag: str) -> str:
    return f"{digest(tag)[:8]}-"


def episode_id(ledger: str, env: int, episode: int) -> str:
    """Further clips of the episode add a dot to it, and something random."""
    return f"{ledger}-{env}-{episode}"


def rows_line(rows: Rows, info: InfoColumns, dumps_ago: int | None = None) -> str:
    """With ``dumps_ago``, they were cut by the last dump, or by the one so many before it."""
    text = b2a_base64(rows.tobytes(), newline=False).decode()
    if dumps_ago is not None:
        return json.dumps({"running": text, "info": info, "dumps_ago": dumps_ago})
    return json.dumps({"rows": text, "info": info}) if info else text


def dump_line(step: int | None, suffix: str | None, names_all: bool, is_close: bool) -> str:
    """It gives its step to the rows before it that have none. A close leaves that to the next.

    With ``names_all`` it is for all of them, and so is the suffix.
    """
    named = {"suffix": suffix if names_all else None, "all": names_all}
    return json.dumps({"dump": step, **named, "close": is_close})


RESUMED_LINE = json.dumps({"resumed": True})
"""The episodes that the last dump has cut have gone on after all, and get their rows later."""
