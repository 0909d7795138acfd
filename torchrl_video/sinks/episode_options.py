"""The arguments of the recorders that store episodes."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchrl_video._checks import parse_fps, parse_step_fn
from torchrl_video.arrays.keys import parse_keys
from torchrl_video.core.columns import SummaryOptions
from torchrl_video.core.options import parse_env_indices
from torchrl_video.core.triggers import Trigger, parse_trigger
from torchrl_video.delivery.keep import Keep, parse_keep
from torchrl_video.episode_files.names import FOLDER
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.runs.resuming import env_steps_so_far
from torchrl_video.sinks.transitions import DataOptions

TAG = "episode"


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(DataOptions):
    folder: Path
    trigger: Trigger | None = None
    keep: Keep = None
    fps: float | None = None
    step_fn: Callable[[], int] | None = None

    @classmethod
    def parse(
        cls,
        directory: str | os.PathLike[str],
        in_keys: Any = None,
        env_indices: Any = None,
        episode_trigger: Any = None,
        keep: Any = None,
        success_key: Any = None,
        info_keys: Any = None,
        reward_key: Any = None,
        success_at: Any = None,
        episodes: Any = None,
        fps: Any = None,
        step_fn: Any = None,
        **unknown: Any,
    ) -> "EpisodeOptions":
        for name in unknown:
            known = ", ".join(list(inspect.signature(cls.parse).parameters)[1:-1])
            raise TypeError(f"Unknown argument {name!r}. Stored episodes take {known}.")
        summary = SummaryOptions.parse(success_key, info_keys, reward_key, success_at, episodes)
        return cls(
            summary=summary,
            in_keys=None if in_keys is None else parse_keys("in_keys", in_keys),
            env_indices=parse_env_indices(env_indices),
            trigger=parse_trigger("episode_trigger", episode_trigger),
            keep=parse_keep(keep, summary.names),
            fps=None if fps is None else parse_fps(fps),
            step_fn=parse_step_fn(step_fn),
            folder=_make_folder(run := make_run_folder(directory)),
            counted=env_steps_so_far(run, TAG),
        )


def _make_folder(run: Path) -> Path:
    (run / FOLDER).mkdir(exist_ok=True)
    return run / FOLDER
