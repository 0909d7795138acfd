"""Which stored entries make each feature of a LeRobot dataset."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_video._warnings import warn
from torchrl_video.arrays.keys import Key, as_key, outside_next, parse_keys, quoted
from torchrl_video.episode_files.layout import LEAST_SIDE, Image
from torchrl_video.episodes.export.roles import Roles, names
from torchrl_video.episodes.export.source import Source, Values

TASK = "task"
INDICES = ("frame_index", "episode_index", "index", "task_index")

_STATE, _ENV_STATE, _CAMERAS = (
    f"observation.{n}" for n in ("state", "environment_state", "images.")
)
_VECTORS = (_STATE, _ENV_STATE, "action")  # Policies take these as flat float32.
_RESERVED = {"timestamp", TASK, *INDICES} | {
    f"next.{n}" for n in ("reward", "done", "terminated", "truncated", "success")
}
_OF_A_POLICY = ("observation", "action")  # It takes and gives all that begins so, and all videos.
TASK_NAMES = (TASK, "instruction", "language_instruction", "mission")
_LARGEST_STATE = 64  # Of an entry with several dimensions, such as a matrix.
_MOST_DIMS = 6  # Of a column, with its rows.
_LEAST_DEPTH_SIDE = 16  # HEVC's limit.


class Column(NamedTuple):
    """A feature in the table. Several entries are flattened and joined.

    Attributes:
        like: An array without rows, of its dtype and shape.
    """

    keys: list[Key]
    like: Values
    labels: list[str] | None = None

    def gather(self, values: Mapping[Key, Values]) -> Values:
        parts = [values[key].reshape(len(values[key]), -1) for key in self.keys]
        for key, part in zip(self.keys, parts, strict=True):
            if (
                part.dtype.kind in "iu"
                and (part.astype(self.like.dtype).astype(part.dtype) != part).any()
            ):
                raise ValueError(
                    f"{quoted(key)} has whole numbers that {self.like.dtype} cannot hold. "
                    "Give it a feature of its own with keys, or leave it out."
                )
        return np.concatenate(parts, 1).astype(self.like.dtype).reshape(-1, *self.like.shape[1:])


class Camera(NamedTuple):
    key: Key
    like: Values
    size: tuple[int, int]
    is_depth: bool


class Features(NamedTuple):
    """What is written.

    Attributes:
        arrays: All that the columns and the task are made of.
        films: Videos that are no part of the observation, and so must not be features.
    """

    columns: dict[str, Column]
    cameras: dict[str, Camera]
    task: Key | None
    arrays: dict[Key, Values]
    films: dict[str, Key]


def choose_features(source: Source, keys: Any, lossless: bool, needs_task: bool) -> Features:
    roles = source.roles
    wanted = _parse(roles, keys)
    texts = [key for key, name in wanted.items() if name == TASK] or [
        key
        for key in (*wanted, *roles.observations, *roles.extras)
        if key in roles.objects and key[-1] in TASK_NAMES and not wanted.get(key)
    ]
    task = texts[: int(needs_task)]
    wanted = {
        key: None if name == TASK else name for key, name in wanted.items() if key not in task
    }
    arrays, groups = source.arrays(wanted), defaultdict(list)
    taken = {name for key in wanted if (name := _own_name(key))}
    for key, name in wanted.items():
        groups[name or _default_name(source, key, arrays[key], lossless, taken)].append(key)
    if unmapped := groups.pop("", None):
        shown = (f"{quoted(k)} ({arrays[k].dtype}, {arrays[k].shape[1:]})" for k in unmapped)
        raise ValueError(
            f"LeRobot has no feature for {', '.join(shown)}. A camera is one uint8 picture or one "
            "depth map, so record before frames are stacked or become floats. Or list the entries "
            "to export in keys."
        )
    features = Features({}, {}, next(iter(task), None), source.arrays(task), {})
    for name, own in groups.items():
        if "/" in name or name in _RESERVED:
            raise ValueError(f"{names(own)} cannot be called {name!r}. Give another name in keys.")
        camera = _camera(source, own[0], arrays[own[0]]) if len(own) == 1 else None
        is_picture = camera is not None and not camera.is_depth and name == _own_name(own[0])
        if not (name.startswith(_CAMERAS) or is_picture):
            features.columns[name] = _column(name, {key: arrays[key] for key in own})
            features.arrays.update({key: arrays[key] for key in own})
        elif camera:
            features.cameras[name] = camera
        else:
            raise ValueError(
                f"{name!r} takes one uint8 picture or depth map, and not {names(own)}."
            )
    if keys is None:
        _add_extras(source, features)
    return features


def labels(sizes: Mapping[Key, int]) -> list[str]:
    """For the numbers of some entries that are joined."""
    return [".".join(k) + f".{n}" * (size > 1) for k, size in sizes.items() for n in range(size)]


def _parse(roles: Roles, keys: Any) -> dict[Key, str | None]:
    """The entries to export, each with its feature if the user has named that."""
    if keys is None:
        return dict.fromkeys([*roles.observations, *roles.actions])
    if not isinstance(keys, Mapping):
        keys = dict.fromkeys(parse_keys("keys", keys))
    if not all(name is None or (isinstance(name, str) and name) for name in keys.values()):
        raise TypeError(f"keys must map stored keys to the names of features, got {keys!r}.")
    wanted = {key: name for prefix, name in keys.items() for key in roles.under(as_key(prefix))}
    actions = [] if "action" in wanted.values() else roles.actions
    return wanted | {key: None for key in actions if key not in wanted}


def _add_extras(source: Source, features: Features) -> None:
    videos = {image.key for episode in source.episodes for image in episode.manifest.layout.images}
    placed = {features.task}
    if set(source.success_flags.values()) == {flag := ("next", "success")}:
        like = source.arrays([flag])[flag]
        placed |= {flag} if like.dtype == bool and math.prod(like.shape[1:]) == 1 else set()
    for key in source.roles.extras:
        if outside_next(key) in videos:
            features.films[_extra_name(outside_next(key))] = outside_next(key)
        elif key not in placed:
            try:
                like, name = source.arrays([key])[key], _extra_name(key, features.columns)
                sides = [side for side in like.shape[1:] if side != 1]
                if 0 in sides or len(sides) >= _MOST_DIMS:
                    raise ValueError(f"It has the shape {like.shape[1:]}.")
                features.columns[name] = _column(name, {key: like.reshape(0, *sides)})
                features.arrays[key] = like
            except ValueError as error:
                warn(f"LeRobot has no feature for {quoted(key)}, so it is left out. {error}")


def _extra_name(key: Key, taken: Collection[str] = ()) -> str:
    """One that a policy neither takes nor gives."""
    name = _dotted(key)
    while name.startswith(_OF_A_POLICY) or name in _RESERVED or name in taken:
        name = f"extra.{name}"
    return name


def _dotted(key: Key) -> str:
    return ".".join(key).replace("/", ".")


def _own_name(key: Key) -> str | None:
    """That of an entry which the env has already named as LeRobot does."""
    is_own = key[:-1] in ((), ("observation",)) and key[-1].startswith("observation.")
    return _dotted(key[-1:]) if is_own else None


def _default_name(source: Source, key: Key, like: Values, lossless: bool, taken: set[str]) -> str:
    """Empty if there is none. Nothing is joined to the features whose names are ``taken``."""
    sides, own = [n for n in like.shape[1:] if n != 1], _own_name(key)
    if like.dtype.kind == "c" or 0 in sides:
        return ""
    if key in source.roles.actions:
        return "" if like.dtype == object else "action"
    camera = _camera(source, key, like)
    is_picture = camera is not None and not camera.is_depth
    if like.dtype == object or not (key in source.roles.observations or is_picture):
        return _extra_name(key)
    name = (own or _dotted(key)).removeprefix("observation.")
    table = f"observation.{name.removeprefix('images.')}"
    table += "_2" * (table != own and table in taken)
    if len(sides) < 2 or math.prod(sides) <= _LARGEST_STATE:
        is_privileged = "environment_state" in name or "privileged" in name
        state = _ENV_STATE if is_privileged else _STATE
        return table if own or state in taken else state
    if is_picture or (camera and not lossless and "depth" in name.lower()):
        usual = _CAMERAS + name.removeprefix("images.").removeprefix("pixels.")
        return own if own and is_picture else usual
    return table if len(sides) == 2 or sorted(sides)[-2] < LEAST_SIDE else ""


def _camera(source: Source, key: Key, like: Values) -> Camera | None:
    image = Image.of(key, like.dtype.name, like.shape[1:])
    if image is not None:
        is_video = all(image in episode.manifest.layout.images for episode in source.episodes)
        is_one = image.size == image.planes[-2:]
        return Camera(key, like, image.size, False) if is_video and is_one else None
    sides = [side for side in like.shape[1:] if side != 1]
    if like.dtype.kind in "fiu" and len(sides) == 2 and min(sides) >= _LEAST_DEPTH_SIDE:
        return Camera(key, like, (sides[0], sides[1]), True)
    return None


def _column(name: str, arrays: dict[Key, Values]) -> Column:
    keys, first = list(arrays), next(iter(arrays.values()))
    if (
        len(keys) == 1
        and name not in _VECTORS
        and first.ndim <= _MOST_DIMS
        and first.dtype.kind != "c"
    ):
        like = first.astype(np.float32) if first.dtype == np.half else first
        is_scalar = math.prod(like.shape[1:]) == 1
        return Column(keys, like.reshape(0) if is_scalar else like)
    if wrong := [key for key, like in arrays.items() if like.dtype.kind not in "fiub"]:
        raise ValueError(f"{name!r} is made of real numbers, which {names(wrong)} does not hold.")
    joined = labels({key: math.prod(like.shape[1:]) for key, like in arrays.items()})
    return Column(keys, np.empty((0, len(joined)), np.float32), joined)
