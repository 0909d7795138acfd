"""Checks the arguments that list keys."""

from typing import Any

from torchrl_video.episodes.entries import Key, as_key, outside_next
from torchrl_video.overlays.numbers import COLUMNS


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
    if isinstance(overlay, bool):
        overlay = list(COLUMNS) if overlay else None
    return parse_frame_keys("overlay", overlay)


def parse_frame_keys(name: str, keys: Any) -> tuple[Key, ...]:
    """A frame's own data is what TorchRL puts under "next"."""
    if keys is None or keys == []:
        return ()
    return parse_keys(name, list(map(outside_next, parse_keys(name, keys))))
