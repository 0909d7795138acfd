"""Collects scalars, images and videos under a live step, and writes them to outputs."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import total_ordering
from typing import Any, SupportsInt

import numpy as np
import torch
from numpy.typing import NDArray

from torchrl_video._checks import parse_step, whole_number
from torchrl_video.frames.layout import fitting_layouts
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import check_size
from torchrl_video.metrics.retrying import LAYOUTS, Metric, Output, RetryingOutput
from torchrl_video.metrics.text import JSONLOutput, TerminalOutput


@total_ordering
class Counter:
    """A step that the training loop advances and a `MetricsLogger` reads."""

    def __init__(self, initial: int = 0) -> None:
        self.value = whole_number("initial", initial)

    def increment(self, amount: int = 1) -> None:
        self.value += whole_number("amount", amount)

    def __int__(self) -> int:
        return self.value

    __index__ = __int__

    def __eq__(self, other: object) -> bool:
        return self.value == other

    def __lt__(self, other: Any) -> bool:
        return bool(self.value < other)

    def __add__(self, other: Any) -> Any:
        return self.value + other

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"Counter({self.value})"


class MetricsLogger:
    """Gathers values with `add`, and hands them to every output with `write`.

    It is also a logger for `VideoRecorder` and `log_video`.

    Args:
        step: A `Counter`, or anything else whose ``int()`` is the current step.
        outputs: Callables that take a list of ``(step, name, array)``.
        multiplier: Scales the step, as for action repeat.
    """

    def __init__(self, step: SupportsInt, outputs: Iterable[Output], multiplier: int = 1) -> None:
        if not hasattr(step, "__int__"):
            raise TypeError(f"step must be a Counter, or have an int(), got {step!r}.")
        listed = list(outputs) if isinstance(outputs, Iterable) else None
        if listed is None or not all(callable(o) and not isinstance(o, type) for o in listed):
            raise TypeError(
                f"outputs must be a list of callables such as TerminalOutput(), got {outputs!r}. "
                "Wrap a TorchRL logger in LoggerOutput."
            )
        self._step = step
        self._multiplier = whole_number("multiplier", multiplier, 1)
        self._outputs = [RetryingOutput(output) for output in listed]
        self._shows_videos = not all(type(o) in (JSONLOutput, TerminalOutput) for o in listed)
        self._metrics: list[Metric] = []
        self._videos: list[Metric] = []
        self._last_fps: tuple[int, float] | None = None

    def add(self, mapping: Mapping[str, Any], prefix: str | None = None) -> None:
        """Copy values and stamp them with the step. If one is refused, the others are added.

        A number is a scalar, ``(H, W)`` or ``(H, W, C)`` an image, and ``(T, H, W, C)`` or
        ``(N, T, C, H, W)`` a video. Pictures are uint8, or floats in 0..1.
        """
        step = self._now()
        errors = []
        for key, value in mapping.items():
            name = f"{prefix}_{key}" if prefix else str(key)
            try:
                self._metrics.append((step, name, _to_array(name, value)))
            except (TypeError, ValueError) as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def scalar(self, name: str, value: Any) -> None:
        self.add({name: value})

    def image(self, name: str, value: Any) -> None:
        self.add({name: value})

    def video(self, name: str, value: Any) -> None:
        self.add({name: value})

    def write(self, fps: bool = False) -> None:
        """Hand the values to the outputs. One that fails warns, and gets them again next time.

        Args:
            fps: Add a scalar ``fps``: the steps per second since the last such call.
        """
        if fps:
            self.scalar("fps", self._steps_per_second())
        metrics, self._metrics, self._videos = self._metrics + self._videos, [], []
        self._emit(metrics)

    def log_video(self, name: str, video: Any, step: int | None = None, **kwargs: Any) -> None:
        """Add a video, at ``step`` as it is given or else at the current step."""
        stamp = self._now() if step is None else parse_step(step)
        self._videos.append((stamp, name, _to_array(name, video)))

    def _now(self) -> int:
        return int(self._step) * self._multiplier

    def _write_videos(self) -> None:
        videos, self._videos = self._videos, []
        if videos:
            self._emit(videos)

    def _adapt_destination(self, destination: Destination) -> Destination:
        """A recorder's clips take our step. They wait for `write` or a dump, because the
        outputs encode, which must not happen inside an env's step.
        """
        if not self._shows_videos:
            raise ValueError(
                "This MetricsLogger has only outputs for scalars, so videos would be lost. "
                "Add a TensorBoardOutput or a LoggerOutput."
            )
        return replace(destination, step_fn=self._now, flush=self._write_videos)

    def _emit(self, metrics: list[Metric]) -> None:
        for output in self._outputs:
            output.write(metrics)

    def _steps_per_second(self) -> float:
        last, now = self._last_fps, (self._now(), time.perf_counter())
        self._last_fps = now
        return 0.0 if last is None else (now[0] - last[0]) / max(now[1] - last[1], 1e-9)


def _to_array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        tensor = value.detach()
        _check_picture_size(name, tensor.shape)
        value = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
    elif isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return _to_array(name, as_tensor(value, repr(name)))
    _check_picture_size(name, getattr(value, "shape", ()))
    array = np.array(value)
    if array.dtype.kind not in "buif":
        raise TypeError(f"The metric {name!r} must hold real numbers, got {value!r:.80}.")
    if array.shape == (1,):
        return array.reshape(())
    is_picture = LAYOUTS.get(array.ndim) in fitting_layouts(array.shape)
    if array.ndim and not (is_picture and array.size):
        raise ValueError(
            f"The metric {name!r} has shape {array.shape}. It must be a scalar, an image (H, W) "
            "or (H, W, C), or a video (T, H, W, C) or (N, T, C, H, W), with C of 1, 3 or 4."
        )
    return array


def _check_picture_size(name: str, shape: tuple[int, ...]) -> None:
    if 2 <= len(shape) <= 5:
        height, width = shape[-3:-1] if len(shape) in (3, 4) else shape[-2:]
        check_size((height, width), f"Make the metric {name!r} smaller.")
