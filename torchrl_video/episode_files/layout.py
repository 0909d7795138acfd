"""Which file holds each tensor of a step: the rows, a video, or a file of compressed arrays."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchrl_video.arrays.keys import Key
from torchrl_video.frames.layout import guess_layout
from torchrl_video.media.encoding import MAX_SIDE, Size
from torchrl_video.media.pixels import Pixels

ROWS = "rows.bin"

LEAST_SIDE = 8  # Of a picture. Anything smaller is more likely a table, as MiniGrid's view is.


class Column(NamedTuple):
    """``dtype`` is torch's name."""

    key: Key
    dtype: str
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        """In bytes."""
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * max(1, int(bits[0]) // 8 if bits else 1)


class Image(NamedTuple):
    """A uint8 entry that is stored as RGB video, its planes one above the other.

    Attributes:
        channels: The axis that is moved out of the way: -1 or -3 for RGB, -1 for one or four
            channels, which become grey planes, and ``None`` for grey planes as they are.
    """

    key: Key
    shape: tuple[int, ...]
    channels: int | None

    @classmethod
    def of(cls, key: Key, dtype: str, shape: Sequence[int]) -> "Image | None":
        if dtype != "uint8" or len(shape) < 2 or 0 in shape:
            return None
        layout = guess_layout(shape, "hwc")
        channels = -1 if layout == "hwc" else -3 if layout == "chw" and shape[-3] == 3 else None
        image = cls(key, tuple(shape), channels)
        fits = min(image.planes[-2:]) >= LEAST_SIDE and max(image.size) <= MAX_SIDE
        return image if fits else None

    @property
    def size(self) -> Size:
        return math.prod(self.planes[:-1]), self.planes[-1]

    @property
    def is_rgb(self) -> bool:
        return self.channels is not None and self.shape[self.channels] == 3

    @property
    def planes(self) -> tuple[int, ...]:
        """The shape ``(..., H, W)`` without RGB channels."""
        if self.channels is None:
            return self.shape
        rest = list(self.shape)
        count = rest.pop(self.channels)
        return tuple(rest) if count == 3 else (*rest[:-2], count, *rest[-2:])

    def as_planes(self, content: Pixels) -> Pixels:
        """A view of ``(N, bytes)`` as ``(N, *planes, C)``, with one channel or three."""
        values = content.reshape(-1, *self.shape)
        if self.is_rgb:
            return np.moveaxis(values, self.channels or 0, -1)
        return (values if self.channels is None else np.moveaxis(values, -1, -3))[..., None]

    def to_frames(self, content: Pixels) -> Pixels:
        """``(N, H, W, 3)``."""
        planes = self.as_planes(content)
        frames = planes.reshape(len(planes), *self.size, -1)
        return frames if self.is_rgb else frames.repeat(3, -1)

    def from_frame(self, frame: Pixels) -> Pixels:
        """The bytes that an ``(H, W, 3)`` frame was made of."""
        planes = self.as_planes(content := np.empty(math.prod(self.shape), np.uint8))
        planes[...] = frame[..., : planes.shape[-1]].reshape(planes.shape)
        return content


class Series(NamedTuple):
    """An entry with a file of its own.

    Attributes:
        is_paired: It has one value more than there are steps, and stands for its key under
            ``next`` too: value t is the one before step t, and value t + 1 the one after it.
        image: How it is stored as video, if it is.
    """

    column: Column
    is_paired: bool = True
    image: Image | None = None

    @classmethod
    def of_image(cls, image: Image) -> "Series":
        return cls(Column(image.key, "uint8", image.shape), image=image)

    @property
    def keys(self) -> tuple[Key, ...]:
        key = self.column.key
        return (key, ("next", *key)) if self.is_paired else (key,)


@dataclass(frozen=True)
class Layout:
    """A step travels as one record of bytes: its row, and then a value of each series.

    The record of the reset comes before them, and has only the values of the paired series.
    """

    columns: tuple[Column, ...] = ()
    series: tuple[Series, ...] = ()

    @classmethod
    def of(cls, columns: Iterable[Column], series: Iterable[Series]) -> "Layout":
        """Puts the videos first."""
        return cls(tuple(columns), tuple(sorted(series, key=lambda each: each.image is None)))

    def extends(self, other: "Layout") -> bool:
        """Whether it differs at most by further series."""
        return (self.columns, self.series[: len(other.series)]) == (other.columns, other.series)

    @cached_property
    def images(self) -> list[Image]:
        return [series.image for series in self.series if series.image]

    @cached_property
    def files(self) -> dict[str, Series]:
        """The videos come first."""
        videos = len(self.images)
        return {
            f"images-{n}.mp4" if series.image else f"arrays-{n - videos}.bin": series
            for n, series in enumerate(self.series)
        }

    @cached_property
    def entries(self) -> dict[Key, Column]:
        """Every tensor of a step."""
        own = (series.column._replace(key=key) for series in self.series for key in series.keys)
        return {column.key: column for column in (*self.columns, *own)}

    @cached_property
    def row_width(self) -> int:
        return 3 * max(1, -(-sum(column.width for column in self.columns) // 3))

    @cached_property
    def places(self) -> list[tuple[Column, slice]]:
        """Of each column in a row, and then of each series in a record."""
        places, start = [], 0
        for columns in (self.columns, [series.column for series in self.series]):
            for column in columns:
                places.append((column, slice(start, start := start + column.width)))
            start = self.row_width
        return places

    @cached_property
    def record_width(self) -> int:
        return self.row_width + sum(series.column.width for series in self.series)

    def counted_rewards(self, named: Key | None) -> list[Key]:
        """Those that make the return: the one that was named, the root's, or all agents'."""
        names = [] if named is None else [("info", *named), named]
        found = [key for name in (*names, ("reward",)) if (key := ("next", *name)) in self.entries]
        return found[:1] or [k for k in self.entries if k[0] == "next" and k[-1] == "reward"]
