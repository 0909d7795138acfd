"""The lines of JSON that say what the records of an episode cannot."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Line = dict[str, Any]


class Journal:
    """A file in a draft that only grows."""

    def __init__(self, draft: Path) -> None:
        self.path = draft / "journal.jsonl"

    def append(self, *lines: Line | bytes) -> None:
        if lines:
            with self.path.open("ab") as file:
                file.write(to_bytes(lines))

    def read(self, start: int = 0) -> Iterator[tuple[Line, int]]:
        """The whole lines from a byte on, and where each ends."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(start)
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line), file.tell()

    def __iter__(self) -> Iterator[Line]:
        return (line for line, _ in self.read())


def to_bytes(lines: Iterable[Line | bytes]) -> bytes:
    """The break comes first, so a line that was torn spoils no other."""
    texts = (line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines)
    return b"".join(b"\n" + text for text in texts)
