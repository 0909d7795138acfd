"""``episode.json``: what one stored episode holds."""

import json
import math
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from torchrl_video._checks import check_read_size
from torchrl_video.arrays.keys import Key
from torchrl_video.episode_files.layout import ROWS, Column, Image, Layout, Series
from torchrl_video.paths import AnyPath
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.fields import DAMAGE, check_version, clip_from, describe, sizes

VERSION = 3
NAME = "episode.json"
OBJECTS = "objects.jsonl"

_MAX_DIMS = 32


class Changes(NamedTuple):
    """A non-tensor entry: each value holds from its step on. Before the first it is ``None``."""

    steps: Sequence[int]
    values: Sequence[Any]

    def at(self, steps: Iterable[int]) -> list[Any]:
        places = (bisect_right(self.steps, step) for step in steps)
        return [self.values[place - 1] if place else None for place in places]


@dataclass(frozen=True)
class Manifest:
    """Describes the files of an episode.

    Attributes:
        clip: Its return, length and origin.
        groups: The batch size, after time, of each nested tensordict that has one.
        truncated: Its end came after the recorder saw the last step, whose flags do not show it.
        has_last_observation: The env gave the observation after the last step. Else a filler
            stands there.
        has_rate: The clip's ``fps`` is the env's or the user's. Else it only serves for playing.
        reward_key: The reward that its return is the sum of, if the user has named one.
        success_key: The entry under ``next`` that holds the env's own flag of success.
        reset_options: Those that its reset was given, as JSON.
        env: What is known of the env, as `describe_env` gives it.
        files: The size and CRC-32 of each file.
    """

    clip: Clip
    steps: int
    layout: Layout
    groups: dict[Key, tuple[int, ...]]
    truncated: bool = False
    has_last_observation: bool = True
    has_rate: bool = True
    reward_key: Key | None = None
    success_key: Key | None = None
    reset_options: Any = None
    env: Mapping[str, Any] = field(default_factory=dict)
    objects: dict[Key, Changes] = field(default_factory=dict)
    files: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def usable_steps(self) -> int:
        """The steps to learn from, which may be none.

        A step without its next observation is one only if it terminated, since nothing is then
        estimated from that observation.
        """
        return self.steps - (not self.has_last_observation and not self.clip.terminated)

    @property
    def true_observations(self) -> int:
        """How many the env gave, with that of the reset."""
        return self.steps + self.has_last_observation

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            **describe(self.clip),
            "steps": self.steps,
            "truncated": self.truncated,
            "has_last_observation": self.has_last_observation,
            "has_rate": self.has_rate,
            "reward": self.reward_key and {"key": self.reward_key},
            "success_flag": self.success_key and {"key": self.success_key},
            "reset_options": self.reset_options,
            "env": self.env,
            **describe_layout(self.layout),
            "groups": [{"key": key, "shape": shape} for key, shape in self.groups.items()],
            "objects": [{"key": key, **entry._asdict()} for key, entry in self.objects.items()],
            "files": self.files,
        }

    @property
    def may_grow(self) -> bool:
        """It is the copy of a running episode, and `files` describes how its files begin."""
        return OBJECTS in self.files

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Manifest":
        """Damage raises one of `DAMAGE`."""
        steps = sizes([content["steps"]])[0]
        return cls(
            clip=clip_from(content),
            steps=steps,
            layout=layout_from(content),
            groups={_key(group): _shape(group) for group in content["groups"]},
            truncated=bool(content["truncated"]),
            has_last_observation=bool(content.get("has_last_observation", True)),
            # Before version 3, a rate that was not known was stored as 30.
            has_rate=bool(content.get("has_rate", content["fps"] != 30)),
            reward_key=_key(content["reward"]) if content.get("reward") else None,
            success_key=_key(content["success_flag"]) if content.get("success_flag") else None,
            reset_options=content.get("reset_options"),
            env=dict(content.get("env", {})),
            objects={_key(entry): _changes(entry, steps) for entry in content["objects"]},
            files={name: (sizes([size])[0], crc) for name, (size, crc) in content["files"].items()},
        )

    @classmethod
    def read(cls, folder: AnyPath) -> "Manifest":
        """Raises ValueError if it is damaged, and RuntimeError if it is too new."""
        path = folder / NAME
        try:
            content = json.loads(path.read_bytes())
            check_version(path, content["version"], VERSION)
            manifest = cls.from_json(content)
            layout, files = manifest.layout, manifest.files
            if list(files) != [ROWS, *layout.files, *[OBJECTS] * manifest.may_grow] or not (
                0 < manifest.steps * layout.row_width == files[ROWS][0]
            ):
                raise ValueError("its sizes do not agree")
            if manifest.may_grow:
                lines = _read_lines(folder / OBJECTS, *files[OBJECTS])
                manifest = replace(manifest, objects=changes_in(lines, manifest.steps))
        except (OSError, *DAMAGE) as error:
            raise ValueError(f"{path} is missing or damaged ({error!r}).") from error
        check_read_size(2 * layout.record_width, f"By {path}, one step", "Restore that file")
        return manifest


def describe_layout(layout: Layout) -> dict[str, Any]:
    return {
        "columns": [column._asdict() for column in layout.columns],
        "images": [image._asdict() for image in layout.images],
        "arrays": [
            series.column._asdict() | {"paired": series.is_paired}
            for series in layout.series[len(layout.images) :]
        ],
    }


def layout_from(content: dict[str, Any]) -> Layout:
    images = (Image(_key(i), sizes(i["shape"]), i["channels"]) for i in content["images"])
    arrays = (Series(_column(a), bool(a["paired"])) for a in content.get("arrays", ()))
    columns = tuple(map(_column, content["columns"]))
    return _layout(columns, (*map(Series.of_image, images), *arrays))


def changes_in(lines: Iterable[dict[str, Any]], steps: int) -> dict[Key, Changes]:
    """The non-tensor entries of the first steps, from a line for each change."""
    found: dict[Key, list[tuple[int, Any]]] = {}
    for line in lines:
        if "key" in line and line["step"] < steps:
            found.setdefault(_key(line), []).append((line["step"], line["value"]))
    return {key: Changes(*zip(*pairs, strict=True)) for key, pairs in found.items()}


def blocks_of(path: AnyPath, start: int = 0, end: int = 1 << 62) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(1 << 20, end - file.tell())):
            yield block


def fingerprint(path: AnyPath, most: int = 1 << 62) -> tuple[int, int]:
    size = crc = 0
    for block in blocks_of(path, 0, most):
        size, crc = size + len(block), zlib.crc32(block, crc)
    return size, crc


def check_file(path: AnyPath, manifest: Manifest, thorough: bool = True) -> AnyPath:
    """Raise unless a file of an episode has the size on record, and if ``thorough`` the content."""
    size, crc = manifest.files[path.name]
    spare = path.stat().st_size - size if path.is_file() else -1
    is_whole = spare == 0 or (spare > 0 and manifest.may_grow)
    if not is_whole or (thorough and fingerprint(path, size) != (size, crc)):
        raise ValueError(
            f"{path} is missing, cut or damaged. Restore it, or delete its episode's folder."
        )
    return path


def _read_lines(path: AnyPath, size: int, crc: int) -> list[dict[str, Any]]:
    if zlib.crc32(content := b"".join(blocks_of(path, 0, size))) != crc:
        raise ValueError(f"{path.name} does not agree with it")
    return [json.loads(line) for line in content.splitlines() if line]


@lru_cache(maxsize=256)
def _layout(columns: tuple[Column, ...], series: tuple[Series, ...]) -> Layout:
    """Episodes that are alike share one."""
    layout = Layout(columns, series)
    if any(Image.of(image.key, "uint8", image.shape) != image for image in layout.images):
        raise ValueError("an image has no such channels")
    return layout


def _column(entry: dict[str, Any]) -> Column:
    return Column(_key(entry), str(entry["dtype"]), _shape(entry))


def _shape(entry: dict[str, Any]) -> tuple[int, ...]:
    shape = sizes(entry["shape"])
    if len(shape) > _MAX_DIMS or math.prod(filter(None, shape)) >> 31:
        raise ValueError(f"{shape} is too large")  # What has no bytes could claim any shape.
    return shape


def _changes(entry: dict[str, Any], steps: int) -> Changes:
    """Version 1 has a value for every step."""
    changes = Changes(
        sizes(entry["steps"]) if "steps" in entry else range(steps), list(entry["values"])
    )
    if len(changes.steps) != len(changes.values):
        raise ValueError("its sizes do not agree")
    return changes


def _key(entry: dict[str, Any]) -> Key:
    key = entry["key"]
    if not (isinstance(key, list) and key and all(isinstance(part, str) for part in key)):
        raise ValueError(f"{key!r} is not a key")
    return tuple(key)
