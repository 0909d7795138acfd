"""Which stored entries make each feature of a LeRobot dataset."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrl_video.arrays.keys import Key, as_key, parse_keys, quoted
from torchrl_video.episode_files.layout import Image
from torchrl_video.episodes.export.source import Source, Values, names

TASK = "task"
INDICES = ("frame_index", "episode_index", "index", "task_index")

_STATE, _ENV_STATE, _CAMERAS = (
    f"observation.{n}" for n in ("state", "environment_state", "images.")
)
_VECTORS = (_STATE, _ENV_STATE, "action")  # Policies take these as flat float32.
_RESERVED = {"timestamp", *INDICES} | {
    f"next.{n}" for n in ("reward", "done", "truncated", "success")
}
TASK_NAMES = (TASK, "instruction", "language_instruction", "mission")
_LARGEST_STATE = 64  # Of an entry with several dimensions, such as a matrix.
_LEAST_SIDE = 8  # Of a picture. Anything smaller is a table, as MiniGrid's view is.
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
    """``arrays`` has all that the columns and the task are made of."""

    columns: dict[str, Column]
    cameras: dict[str, Camera]
    task: Key | None
    arrays: dict[Key, Values]


def choose_features(source: Source, keys: Any) -> Features:
    wanted = _parse(source, keys)
    arrays = source.arrays(wanted)
    groups = defaultdict(list)
    for key, name in wanted.items():
        groups[name or _default_name(source, key, arrays[key])].append(key)
    if unmapped := groups.pop("", None):
        shown = (f"{quoted(k)} ({arrays[k].dtype}, {arrays[k].shape[1:]})" for k in unmapped)
        raise ValueError(
            f"LeRobot has no feature for {', '.join(shown)}. A camera is one uint8 picture or one "
            "depth map, so record before frames are stacked or become floats. Or list the entries "
            "to export in keys."
        )
    task = groups.pop(TASK, [key for key in source.keys if _is_task(source, key)])[:1]
    features = Features({}, {}, next(iter(task), None), source.arrays(task))
    for name, own in groups.items():
        if "/" in name or name in _RESERVED:
            raise ValueError(f"{names(own)} cannot be called {name!r}. Give another name in keys.")
        if not name.startswith(_CAMERAS):
            features.columns[name] = _column(name, {key: arrays[key] for key in own})
            features.arrays.update({key: arrays[key] for key in own})
        elif len(own) == 1 and (camera := _camera(source, own[0], arrays[own[0]])):
            features.cameras[name] = camera
        else:
            raise ValueError(
                f"{name!r} takes one uint8 picture or depth map, and not {names(own)}."
            )
    return features


def _parse(source: Source, keys: Any) -> dict[Key, str | None]:
    """The entries to export, each with its feature if the user has named that."""
    if keys is None:
        return dict.fromkeys([*source.observations, *source.actions])
    if not isinstance(keys, Mapping):
        keys = dict.fromkeys(parse_keys("keys", keys))
    if not all(name is None or (isinstance(name, str) and name) for name in keys.values()):
        raise TypeError(f"keys must map stored keys to the names of features, got {keys!r}.")
    wanted = {key: name for prefix, name in keys.items() for key in source.under(as_key(prefix))}
    actions = [] if "action" in wanted.values() else source.actions
    return wanted | {key: None for key in actions if key not in wanted}


def _default_name(source: Source, key: Key, like: Values) -> str:
    """Empty if there is none."""
    name, sides = ".".join(key).replace("/", "."), [n for n in like.shape[1:] if n != 1]
    if _is_task(source, key):
        return TASK
    if like.dtype.kind == "c" or 0 in sides:
        return ""
    if key in source.actions:
        return "" if like.dtype == object else "action"
    if like.dtype == object or key not in source.observations:
        return name
    name = name.removeprefix("observation.")
    if len(sides) < 2 or math.prod(sides) <= _LARGEST_STATE:
        return _ENV_STATE if key[-1] == "environment_state" else _STATE
    if (camera := _camera(source, key, like)) and ("depth" in name.lower() or not camera.is_depth):
        return _CAMERAS + name.removeprefix("images.").removeprefix("pixels.")
    return f"observation.{name}" if len(sides) == 2 or sorted(sides)[-2] < _LEAST_SIDE else ""


def _is_task(source: Source, key: Key) -> bool:
    return key in source.objects and key[-1] in TASK_NAMES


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
    if len(keys) == 1 and name not in _VECTORS and first.ndim <= 6 and first.dtype.kind != "c":
        like = first.astype(np.float32) if first.dtype == np.half else first
        is_scalar = math.prod(like.shape[1:]) == 1
        return Column(keys, like.reshape(0) if is_scalar else like)
    if wrong := [key for key, like in arrays.items() if like.dtype.kind not in "fiub"]:
        raise ValueError(f"{name!r} is made of real numbers, which {names(wrong)} does not hold.")
    sizes = {".".join(key): math.prod(like.shape[1:]) for key, like in arrays.items()}
    labels = [key + f".{n}" * (size > 1) for key, size in sizes.items() for n in range(size)]
    return Column(keys, np.empty((0, len(labels)), np.float32), labels)
