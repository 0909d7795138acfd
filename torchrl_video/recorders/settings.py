"""The arguments of a VideoRecorder, checked and sorted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensordict.utils import NestedKey, unravel_key

from torchrl_video._checks import optional_whole_number, whole_number
from torchrl_video.frames.rgb import Style
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.draft import try_encoding
from torchrl_video.media.encoding import RAW, Encoding, parse_encoding
from torchrl_video.overlays.numbers import COLUMNS
from torchrl_video.recorders.schedule import Schedule


@dataclass(frozen=True)
class Grid:
    enabled: bool | None
    columns: int | None
    padding: int

    @classmethod
    def parse(cls, make_grid: Any, grid_cols: Any, grid_padding: Any, per_env: bool) -> "Grid":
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


@dataclass(frozen=True)
class Settings:
    destination: Destination
    tag: str
    keys: tuple[NestedKey, ...]
    env_indices: tuple[int, ...] | None
    style: Style
    grid: Grid
    overlay: tuple[NestedKey, ...]
    schedule: Schedule
    encoding: Encoding
    fps: float | None  # The user's or the logger's, which outranks the env's.
    caption: str | None
    step_fn: Callable[[], int] | None

    def tags(self) -> list[str]:
        """The name of each camera's clips."""
        tag = self.destination.name(self.tag)
        if len(self.keys) == 1:
            return [tag]
        return [f"{tag}/{key_name(key)}" for key in self.keys]


def key_name(key: NestedKey) -> str:
    return key if isinstance(key, str) else "/".join(key)


def parse_keys(name: str, keys: Any) -> tuple[NestedKey, ...]:
    listed = [keys] if isinstance(keys, str | tuple) else keys
    try:
        parsed = tuple(unravel_key(key) for key in listed)
    except (TypeError, RuntimeError):
        parsed = ()
    if not parsed or not all(parsed) or len(set(parsed)) < len(parsed):
        raise ValueError(
            f"{name} must be a list of different keys, each a string or a tuple of strings, "
            f"got {keys!r}."
        )
    return parsed


def parse_overlay(overlay: Any) -> tuple[NestedKey, ...]:
    if overlay is None or isinstance(overlay, bool) or (isinstance(overlay, list) and not overlay):
        return tuple(COLUMNS) if overlay else ()
    keys = parse_keys("overlay", overlay)
    # A frame's own data is what TorchRL puts under "next".
    return parse_keys("overlay", [key[1:] if key[0] == "next" else key for key in keys])


def parse_env_indices(indices: Any) -> tuple[int, ...] | None:
    if indices is None:
        return None
    listed = indices.tolist() if hasattr(indices, "tolist") else indices
    if not hasattr(listed, "__iter__"):
        listed = [listed]
    parsed = tuple(whole_number("Each of env_indices", index, 0) for index in listed)
    if not parsed or len(set(parsed)) < len(parsed):
        raise ValueError(f"env_indices must list one or more different envs, got {indices!r}.")
    return parsed


def choose_encoding(destination: Destination, kwargs: Mapping[str, Any]) -> Encoding:
    """The frame rate is a placeholder until the env is known."""
    if destination.format == RAW:
        return Encoding(RAW)
    options = {name: value for name, value in kwargs.items() if name not in ("format", "caption")}
    encoding = parse_encoding(destination.format, Encoding.fps, options)
    try_encoding(encoding)
    return replace(encoding, max_bytes=destination.max_bytes)
