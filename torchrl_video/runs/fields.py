"""A clip's description as JSON, and the checks that every stored format needs."""

import math
from typing import Any

from torchrl_video._checks import parse_fps
from torchrl_video.runs.clip import Clip, Source

DAMAGE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
"""What reading damaged JSON can raise."""

_LARGEST = 2**63 - 1
_NONE = type(None)
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "tag": (str,),
    "step": (int,),
    "num_frames": (int,),
    "fps": (int, float),
    "caption": (str, _NONE),
    "env_index": (int, _NONE),
    "episode": (int, _NONE),
    "episode_return": (int, float, _NONE),
    "episode_length": (int, _NONE),
    "terminated": (bool, _NONE),
    "complete": (bool,),
}
_COUNTS = ("num_frames", "env_index", "episode", "episode_length")
_NEWER_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "job": (str, _NONE),
    "seed": (int, _NONE),
}


class NewerFormat(RuntimeError):
    """A later release wrote it."""


def describe(clip: Clip) -> dict[str, Any]:
    entry = {name: getattr(clip, name) for name in _FIELD_TYPES}
    if clip.episode_return is not None and not math.isfinite(clip.episode_return):
        entry["episode_return"] = str(clip.episode_return)  # JSON has no NaN or infinity.
    info = {
        name: {"float": str(value)} if type(value) is float and not math.isfinite(value) else value
        for name, value in clip.info.items()
    }
    if clip._has_ended and not clip.complete:
        entry["ended"] = True
    entry |= {name: getattr(clip, name) for name in _NEWER_TYPES}
    return entry | {"source": clip.source._asdict(), "success": clip.success, "info": info}


def clip_from(entry: dict[str, Any]) -> Clip:
    """Undo `describe`. A damaged entry raises one of `DAMAGE`."""
    fields = {name: entry[name] for name in _FIELD_TYPES}
    if fields["episode_return"] in ("nan", "inf", "-inf"):
        fields["episode_return"] = float(fields["episode_return"])
    for name, value in fields.items():
        check_field(name, value)
    for name in _NEWER_TYPES.keys() & entry.keys():
        _check_type(name, entry[name], _NEWER_TYPES[name])
        fields[name] = entry[name]
    source = source_from(entry["source"])
    parse_fps(fields["fps"])
    _check_type("success", success := entry.get("success"), (bool, _NONE))
    info = {name: _info_value(value) for name, value in entry.get("info", {}).items()}
    return Clip(source=source, success=success, info=info, _has_ended="ended" in entry, **fields)


def source_from(entry: dict[str, Any]) -> Source:
    source = Source(**entry)
    for value, types in zip(source, ((str,), (int, _NONE), (int, _NONE)), strict=True):
        _check_type("source", value, types)
    return source


def _info_value(value: Any) -> Any:
    if not isinstance(value, dict | int | float | str):
        raise TypeError(f"info has {value!r}")
    return float(value["float"]) if isinstance(value, dict) else value


def check_field(name: str, value: Any) -> None:
    _check_type(name, value, _FIELD_TYPES[name])
    if name in _COUNTS and value is not None and value < 0:
        raise ValueError(f"{name} is {value!r}")


def _check_type(name: str, value: Any, types: tuple[type, ...]) -> None:
    if not isinstance(value, types) or (isinstance(value, int) and abs(value) > _LARGEST):
        raise TypeError(f"{name} is {value!r}")


def sizes(values: list[Any]) -> tuple[int, ...]:
    if not all(type(value) is int and 0 <= value <= _LARGEST for value in values):
        raise ValueError(f"{values!r} are not sizes")
    return tuple(values)


def check_version(what: object, found: int, known: int) -> None:
    if not isinstance(found, int):
        raise TypeError(f"version is {found!r}")
    if found > known:
        raise NewerFormat(
            f"{what} has format version {found}, and this release reads up to {known}. "
            "Upgrade torchrl_video."
        )
