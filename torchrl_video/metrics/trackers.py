"""Outputs that show scalars, images and videos in a tracker."""

import io
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from torchrl_video._checks import parse_fps
from torchrl_video._extras import require
from torchrl_video.frames.layout import channels_last
from torchrl_video.frames.origin import Origin
from torchrl_video.frames.rgb import RGBConverter, Style
from torchrl_video.loggers import tensorboard
from torchrl_video.loggers.sending import log_video
from torchrl_video.media.gif import write_gif
from torchrl_video.media.pixels import Pixels
from torchrl_video.metrics.retrying import LAYOUTS, Metric, write_each


class TensorBoardOutput:
    """Writes scalars as ``scalars/<name>``, images as PNG and videos as animated GIF.

    Args:
        logdir: A folder, or a URL that TensorBoard can write to. It is opened at the first write.
        fps: The frame rate of videos.
    """

    def __init__(self, logdir: str | os.PathLike[str], fps: float = 20) -> None:
        require("tensorboard")
        place = os.fspath(logdir)
        self._logdir = place if "://" in place else os.path.abspath(os.path.expanduser(place))
        self._fps = parse_fps(fps)
        self._writer: Any = None

    def __call__(self, metrics: list[Metric]) -> None:
        if self._writer is None:
            self._writer = tensorboard.open_writer(self._logdir)
        try:
            write_each(metrics, self._write)
        finally:
            self._writer.flush()

    def _write(self, step: int, name: str, value: NDArray[Any]) -> None:
        if value.ndim == 0:
            self._writer.add_scalar(f"scalars/{name}", float(value), step)
            return
        frames, file = _to_frames(name, value), io.BytesIO()
        if value.ndim < 4:
            Image.fromarray(frames[0]).save(file, "png")
        else:
            write_gif(file, lambda: frames, self._fps, tensorboard.MAX_GIF_BYTES)
        tensorboard.add_image(self._writer, name, file.getvalue(), step)


class LoggerOutput:
    """Makes any TorchRL logger an output. An image becomes a video of one frame.

    Args:
        fps: The frame rate of videos. Defaults to the logger's ``video_fps``, else 30.
    """

    def __init__(self, logger: Any, fps: float | None = None) -> None:
        if not callable(getattr(logger, "log_scalar", None)):
            raise TypeError(f"logger must have a log_scalar method, got {type(logger).__name__}.")
        self._logger = logger
        self._fps = None if fps is None else parse_fps(fps)

    def __call__(self, metrics: list[Metric]) -> None:
        write_each(metrics, self._write)

    def _write(self, step: int, name: str, value: NDArray[Any]) -> None:
        if value.ndim == 0:
            self._logger.log_scalar(name, float(value), step=step)
        else:
            log_video(self._logger, name, _to_frames(name, value), step=step, fps=self._fps)


def _to_frames(name: str, value: NDArray[Any]) -> Pixels:
    """An image or video as uint8 ``(T, H, W, 3)``."""
    layout = LAYOUTS[value.ndim]
    images = channels_last(torch.from_numpy(np.require(value, requirements=["W"])), layout)
    bounds = (0.0, 1.0 if value.dtype.kind == "f" else 255.0)
    frames: Pixels = RGBConverter(Style(), repr(name), Origin(bounds))(images).numpy()
    return frames.reshape(-1, *frames.shape[-3:])
