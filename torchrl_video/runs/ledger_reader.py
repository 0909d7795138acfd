"""Reads a run's ledgers in blocks, so that its memory does not grow with their size."""

import json
import re
from binascii import a2b_base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_video._checks import parse_fps
from torchrl_video.paths import AnyPath, fetch_all
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.fields import (
    DAMAGE,
    NewerFormat,
    check_field,
    check_version,
    sizes,
    source_from,
)
from torchrl_video.runs.ledger_format import (
    FOLDER,
    ROW,
    SUFFIX,
    VERSION,
    Header,
    InfoColumns,
    Rows,
)

_CHUNK_BYTES = 4 << 20
_ROW_LETTERS = ROW.itemsize * 4 // 3
_OBJECT = re.compile(rb"\{[^\n]*\n")
_INFO_TYPES = {bool, int, float, str, type(None)}

Complain = Callable[[str], None]


class Dump(NamedTuple):
    step: int | None
    suffix: str | None
    names_all: bool = False


class Block(NamedTuple):
    """``periods`` has the number of dumps before each row."""

    rows: Rows
    info: InfoColumns
    periods: NDArray[np.int64]


class _Piece(NamedTuple):
    content: bytes
    info: InfoColumns
    period: int


@dataclass
class Ledger:
    """Its files are read as far as they had come when it was found.

    Attributes:
        dumps: They are known once all `blocks` have been read.
    """

    header: Header
    files: list[tuple[AnyPath, int]]
    complain: Complain
    dumps: list[Dump] = field(default_factory=list)

    def blocks(self) -> Iterator[Block]:
        parser = _Parser(self.complain)
        for path, size in self.files:
            for chunk in _chunks(path, size):
                parser.feed(chunk, path)
                yield from parser.take()
        parser.settle()
        yield from parser.take()
        self.dumps = parser.dumps


def find_ledgers(run: AnyPath, complain: Complain, skips_newer: bool = False) -> list[Ledger]:
    """Oldest first."""
    paths: list[AnyPath] = [*run.glob(f"{FOLDER}/*{SUFFIX}")]
    found = defaultdict(list)
    fetch_all(paths)
    for path in paths:
        try:
            if leads_astray(run, path):
                complain(astray(path))
            elif (header := _read_header(path)) is not None:
                found[header.name].append((header, path, path.stat().st_size))
        except NewerFormat as error:
            if not skips_newer:
                raise
            complain(str(error))
        except OSError as error:
            complain(f"{path} cannot be read ({error.strerror}), and was left out.")
        except DAMAGE as error:
            complain(f"The first line of {path} is damaged, so it was left out ({error!r:.120}).")
    ledgers = []
    for files in found.values():
        files.sort(key=lambda file: file[0].time_us)
        ledgers.append(Ledger(files[0][0], [(path, size) for _, path, size in files], complain))
    return sorted(ledgers, key=lambda ledger: ledger.header.time_us)


def last_rows(path: AnyPath) -> Iterator[Rows]:
    """Those near the end of a file, whether or not they stand."""
    parser = _Parser(lambda problem: None)
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _CHUNK_BYTES))
        file.readline()
        parser.feed((tail := file.read())[: tail.rfind(b"\n") + 1], path)
    parser.settle()
    return (block.rows for block in parser.take())


def _read_header(path: AnyPath) -> Header | None:
    with path.open("rb") as file:
        if not (line := file.readline(_CHUNK_BYTES)).endswith(b"\n"):
            return None  # It is being written.
    entry = json.loads(line)
    check_version(path, entry["version"], VERSION)
    check_field("tag", entry["tag"])
    names = str(entry["name"]), entry["tag"], str(entry["job"])
    source, fps = source_from(entry["source"]), parse_fps(entry["fps"])
    return Header(*names, source, fps, bool(entry["awaits_dumps"]), *sizes([entry["time_us"]]))


def _chunks(path: AnyPath, size: int) -> Iterator[bytes]:
    """Whole lines after the first. One without an end is being written, or a kill has torn it."""
    with path.open("rb") as file:
        file.readline()
        rest = b""
        while (left := size - file.tell()) > 0 and (more := file.read(min(left, _CHUNK_BYTES))):
            lines, newline, rest = (rest + more).rpartition(b"\n")
            yield lines + newline


class _Parser:
    def __init__(self, complain: Complain) -> None:
        self.dumps: list[Dump] = []
        self._complain = complain
        self._pieces: list[_Piece] = []
        self._running: list[_Piece] = []
        self._closes: list[int] = []  # Since the last dump.

    def feed(self, lines: bytes, path: AnyPath) -> None:
        start = 0
        for match in _OBJECT.finditer(lines):
            self._try(self._add_rows, lines[start : match.start()], path)
            self._try(self._add_object, match[0], path)
            start = match.end()
        self._try(self._add_rows, lines[start:], path)

    def settle(self) -> None:
        """The episodes that the last dump has cut have not gone on."""
        self._pieces += self._running
        self._running = []

    def take(self) -> Iterator[Block]:
        pieces, self._pieces = [piece for piece in self._pieces if piece.content], []
        if pieces:
            counts = [len(piece.content) // ROW.itemsize for piece in pieces]
            names = dict.fromkeys(name for piece in pieces for name in piece.info)
            yield Block(
                np.frombuffer(b"".join(piece.content for piece in pieces), ROW),
                {name: list(_column(name, pieces, counts)) for name in names},
                np.repeat([piece.period for piece in pieces], counts),
            )

    def _try(self, add: Callable[[bytes], None], lines: bytes, path: AnyPath) -> None:
        try:
            add(lines)
        except DAMAGE as error:
            if len(each := lines.split()) > 1 and add == self._add_rows:
                for line in each:
                    self._try(add, line, path)
            else:
                self._complain(f"A damaged line of {path} was left out ({error!r:.120}).")

    def _add_rows(self, lines: bytes) -> None:
        if content := _decode(lines):
            self.settle()
            self._pieces.append(_Piece(content, {}, len(self.dumps)))

    def _add_object(self, line: bytes) -> None:
        entry = json.loads(line)
        if "resumed" in entry:
            self._running = []
        elif "dump" in entry:
            check_field("step", 0 if entry["dump"] is None else entry["dump"])
            check_field("caption", entry["suffix"])
            dump, is_close = (
                Dump(entry["dump"], entry["suffix"], bool(entry["all"])),
                entry["close"],
            )
            self.dumps.append(dump)
            if not is_close:  # The suffix is only for the clips that it has ended.
                for period in self._closes:
                    self.dumps[period] = Dump(dump.step, None)
            self._closes = [*self._closes, len(self.dumps) - 1] if is_close else []
        elif "running" in entry:
            self.settle()
            period = max(0, len(self.dumps) - 1 - sizes([entry["dumps_ago"]])[0])
            self._running = [_piece(entry["running"], entry["info"], period)]
        else:
            self.settle()
            self._pieces.append(_piece(entry["rows"], entry["info"], len(self.dumps)))


def _decode(lines: bytes) -> bytes:
    """A line that has lost some letters would shift all that follow it."""
    ends = np.flatnonzero(np.frombuffer(lines := lines.replace(b"\r", b""), np.uint8) == ord("\n"))
    content = a2b_base64(lines)
    is_whole = len(content) * 4 == 3 * (len(lines) - len(ends)) and not len(content) % ROW.itemsize
    if not is_whole or ((ends - np.arange(len(ends))) % _ROW_LETTERS).any():
        raise ValueError("these are no whole rows")
    return content


def _piece(text: str, info: InfoColumns, period: int) -> _Piece:
    content = a2b_base64(text)
    for values in ([None] * (len(content) // ROW.itemsize), *info.values()):
        if len(values) * ROW.itemsize != len(content) or not set(map(type, values)) <= _INFO_TYPES:
            raise ValueError("these are no whole rows, or their info does not fit them")
    return _Piece(content, info, period)


def _column(name: str, pieces: list[_Piece], counts: list[int]) -> Iterable[Any]:
    for piece, count in zip(pieces, counts, strict=True):
        yield from piece.info.get(name) or [None] * count
