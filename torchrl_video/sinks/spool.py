"""Keeps rows in a file until they are saved, so that they take no memory and survive a kill."""

import io
import json
import pickle
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from torchrl_video import system
from torchrl_video.arrays.entries import Entries, PerMember
from torchrl_video.arrays.host import Array, common_dtype
from torchrl_video.arrays.keys import Key, quoted
from torchrl_video.encoder.job import VERSION
from torchrl_video.episode_files.layout import Column
from torchrl_video.episodes.columns import bytes_of, column_of, dtype_of, from_bytes
from torchrl_video.runs.drafts import JOB_FILE, make_draft_folder, new_draft_path
from torchrl_video.system.busy import is_interrupt

ROWS = "rows.spool"

MOST_UNWRITTEN = 64 << 20  # Bytes, for all spools together.

_LENGTH = 8

_behind: dict[Path, int] = {}


class Row(NamedTuple):
    """All of a row but its tensors' values. With ``amends``, it belongs to the row before."""

    amends: bool
    tensors: list[tuple[Column, int]]
    objects: dict[Key, bytes]
    groups: dict[Key, tuple[int, ...]]

    @classmethod
    def of(cls, row: Entries, amends: bool) -> "Row":
        tensors = [(column_of(key, value), len(value)) for key, value in row.tensors.items()]
        objects = {key: cloudpickle.dumps(items) for key, items in row.objects.items()}
        return cls(amends, tensors, objects, row.groups)


class Spool:
    """A draft folder beside ``base``. What cannot be written now waits in memory, up to a limit.

    Attributes:
        failure: Why it can take no more rows.
    """

    def __init__(self, base: Path, batch: tuple[int, ...]) -> None:
        self._folder = new_draft_path(base.parent)
        about = {"name": base.name, "batch": batch, "source": {"host": socket.gethostname()}}
        self.failure: OSError | None = None
        self._job = {"version": VERSION, "rows": about}
        self._files = ExitStack()
        self._file: IO[bytes] | None = None
        self._unwritten = bytearray()

    def add(self, row: Row, contents: list[Array]) -> None:
        """``contents`` are the bytes of its tensors."""
        pairs = zip(row.tensors, contents, strict=True)
        tensors = [
            (*column, count, np.asarray(content).tobytes()) for (column, count), content in pairs
        ]
        record = pickle.dumps((row.amends, tensors, row.objects, row.groups))
        self._unwritten += len(record).to_bytes(_LENGTH, "little") + record
        try:
            self._write()
        except OSError as error:
            if is_interrupt(error):
                raise
            _behind[self._folder] = len(self._unwritten)
            if sum(_behind.copy().values()) > MOST_UNWRITTEN:
                self.failure = error.with_traceback(None)

    def has_caught_up(self) -> bool:
        """Whether the disk has had room for what waited."""
        with suppress(OSError):
            self._write()
        return not self._unwritten

    def rows(self) -> Iterator[Entries]:
        return read_rows(self._write(), pickle.loads)

    def remove(self) -> None:
        _behind.pop(self._folder, None)
        self._files.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self) -> IO[bytes]:
        if self._file is None:
            self._files.close()
            make_draft_folder(self._folder)
            job = self._files.enter_context((self._folder / JOB_FILE).open("wb", buffering=0))
            with suppress(OSError):  # Some file systems have no locks.
                system.lock_file(job)  # It keeps `recover` away.
            job.write(json.dumps(self._job).encode())
            self._file = self._files.enter_context((self._folder / ROWS).open("a+b", buffering=0))
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]
        _behind.pop(self._folder, None)
        return self._file


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name != PerMember.__name__:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        return PerMember


def load_plain(content: bytes) -> Any:
    """Only text, numbers and their containers, so a file from elsewhere can run no code."""
    return _PlainUnpickler(io.BytesIO(content)).load()


def read_rows(file: IO[bytes], load_objects: Callable[[bytes], Any]) -> Iterator[Entries]:
    """Up to the last whole row. An object that is loaded as ``None`` is left out."""
    row, left = None, file.seek(0, io.SEEK_END)
    file.seek(0)
    while (left := left - _LENGTH - (size := int.from_bytes(file.read(_LENGTH), "little"))) >= 0:
        amends, tensors, objects, groups = load_plain(file.read(size))
        entries = Entries(groups=groups)
        for key, dtype, shape, count, content in tensors:
            column = Column(key, dtype, shape)
            table = np.frombuffer(content, np.uint8).reshape(count, column.width)
            entries.tensors[key] = from_bytes(column, table)
        entries.objects = {k: v for k, data in objects.items() if (v := load_objects(data))}
        if row is not None and not amends:
            yield row
        row = row | entries if row is not None and amends else entries
    if row is not None:
        yield row


def stack_rows(
    rows: Callable[[], Iterator[Entries]], size: int, folder: Path
) -> tuple[Entries, int]:
    """All rows of ``size`` envs each, and their number. The tensors are files in ``folder``."""
    like, count = Entries(), 0
    for row in rows():
        for key, value in row.tensors.items():
            known = like.tensors.get(key, value)
            if known.shape != value.shape:
                raise ValueError(
                    f"{quoted(key)} has the shapes {tuple(known.shape[1:])} and "
                    f"{tuple(value.shape[1:])} in different rows. Leave it out with in_keys."
                )
            row.tensors[key] = known.to(common_dtype(known.dtype, value.dtype))
        like, count = like | row, count + 1
    paths = {key: folder / str(number) for number, key in enumerate(like.tensors)}
    objects: dict[Key, list[Any]] = {key: [] for key in like.objects}
    with ExitStack() as stack:
        files = {key: stack.enter_context(path.open("wb")) for key, path in paths.items()}
        for row in (row.filled(like, size) for row in rows()):
            for key, file in files.items():
                file.write(np.asarray(bytes_of(row.tensors[key].to(like.tensors[key].dtype))).data)
            for key, items in objects.items():
                items += row.objects[key]
    tensors = {k: _mapped(paths[k], column_of(k, v), count * size) for k, v in like.tensors.items()}
    return Entries(tensors, objects, like.groups), count


def _mapped(path: Path, column: Column, count: int) -> torch.Tensor:
    content = np.memmap(path, np.uint8, "c") if column.width else np.empty(0, np.uint8)
    return torch.from_numpy(content).view(dtype_of(column)).view(count, *column.shape)
