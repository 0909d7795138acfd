"""The arguments of the recorders, checked and sorted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle

from torchrl_video._checks import optional_whole_number, whole_number
from torchrl_video.core.keep import ByReturn, Keep, parse_keep
from torchrl_video.episodes.entries import Key, as_key, outside_next
from torchrl_video.frames.rgb import Style
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.draft import try_encoding
from torchrl_video.media.encoding import RAW, Encoding, parse_encoding
from torchrl_video.overlays.numbers import COLUMNS

Trigger = Callable[[int], bool]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the arguments of every recorder have in common."""

    env_indices: tuple[int, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Triggers are often lambdas. A logger may hold queues, which need the outer pickler.
        outer = {name: v for name, v in vars(self).items() if isinstance(v, Destination)}
        rest = {name: v for name, v in vars(self).items() if name not in outer}
        return _unpickle, (type(self), cloudpickle.dumps(rest), outer)


def _unpickle(kind: type[Options], rest: bytes, outer: dict[str, Any]) -> Options:
    return kind(**cloudpickle.loads(rest), **outer)


@dataclass(frozen=True)
class Grid:
    enabled: bool | None = None
    columns: int | None = None
    padding: int = 0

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

    def is_used(self, in_env: bool) -> bool:
        return in_env if self.enabled is None else self.enabled


class Timing:
    """Which frames go into which clip, as the user asked.

    Attributes:
        ends_on_done: A clip ends with its episode.
        follows_dumps: A clip that ends by itself takes the step of the next dump.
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
        keep: Any = None,
    ) -> None:
        self.skip = optional_whole_number("skip", skip, 1)
        self.max_frames = optional_whole_number("max_frames", max_frames, 1)
        self.per_env = bool(per_env)
        self.episode_trigger = parse_trigger("episode_trigger", episode_trigger)
        self.step_trigger = parse_trigger("step_trigger", step_trigger)
        # As in Gymnasium, zero means "until the episode ends".
        self.video_length = optional_whole_number("video_length", video_length, 0) or None
        self.keep: Keep = parse_keep(keep)
        is_triggered = episode_trigger is not None or step_trigger is not None
        has_own_end = self.video_length is not None or dump_on_reset
        self.ends_on_done = bool(dump_on_done or per_env or isinstance(keep, ByReturn)) or (
            not has_own_end and (is_triggered or keep is not None)
        )
        self.ends_on_reset = self.ends_on_done or bool(dump_on_reset)
        self.is_episodic = self.ends_on_reset or is_triggered
        # With dump_on_done alone, the clips are numbered as TorchRL numbers them.
        self.follows_dumps = bool(per_env or is_triggered or dump_on_reset or keep is not None)
        if self.video_length is not None and not self.is_episodic:
            raise ValueError(
                "video_length says how long a window lasts, but nothing starts one. "
                "Add step_trigger or episode_trigger, or cap every clip with max_frames."
            )
        if isinstance(keep, ByReturn) and (self.video_length or step_trigger is not None):
            raise ValueError(
                f"keep={keep!r} compares whole episodes, but step_trigger and video_length record "
                "windows. Leave them out; max_frames shortens a clip and keeps its return."
            )

    def skip_in(self, in_env: bool, is_batched: bool) -> int:
        return self.skip or (2 if in_env and not is_batched else 1)


@dataclass(frozen=True, kw_only=True)
class VideoOptions(Options):
    """``fps`` is the user's or the logger's, which outranks the env's."""

    destination: Destination
    tag: str
    keys: tuple[Key, ...]
    timing: Timing
    encoding: Encoding
    style: Style = field(default_factory=Style)
    grid: Grid = Grid()
    overlay: tuple[Key, ...] = ()
    fps: float | None = None
    caption: str | None = None
    step_fn: Callable[[], int] | None = None

    def tags(self) -> list[str]:
        """The name of each camera's clips."""
        tag = self.destination.name(self.tag)
        return [tag] if len(self.keys) == 1 else ["/".join((tag, *key)) for key in self.keys]


def parse_keys(name: str, keys: Any) -> tuple[Key, ...]:
    try:
        parsed = tuple(map(as_key, [keys] if isinstance(keys, str | tuple) else keys))
    except TypeError:
        parsed = ()
    if not parsed or not all(map(any, parsed)) or len(set(parsed)) < len(parsed):
        raise ValueError(
            f"{name} must be a list of different keys, each a string or a tuple of strings, "
            f"got {keys!r}."
        )
    return parsed


def parse_overlay(overlay: Any) -> tuple[Key, ...]:
    if overlay is None or isinstance(overlay, bool) or overlay == []:
        return tuple(map(as_key, COLUMNS)) if overlay else ()
    # A frame's own data is what TorchRL puts under "next".
    return parse_keys("overlay", list(map(outside_next, parse_keys("overlay", overlay))))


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


def parse_trigger(name: str, trigger: Any) -> Trigger | None:
    if trigger is None or callable(trigger):
        return trigger  # type: ignore[no-any-return]
    try:
        return partial(_every, whole_number(name, trigger, 1))
    except TypeError:
        raise TypeError(
            f"{name} must be a function from an int to a bool, or an int for every n-th; "
            f"got {trigger!r}."
        ) from None


def _every(period: int, number: int) -> bool:
    return number % period == 0


class EpisodeChoice:
    """Asks a trigger once for each episode, since it may be random or keep a count."""

    def __init__(self, trigger: Trigger | None, default: bool = True) -> None:
        self._trigger = trigger
        self._default = default
        self._answers: dict[int, tuple[int, bool]] = {}

    def ask(self, row: int, number: int) -> bool:
        if self._trigger is not None and self._answers.get(row, (None,))[0] != number:
            self._answers[row] = (number, bool(self._trigger(number)))
        return self.answer(row, number)

    def answer(self, row: int, number: int) -> bool:
        """What `ask` was told. This runs no code of the user's."""
        return self._default if self._trigger is None else self._answers.get(row) == (number, True)


def choose_encoding(destination: Destination, kwargs: Mapping[str, Any]) -> Encoding:
    """The frame rate is a placeholder until the env is known."""
    if destination.format == RAW:
        return Encoding(RAW)
    options = {name: value for name, value in kwargs.items() if name not in ("format", "caption")}
    encoding = parse_encoding(destination.format, Encoding.fps, options)
    try_encoding(encoding)
    return replace(encoding, max_bytes=destination.max_bytes)
