"""Logs the videos that a policy samples, as a callback in the manner of FastVideo's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torchrl_video._checks import whole_number
from torchrl_video._warnings import warn
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.loggers.routing import find_destination
from torchrl_video.loggers.sending import log_video
from torchrl_video.runs.drafts import RESCUE_FOLDER, draft_folder
from torchrl_video.runs.source import current_rank
from torchrl_video.video import write_video

_NAME = "rl_sample_videos"


class _Video(NamedTuple):
    path: str | os.PathLike[str]
    caption: str | None
    fps: float | None


class Tracker:
    """Gives any logger the two methods that `LogRLSamplesCallback` calls."""

    def __init__(self, logger: Any) -> None:
        find_destination(logger, {})  # Refuses what is no logger.
        self._logger = logger

    def video(
        self, path: str | os.PathLike[str], *, caption: str | None = None, fps: float | None = None
    ) -> object:
        """Describe a file for `log_artifacts`, which reads it."""
        return _Video(path, caption, fps)

    def log_artifacts(self, artifacts: Mapping[str, Any], step: int) -> None:
        """Log results of `video`. Those in a list are named ``<name>/0``, ``<name>/1``, ...

        A video that the logger refuses is saved in a run folder, with a warning.
        """
        for name, value in artifacts.items():
            is_list = isinstance(value, list)
            for index, video in enumerate(value if is_list else [value]):
                if not isinstance(video, _Video):
                    raise TypeError(f"{name!r} must hold results of video(), got {video!r:.80}.")
                tag = f"{name}/{index}" if is_list else name
                try:
                    _send(self._logger, tag, video, step)
                except Exception as error:
                    _rescue(tag, video, step, error)


class LogRLSamplesCallback:
    """Logs ``outputs["sample_videos"]`` through ``method.tracker``, on rank 0.

    Where a trainer takes only its own callbacks, mix it in: ``class Samples(LogRLSamplesCallback,
    Callback)``. A failure warns and never ends training.

    Args:
        every_steps: How often to log. Zero or less means at every step.
        max_videos: How many of the batch to log.
        fps: Their frame rate.
    """

    def __init__(self, *, every_steps: Any = 1, max_videos: Any = 4, fps: Any = 16) -> None:
        super().__init__()
        self.every_steps = _cast("every_steps", every_steps, None)
        self.max_videos = _cast("max_videos", max_videos, 0)
        self.fps = _cast("fps", fps, 1)

    def on_before_optimizer_step(
        self, method: Any, iteration: int = 0, outputs: Mapping[str, Any] | None = None
    ) -> None:
        """Log ``(B, 3, T, H, W)`` videos, captioned by ``outputs["sample_prompts"]``."""
        if outputs is None or (self.every_steps > 0 and iteration % self.every_steps):
            return
        videos, tracker = outputs.get("sample_videos", None), getattr(method, "tracker", None)
        if videos is None or tracker is None or current_rank():
            return
        step = int(iteration)
        try:
            with draft_folder(None) as folder:
                samples = self._write(folder, videos, outputs.get("sample_prompts", None), step)
                self._log(tracker, samples, step)
        except Exception as error:
            _warn(f"The sample videos of step {step} were not logged", error)

    def _write(self, folder: Path, videos: Any, prompts: Any, step: int) -> list[_Video]:
        used = videos[: self.max_videos]
        if isinstance(prompts, str):
            prompts = [prompts] * len(used)
        samples = []
        for index, video in enumerate(used):
            has_prompt = prompts is not None and index < len(prompts) and prompts[index] is not None
            path = folder / f"sample_{step}_{index}.mp4"
            try:
                write_video(path, _frames_first(video), self.fps, layout="chw")
            except Exception as error:
                _warn(f"Sample video {index} of step {step} was not logged", error)
            else:
                samples.append(
                    _Video(str(path), str(prompts[index]) if has_prompt else None, self.fps)
                )
        return samples

    def _log(self, tracker: Any, samples: list[_Video], step: int) -> None:
        try:
            made = [tracker.video(s.path, caption=s.caption, fps=s.fps) for s in samples]
            if artifacts := [artifact for artifact in made if artifact is not None]:
                tracker.log_artifacts({_NAME: artifacts}, step)
        except Exception as error:
            for index, sample in enumerate(samples):
                _rescue(f"{_NAME}/{index}", sample, step, error)


def _send(logger: Any, tag: str, video: _Video, step: int) -> None:
    log_video(logger, tag, video.path, step=step, fps=video.fps, caption=video.caption)


def _rescue(tag: str, video: _Video, step: int, error: Exception) -> None:
    _send(RESCUE_FOLDER, tag, video, step)
    _warn(
        f"The tracker failed, so a video of step {step} is in {os.path.abspath(RESCUE_FOLDER)}",
        error,
    )


def _frames_first(video: Any) -> Any:
    tensor = as_tensor(video, "A sample video")
    if tensor.ndim != 4 or tensor.shape[0] not in (1, 3, 4):
        raise ValueError(
            f"sample_videos must be (B, 3, T, H, W), and one has shape {tuple(tensor.shape)}."
        )
    return tensor.cpu().transpose(0, 1)


def _cast(name: str, value: Any, minimum: int | None) -> int:
    """YAML may give a string or a float."""
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be a whole number, got {value!r}.") from None
    return whole_number(name, number, minimum)


def _warn(what: str, error: Exception) -> None:
    warn(f"{what}: {type(error).__name__}: {error}", RuntimeWarning)
