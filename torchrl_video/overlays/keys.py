"""Checks the arguments that name what goes with each frame."""

from collections.abc import Collection, Sequence
from typing import Any

from torchrl_video.arrays.keys import Key, outside_next, parse_keys
from torchrl_video.overlays.numbers import COLUMNS


def parse_overlay(overlay: Any) -> tuple[Key, ...]:
    if isinstance(overlay, bool):
        overlay = list(COLUMNS) if overlay else None
    return parse_frame_keys("overlay", overlay)


def parse_frame_keys(name: str, keys: Any) -> tuple[Key, ...]:
    """A frame's own data is what TorchRL puts under "next"."""
    if keys is None or keys == []:
        return ()
    return parse_keys(name, list(map(outside_next, parse_keys(name, keys))))


def with_parts(keys: Sequence[Key], actions: Collection[Key]) -> tuple[Key, ...]:
    """An action that is a dict stands for its parts, and "action" for those of other names."""
    found: list[Key] = []
    for key in keys:
        parts = [action for action in actions if action[: len(key)] == key]
        found += parts or (actions if key == ("action",) and actions else [key])
    return tuple(dict.fromkeys(found))
