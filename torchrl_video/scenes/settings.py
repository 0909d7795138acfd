"""All that decides a picture but the model and the state, as plain JSON."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torchrl_video._checks import whole_number
from torchrl_video.scenes.rows import FIELDS

_LARGEST = 16384
GROUPS = ("geom", "site", "joint", "tendon", "actuator", "flex", "skin")
FREE_CAMERA = ("distance", "azimuth", "elevation", "orthographic", "trackbodyid")


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        mujoco: The version that wrote the model.
        size: Height and width.
        camera: The number of one of the model's, or -1 for the free camera.
        free_camera: Its ``lookat`` and `FREE_CAMERA`, or nothing for the model's default. It
            follows a body if ``trackbodyid`` is not -1.
        flags: Those of ``mjtVisFlag`` that differ from the default, without their prefix.
        effects: The same for ``mjtRndFlag``.
        groups: For some of `GROUPS`, which are shown.
        row: The fields of a row, if states may be rows.
    """

    mujoco: str
    size: list[int]
    camera: int
    free_camera: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, bool] = field(default_factory=dict)
    effects: dict[str, bool] = field(default_factory=dict)
    groups: dict[str, list[int]] = field(default_factory=dict)
    row: list[str] = field(default_factory=list)


def parse_size(size: Any) -> list[int]:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise TypeError(f"size must be (height, width), got {size!r}.")
    sides = [whole_number("Each side of size", side, 1) for side in size]
    if max(sides) > _LARGEST:
        raise ValueError(f"Each side of size must be at most {_LARGEST}, got {size!r}.")
    return sides


def parse_camera(camera: Any, model: Any) -> int:
    names = [model.camera(number).name for number in range(model.ncam)]
    if isinstance(camera, str):
        if camera and camera in names:
            return names.index(camera)
    elif -1 <= (number := whole_number("camera, if it is not a name,", camera)) < len(names):
        return number
    listed = [f"{name!r} ({n})" if name else str(n) for n, name in enumerate(names)]
    raise ValueError(
        f"The model has no camera {camera!r}. It has {', '.join([*listed, 'the free one (-1)'])}."
    )


def parse_settings(given: Any) -> Settings:
    """From a run's file, which anyone may have written."""
    if not isinstance(given, dict):
        raise ValueError("The stored settings of the view are damaged.")
    if unknown := given.keys() - _IS_VALID.keys():
        raise ValueError(
            f"The stored settings of the view have {min(map(str, unknown))!r:.40}, which this "
            "version does not know. Upgrade torchrl_video."
        )
    for name, is_valid in _IS_VALID.items():
        if not is_valid(given.get(name)):
            raise ValueError(f"The stored settings of the view have no valid {name!r}.")
    return Settings(**given)


def _is_whole(value: Any, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _is_real(value: Any) -> bool:
    return _is_whole(value, -(2**53), 2**53) or (type(value) is float and math.isfinite(value))


def _is_list(value: Any, is_item: Callable[[Any], bool], length: int | None = None) -> bool:
    return isinstance(value, list) and length in (None, len(value)) and all(map(is_item, value))


def _are_switches(value: Any) -> bool:
    return isinstance(value, dict) and all(type(is_on) is bool for is_on in value.values())


def _are_groups(value: Any) -> bool:
    return isinstance(value, dict) and all(
        name in GROUPS and _is_list(shown, lambda n: _is_whole(n, 0, 255), 6)
        for name, shown in value.items()
    )


def _is_free_camera(value: Any) -> bool:
    return value == {} or (
        isinstance(value, dict)
        and value.keys() == {"lookat", *FREE_CAMERA}
        and _is_list(value["lookat"], _is_real, 3)
        and all(_is_real(value[name]) for name in FREE_CAMERA)
        and _is_whole(value["orthographic"], 0, 1)
        and _is_whole(value["trackbodyid"], -1, 2**31 - 1)
    )


_IS_VALID: dict[str, Callable[[Any], bool]] = {
    "mujoco": lambda text: isinstance(text, str) and bool(re.fullmatch(r"\d[\w.+]{0,40}", text)),
    "size": lambda size: _is_list(size, lambda side: _is_whole(side, 1, _LARGEST), 2),
    "camera": lambda number: _is_whole(number, -1, 2**31 - 1),
    "free_camera": _is_free_camera,
    "flags": _are_switches,
    "effects": _are_switches,
    "groups": _are_groups,
    "row": lambda names: _is_list(names, lambda name: isinstance(name, str) and name in FIELDS),
}
