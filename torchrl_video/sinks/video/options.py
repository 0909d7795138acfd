"""The arguments of the video recorders, checked and sorted."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import cloudpickle

from torchrl_video._checks import (
    optional_whole_number,
    parse_fps,
    parse_step_fn,
    text,
    whole_number,
)
from torchrl_video.arrays.keys import Key
from torchrl_video.core.columns import SummaryOptions
from torchrl_video.core.options import Options, parse_env_indices
from torchrl_video.core.triggers import parse_trigger
from torchrl_video.delivery.keep import Keep, parse_keep, rankings_of
from torchrl_video.frames.styles import KeyStyles
from torchrl_video.loggers.destination import Destination
from torchrl_video.loggers.routing import find_destinations
from torchrl_video.media.draft import try_encoding
from torchrl_video.media.encoding import RAW, Encoding, Size, parse_encoding
from torchrl_video.media.lettering import check_font
from torchrl_video.overlays.keys import parse_frame_keys, parse_overlay, with_parts
from torchrl_video.runs.clip import Caption
from torchrl_video.runs.resuming import env_steps_so_far, next_clip_number

_TIMING = (
    *("skip", "max_frames", "dump_on_done", "dump_on_reset", "per_env"),
    *("episode_trigger", "step_trigger", "video_length"),
)
Draw = Callable[[Any], Any]
Later = Draw | bool

_SUMMARY = ("success_key", "info_keys", "reward_key", "success_at", "episodes")


@dataclass(frozen=True)
class Grid:
    enabled: bool | None = None
    columns: int | None = None
    padding: int = 0
    aspect: float | None = None

    @classmethod
    def parse(
        cls, per_env: bool, make_grid: Any = None, grid_cols: Any = None, grid_padding: Any = 0
    ) -> "Grid":
        columns = optional_whole_number("grid_cols", grid_cols, 1)
        padding = whole_number("grid_padding", grid_padding, 0)
        shaped = columns is not None or padding > 0
        if per_env and (make_grid or shaped):
            raise ValueError(
                "per_env=True gives each env its own clips, so there is no grid for make_grid, "
                "grid_cols or grid_padding. Leave out one or the other."
            )
        if make_grid is None:
            return cls(True if shaped or per_env else None, columns, padding)
        if shaped and not make_grid:
            raise ValueError(
                "grid_cols and grid_padding shape a grid, but make_grid is False. "
                "Leave out one or the other."
            )
        return cls(bool(make_grid) or per_env, columns, padding)

    def columns_for(self, count: int, size: Size) -> int | None:
        """With ``aspect``: of the grids without blanks that are not tall, the nearest in shape."""
        if self.columns is not None or (aspect := self.aspect) is None:
            return self.columns
        options = [count // rows for rows in range(1, math.isqrt(count) + 1) if count % rows == 0]
        return min(options, key=lambda n: abs(n * size[1] / (count // n * size[0]) - aspect))

    def is_used(self, in_env: bool) -> bool:
        return in_env if self.enabled is None else self.enabled


class Timing:
    """Which frames go into which clip, as the user asked.

    Attributes:
        ends_on_done: A clip ends with its episode.
        counts_clips: A clip that is given no step has its number, as in TorchRL.
        follows_wrapper: A wrapper says where each clip begins and ends.
        is_episodic: Clips follow episodes or windows, and do not just run from dump to dump.
    """

    def __init__(
        self,
        *,
        skip: Any = None,
        max_frames: Any = None,
        dump_on_done: bool = False,
        dump_on_reset: bool = False,
        per_env: bool = False,
        episode_trigger: Any = None,
        step_trigger: Any = None,
        video_length: Any = None,
        keep: Keep = None,
        is_evaluation: bool = False,
        follows_wrapper: bool = False,
    ) -> None:
        self.follows_wrapper = follows_wrapper
        self.skip = optional_whole_number("skip", skip, 1)
        self.max_frames = optional_whole_number("max_frames", max_frames, 1)
        self.per_env = bool(per_env)
        self.episode_trigger = parse_trigger("episode_trigger", episode_trigger)
        self.step_trigger = parse_trigger("step_trigger", step_trigger)
        # As in Gymnasium, zero means "until the episode ends".
        self.video_length = optional_whole_number("video_length", video_length, 0) or None
        self.keep = keep
        is_triggered = episode_trigger is not None or step_trigger is not None
        has_own_end = self.video_length is not None or dump_on_reset
        self.ends_on_done = bool(dump_on_done or per_env or is_evaluation or rankings_of(keep)) or (
            not has_own_end and (is_triggered or keep is not None)
        )
        self.ends_on_reset = self.ends_on_done or bool(dump_on_reset)
        self.is_episodic = self.ends_on_reset or is_triggered or follows_wrapper
        is_ours = per_env or is_triggered or is_evaluation or dump_on_reset or follows_wrapper
        self.counts_clips = not is_ours and keep is None
        if self.video_length is not None and not self.is_episodic:
            raise ValueError(
                "video_length says how long a window lasts, but nothing starts one. "
                "Add step_trigger or episode_trigger, or cap every clip with max_frames."
            )
        if rankings_of(keep) and (self.video_length or step_trigger is not None):
            raise ValueError(
                f"keep={keep!r} compares whole episodes, but step_trigger and video_length record "
                "windows. Leave them out; max_frames shortens a clip and keeps its return."
            )

    def skip_in(self, in_env: bool, is_batched: bool) -> int:
        return self.skip or (2 if in_env and not is_batched else 1)


@dataclass(frozen=True, kw_only=True)
class VideoOptions(Options):
    """The arguments of a video recorder.

    Attributes:
        fps: The user's or the logger's, which outranks the env's.
        styles: Each key's.
        font: The file of the user's own.
        later: What draws the states under ``keys``, or true for a MuJoCo env's own view.
        names_files: Files lie at the top of the run folder, named as by Gymnasium's wrappers.
    """

    destination: Destination
    tag: str
    keys: tuple[Key, ...]
    timing: Timing
    encoding: Encoding
    styles: KeyStyles = field(default_factory=KeyStyles)
    is_mosaic: bool = False
    grid: Grid = Grid()
    overlay: tuple[Key, ...] = ()
    curves: tuple[Key, ...] = ()
    font: str | None = None
    fps: float | None = None
    caption: Caption = None
    step_fn: Callable[[], int] | None = None
    names_files: bool = False
    later: Later = False

    @classmethod
    def parse(cls, logger: Any, tag: Any, keys: tuple[Key, ...], **given: Any) -> "VideoOptions":
        """From the keyword arguments of `VideoRecorder`."""

        def take(*names: str) -> dict[str, Any]:
            return {name: given.pop(name) for name in names if name in given}

        summary = SummaryOptions.parse(**take(*_SUMMARY))
        keep = parse_keep(given.pop("keep", None), summary.names)
        timing = Timing(**take(*_TIMING), keep=keep, is_evaluation=summary.episodes is not None)
        styles = KeyStyles.parse(
            **take("layout", "value_range", "colormap", "center_crop", "resize")
        )
        is_mosaic, font = bool(given.pop("mosaic", False)), check_font(given.pop("font", None))
        curves = parse_frame_keys("curves", given.pop("curves", None))
        grid = Grid.parse(timing.per_env, **take("make_grid", "grid_cols", "grid_padding"))
        indices = parse_env_indices(given.pop("env_indices", None))
        overlay = parse_overlay(given.pop("overlay", None))
        later = parse_later(given.pop("render_later", None))
        step_fn = parse_step_fn(given.pop("step_fn", None))
        return cls(
            **route_to(logger, given),
            tag="video" if tag is None and logger is None else text("tag", tag),
            keys=keys,
            env_indices=indices,
            summary=summary,
            styles=styles,
            is_mosaic=is_mosaic,
            curves=curves,
            font=font,
            grid=grid,
            overlay=overlay,
            timing=timing,
            step_fn=step_fn,
            later=later,
            caption=given.get("caption"),
        )

    def counting_on(self) -> "VideoOptions":
        """From what the run folder holds."""
        folder = next(iter(self.folders), None)
        if self.timing.counts_clips:
            return replace(self, counted=next_clip_number(folder, self.destination.name(self.tag)))
        return replace(self, counted=env_steps_so_far(folder, self.destination.name(self.tag)))

    def with_parts_of(self, actions: tuple[Key, ...]) -> "VideoOptions":
        overlay, curves = (with_parts(keys, actions) for keys in (self.overlay, self.curves))
        return replace(self, overlay=overlay, curves=curves)

    @property
    def folders(self) -> list[Path]:
        every = (self.destination, *self.destination.copies)
        return list(dict.fromkeys(each.folder for each in every if each.folder))

    @property
    def needs_episodes(self) -> bool:
        """Whether it cannot do without knowing where they end."""
        return bool(self.timing.is_episodic or self.overlay or self.curves or self.summary.is_asked)

    @property
    def videos(self) -> tuple[Key, ...]:
        """For each file of a clip, the key that tells it from the others."""
        return ((),) if self.is_mosaic or len(self.keys) == 1 or self.later else self.keys

    def tags(self) -> list[str]:
        return [camera_tag(self.destination.name(self.tag), key) for key in self.videos]


def parse_later(later: Any) -> Later:
    if later is None or isinstance(later, bool):
        return bool(later)
    if not callable(later):
        raise TypeError(
            "render_later must be a function from one env's state to its image, True for a "
            f"MuJoCo env, or MujocoView(model); got {later!r}."
        )
    try:
        cloudpickle.dumps(later)
    except Exception as error:
        raise TypeError(
            f"render_later is sent to other processes, and cannot be pickled ({error}). Have it "
            "build its renderer in its first call."
        ) from error
    return cast(Draw, later)


def refuse_keys_for_mujoco(later: Later, in_keys: Any) -> None:
    if later is True and in_keys is not None:
        raise ValueError(
            "render_later=True takes the state from the MuJoCo env itself, so leave out in_keys. "
            "To draw the entries that they name, pass a function or a MujocoView as render_later."
        )


def camera_tag(tag: str, camera: Key) -> str:
    return "/".join((tag, *camera))


def camera_name(name: str | None, camera: Key) -> str | None:
    return name and "-".join((name, *camera))


def route_to(logger: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The options that depend on the logger."""
    kwargs = {name: value for name, value in kwargs.items() if name != "fps" or value is not None}
    destination = find_destinations(logger, kwargs)
    fps = kwargs.pop("fps", None)
    return {
        "destination": destination,
        "encoding": _choose_encoding(destination, kwargs),
        "fps": destination.fps if fps is None else parse_fps(fps),
    }


def _choose_encoding(destination: Destination, kwargs: Mapping[str, Any]) -> Encoding:
    """The frame rate is a placeholder until the env is known."""
    if destination.format == RAW:
        return Encoding(RAW)
    options = {name: value for name, value in kwargs.items() if name not in ("format", "caption")}
    encoding = parse_encoding(destination.format, Encoding.fps, options)
    try_encoding(encoding)
    return replace(encoding, max_bytes=destination.max_bytes)
