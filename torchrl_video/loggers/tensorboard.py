"""TensorBoard, which plays only GIFs, as image summaries."""

import html
import io
import itertools
import os
import re
import secrets
import threading
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from PIL import Image

from torchrl_video._extras import require
from torchrl_video.compat.loggers import TENSORBOARD_LOGGER
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.unwrap import Unwrapped
from torchrl_video.runs.clip import Clip

MAX_GIF_BYTES = 4 << 20  # TensorBoard checksums each event in Python, at 0.2 s a MiB.

_last_steps: WeakKeyDictionary[Any, dict[str, int]] = WeakKeyDictionary()
_lock = threading.Lock()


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
    log_dir = os.fspath(logger.handle.log_dir)
    log_dir = log_dir if "://" in log_dir else os.path.abspath(log_dir)
    send = _Sender(log_dir, writer)
    return Destination("gif", send=send, any_thread=True, max_bytes=MAX_GIF_BYTES, identity=log_dir)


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
        tag = add_image(writer, clip.tag, clip.path.read_bytes(), clip.step)
        if (caption := clip._tracker_caption) is not None:
            writer.add_text(f"{tag}/caption", _as_plain_text(caption), clip.step)
        writer.flush()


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


def add_image(writer: Any, name: str, content: bytes, step: int) -> str:
    """Write a GIF or PNG, and return its tag.

    TensorBoard hides what a tag has at or after a new event's step. So an image that would do
    that goes under the first of ``<name>/2``, ``<name>/3``, ... where it does not.
    """
    summary = require("tensorboard.compat.proto.summary_pb2").Summary
    with _lock:
        last_steps = _last_steps.setdefault(writer, {})
        tags = itertools.chain([name], (f"{name}/{number}" for number in itertools.count(2)))
        tag = next(tag for tag in tags if last_steps.get(tag, step - 1) < step)
        last_steps[tag] = step
    width, height = Image.open(io.BytesIO(content)).size
    image = summary.Image(height=height, width=width, colorspace=3, encoded_image_string=content)
    writer._get_file_writer().add_summary(
        summary(value=[summary.Value(tag=tag, image=image)]), step
    )
    return tag


def _as_plain_text(caption: str) -> str:
    """Text summaries are Markdown."""
    return re.sub(r"([\\`*_\[\]#|])", r"\\\1", html.escape(caption, quote=False))
