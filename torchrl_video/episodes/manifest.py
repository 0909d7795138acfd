"""``episode.json``: what one stored episode holds."""

import json
import math
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from torchrl_video.episodes.columns import Column, Image, row_width
from torchrl_video.episodes.entries import Key
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.fields import DAMAGE, check_version, clip_from, describe, sizes
from torchrl_video.runs.tensors import plain_dtype

VERSION = 1
NAME = "episode.json"
ROWS = "rows.bin"

_MAX_DIMS = 32


def video_name(number: int) -> str:
    return f"images-{number}.mp4"


@dataclass(frozen=True)
class Manifest:
    """Describes the files of an episode.

    Attributes:
        clip: Its return, length and origin.
        groups: The batch size, after time, of each nested tensordict that has one.
        objects: Non-tensor entries, with a value for each step.
        truncated: Its end came after the recorder saw the last step, whose flags do not show it.
        files: The size and CRC-32 of each file.
    """

    clip: Clip
    steps: int
    columns: tuple[Column, ...]
    images: tuple[Image, ...]
    groups: dict[Key, tuple[int, ...]]
    objects: dict[Key, list[Any]]
    truncated: bool
    files: dict[str, tuple[int, int]] = field(default_factory=dict)

    def file_names(self) -> list[str]:
        return [ROWS, *map(video_name, range(len(self.images)))]

    def write(self, folder: Path) -> None:
        content = {
            "version": VERSION,
            **describe(self.clip),
            "steps": self.steps,
            "truncated": self.truncated,
            "columns": [
                {"key": key, "dtype": str(dtype).removeprefix("torch."), "shape": shape}
                for key, dtype, shape in self.columns
            ],
            "images": [image._asdict() for image in self.images],
            "groups": [{"key": key, "shape": shape} for key, shape in self.groups.items()],
            "objects": [{"key": key, "values": values} for key, values in self.objects.items()],
            "files": {name: fingerprint(folder / name) for name in self.file_names()},
        }
        (folder / NAME).write_text(json.dumps(content))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Raises ValueError if it is damaged, and RuntimeError if it is too new."""
        path = folder / NAME
        try:
            content = json.loads(path.read_bytes())
            check_version(path, content["version"], VERSION)
            return cls._parse(content)
        except (OSError, *DAMAGE) as error:
            raise ValueError(f"{path} is missing or damaged ({error!r}).") from error

    @classmethod
    def _parse(cls, content: dict[str, Any]) -> "Manifest":
        manifest = cls(
            clip=clip_from(content),
            steps=sizes([content["steps"]])[0],
            columns=tuple(
                Column(_key(c), _dtype(c["dtype"]), sizes(c["shape"])) for c in content["columns"]
            ),
            images=tuple(
                Image(_key(i), sizes(i["shape"]), i["channels"]) for i in content["images"]
            ),
            groups={_key(group): sizes(group["shape"]) for group in content["groups"]},
            objects={_key(entry): list(entry["values"]) for entry in content["objects"]},
            truncated=bool(content["truncated"]),
            files={name: (size, crc) for name, (size, crc) in content["files"].items()},
        )
        # What has no bytes could claim any shape.
        shapes = [*manifest.groups.values(), *(column.shape for column in manifest.columns)]
        if (
            any(len(shape) > _MAX_DIMS or math.prod(filter(None, shape)) >> 31 for shape in shapes)
            or list(manifest.files) != manifest.file_names()
            or not manifest.steps
            or manifest.files[ROWS][0] != manifest.steps * row_width(manifest.columns)
            or any(len(values) != manifest.steps for values in manifest.objects.values())
            or any(Image.of(i.key, torch.uint8, i.shape) != i for i in manifest.images)
        ):
            raise ValueError("its sizes do not agree")
        return manifest


def fingerprint(path: Path) -> tuple[int, int]:
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return size, crc


def _key(entry: dict[str, Any]) -> Key:
    key = entry["key"]
    if not (isinstance(key, list) and key and all(isinstance(part, str) for part in key)):
        raise ValueError(f"{key!r} is not a key")
    return tuple(key)


def _dtype(name: str) -> torch.dtype:
    if (dtype := plain_dtype(name)) is None:
        raise ValueError(f"{name!r} is not a dtype")
    return dtype
