"""Trims, crops and resizes the frames of a clip, as some flags say."""

import argparse
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from torchrl_video.cli.terminal import count
from torchrl_video.media.encoding import check_size
from torchrl_video.runs.clip import Clip, file_of

if TYPE_CHECKING:
    from torchrl_video.media.pixels import Pixels


class Moment(NamedTuple):
    number: float
    in_seconds: bool = False

    @classmethod
    def parse(cls, text: str) -> "Moment":
        if not re.fullmatch(r"\d{1,12}|\d{0,9}\.?\d{1,9}s", text := text.strip()):
            raise argparse.ArgumentTypeError(f"must be a frame, or seconds as in 1.5s; got {text}")
        return cls(float(text.removesuffix("s")), text.endswith("s"))

    def frame(self, fps: float) -> int:
        return math.floor(self.number * fps + 1e-6) if self.in_seconds else int(self.number)


def box(text: str) -> tuple[int, ...]:
    numbers = tuple(int(number) for number in text.split(","))
    if len(numbers) != 4 or min(numbers[:2]) < 0 or min(numbers[2:]) < 1:
        raise argparse.ArgumentTypeError(f"must be LEFT,TOP,WIDTH,HEIGHT in pixels, got {text}")
    return numbers


def add_editing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--start", type=Moment.parse, help="the first frame, from 0, or a time as in 1.5s")
    add("--end", type=Moment.parse, help="the first frame to leave out, or its time")
    add("--crop", type=box, metavar="LEFT,TOP,WIDTH,HEIGHT", help="in the source's pixels")
    add("--width", type=count, help="after the crop; alone, it keeps the shape")
    add("--height", type=count, help="likewise")


class Edit(NamedTuple):
    start: Moment | None
    end: Moment | None
    crop: tuple[int, ...] | None
    width: int | None
    height: int | None

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Edit":
        return cls(*(getattr(options, name) for name in cls._fields))

    def first_frame(self, clip: Clip) -> int:
        return 0 if self.start is None else self.start.frame(clip.fps)

    def trimmed(self, clip: Clip, frames: Iterable["Pixels"]) -> Iterator["Pixels"]:
        end = None if self.end is None else self.end.frame(clip.fps)
        kept = islice(frames, self.first_frame(clip), end)
        if (first := next(kept, None)) is None:
            between = " from --start up to --end" if self.start or self.end else ""
            length = f" It has {clip.num_frames}." if between and clip.num_frames else ""
            raise ValueError(f"{file_of(clip)} holds no frames{between}.{length}")
        yield first
        yield from kept

    def shaped(self, frame: "Pixels") -> "Pixels":
        if self.crop is not None:
            left, top, width, height = self.crop
            if left + width > frame.shape[1] or top + height > frame.shape[0]:
                raise ValueError(
                    f"--crop reaches outside a frame that is {frame.shape[1]} wide and "
                    f"{frame.shape[0]} high."
                )
            frame = frame[top : top + height, left : left + width]
        return resized(frame, self.width, self.height) if self.width or self.height else frame


def resized(frame: "Pixels", width: int | None, height: int | None) -> "Pixels":
    """Enlarging by a whole number repeats pixels."""
    import numpy as np
    from PIL import Image

    image = Image.fromarray(frame)
    width = width or max(1, round((height or 0) * image.width / image.height))
    height = height or max(1, round(width * image.height / image.width))
    check_size((height, width), "Pass a smaller --width or --height.")
    is_whole = not (width % image.width or height % image.height)
    method = Image.Resampling.NEAREST if is_whole else Image.Resampling.LANCZOS
    return np.asarray(image.resize((width, height), method))
