"""TensorBoard, which plays only GIFs, as image summaries."""

import html
import io
import itertools
import math
import os
import re
import secrets
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, Any

from PIL import Image

from torchrl_video import system
from torchrl_video._extras import require
from torchrl_video.compat.loggers import TENSORBOARD_LOGGER
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.runs.clip import Clip

MAX_GIF_BYTES = 4 << 20  # TensorBoard checksums each event in Python, at 0.2 s a MiB.

_folders: dict[str, "_LogFolder"] = {}
system.after_fork(_folders.clear)  # Their locks may be held.


def route(logger: Unwrapped, format: str | None) -> Destination | None:
    if logger.is_bare("torch.utils.tensorboard.SummaryWriter"):
        writer = logger.handle
    elif logger.logs_like(TENSORBOARD_LOGGER):
        writer = None if logger.remote else logger.handle.experiment
    else:
        return None
    if format not in (None, "gif"):
        raise ValueError(f"TensorBoard plays only GIFs, so leave out format={format!r}.")
    require("tensorboard")
    log_dir = _absolute(os.fspath(logger.handle.log_dir))
    send = _Sender(log_dir, writer)
    return Destination("gif", send=send, any_thread=True, max_bytes=MAX_GIF_BYTES, identity=log_dir)


def _absolute(place: str) -> str:
    return place if "://" in place else os.path.abspath(place)


class _Sender:
    """Uses the logger's writer in the logger's process, and elsewhere one of its own."""

    def __init__(self, log_dir: str, writer: Any = None) -> None:
        self._log_dir = log_dir
        self._writer = writer

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sender, (self._log_dir,)

    def __call__(self, clip: Clip) -> None:
        assert clip.path is not None
        writer = self._writer
        if writer is None or not _is_running(writer):
            writer = _own_writer(self._log_dir, os.getpid())
        add_image(writer, clip.tag, clip.path.read_bytes(), clip.step, clip._tracker_caption)


def _is_running(writer: Any) -> bool:
    """A writer that came through a fork has lost its thread, and would hang in ``flush``."""
    events = getattr(writer.file_writer, "event_writer", None)
    worker = getattr(getattr(events, "_async_writer", None), "_worker", None)
    return worker is None or bool(worker.is_alive())


def open_writer(log_dir: str) -> Any:
    require("tensorboard")
    return require("torch.utils.tensorboard").SummaryWriter(log_dir)


@cache
def _own_writer(log_dir: str, pid: int) -> Any:
    """In a subfolder, because writers that share a folder hide each other's events."""
    return open_writer(f"{log_dir.rstrip('/')}/videos-{secrets.token_hex(3)}")


def add_image(
    writer: Any, name: str, content: bytes, step: int, caption: str | None = None
) -> None:
    """Write a GIF or PNG, under a tag where it hides nothing."""
    summary = require("tensorboard.compat.proto.summary_pb2").Summary
    width, height = Image.open(io.BytesIO(content)).size
    image = summary.Image(height=height, width=width, colorspace=3, encoded_image_string=content)
    events = writer._get_file_writer()
    place, file = os.path.split(events.event_writer._file_name)
    place = _absolute(place)
    folder = _folders.setdefault(place, _LogFolder(place))
    with folder.locked():
        tag = folder.claim_tag(file, name, step)
        events.add_summary(summary(value=[summary.Value(tag=tag, image=image)]), step)
        if caption is not None:
            writer.add_text(f"{tag}/caption", _as_plain_text(caption), step)
        writer.flush()


class _EventFile:
    """The last step of each tag in a file that may still grow."""

    def __init__(self) -> None:
        self.last_steps: dict[str, float] = {}
        self.position = 0

    def read_on(self, file: IO[bytes], size: int) -> None:
        """TensorBoard's own reader would checksum every image, and cannot go on from a position."""
        parse = require("tensorboard.compat.proto.event_pb2").Event.FromString
        damaged = require("google.protobuf.message").DecodeError
        file.seek(self.position)
        while len(header := file.read(12)) == 12:  # A length and its checksum.
            (length,) = struct.unpack_from("<Q", header)
            if (end := self.position + 12 + length + 4) > size:
                break
            with suppress(damaged):
                event = parse(file.read(length + 4)[:length])
                for value in event.summary.value:
                    # A tag shows one kind of data, so that of a scalar is never free.
                    self.last_steps[value.tag] = event.step if value.HasField("image") else math.inf
            self.position = end


class _LogFolder:
    """The event files that TensorBoard shows as one run, whichever job wrote them."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._is_local = "://" not in place
        self._files: defaultdict[str, _EventFile] = defaultdict(_EventFile)
        self._lock = threading.Lock()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock, ExitStack() as stack:
            if self._is_local:
                with suppress(OSError):  # Some network file systems have no locks.
                    file = stack.enter_context(open(f"{self._place}/.images.lock", "ab"))
                    system.lock_file(file, wait=True)
                    stack.callback(system.unlock_file, file)  # A fork may have kept it open.
            yield

    def claim_tag(self, own_file: str, name: str, step: int) -> str:
        """The first of ``<name>``, ``<name>/2``, ... that is free for an image in ``own_file``.

        TensorBoard reads files in the order of their names, and each event hides what its tag has
        at or after its step. So a tag must be at an earlier step, and in no later file.
        """
        taken = {
            tag
            for file in self._read_files(own_file)
            for tag, last_step in self._files[file].last_steps.items()
            if last_step >= step or file > own_file
        }
        tags = itertools.chain([name], (f"{name}/{number}" for number in itertools.count(2)))
        tag = next(tag for tag in tags if tag not in taken)
        self._files[own_file].last_steps[tag] = step
        return tag

    def _read_files(self, own_file: str) -> set[str]:
        """At a URL a file comes whole, so there our own is known only by the tags we claimed."""
        gfile = require("tensorboard.compat").tf.io.gfile
        names = {name for name in gfile.listdir(self._place) if ".tfevents." in name}
        for name in names if self._is_local else names - {own_file}:
            path = f"{self._place}/{name}"
            is_readable = not self._is_local or os.access(path, os.R_OK)
            if is_readable and (size := gfile.stat(path).length) > self._files[name].position:
                with (
                    open(path, "rb")
                    if self._is_local
                    else io.BytesIO(gfile.GFile(path, "rb").read())
                ) as file:
                    self._files[name].read_on(file, size)
        return names | {own_file}


def _as_plain_text(caption: str) -> str:
    """Text summaries are Markdown."""
    return re.sub(r"([\\`*_\[\]#|])", r"\\\1", html.escape(caption, quote=False))
