"""Where the pictures and their panels lie in a frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from torchrl_video.media.encoding import Size
from torchrl_video.overlays.numbers import STEP

# In pixels, before scaling.
HEADER = 14
TEXT = 13
MARGIN = 4
_TRACE_CELL = 25
_BARS_CELL = 35
_CELL_WIDTH = 128
_TILE_GAP = 2
_PLAIN_SIDE = 260  # A larger picture gets larger text.


class OverlayField(NamedTuple):
    """One thing to show.

    Attributes:
        column: Its place in the numbers, or ``None`` for a key.
        is_action: Gets bars, even if it is one number.
        choices: For an action that is an index, how many there are.
        bounds: Of an action, where its spec has them.
    """

    name: str
    column: int | None = None
    is_action: bool = False
    choices: int = 0
    is_one_hot: bool = False
    bounds: tuple[float, float] | None = None


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def area(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class OverlayLayout:
    """A grid of ``count`` pictures, each with a panel below it or, if it is narrow, to its right.

    Attributes:
        sent: The size of the frames that the recorder sends: a grid of ``columns`` and ``padding``.
    """

    fields: tuple[OverlayField, ...]
    picture: Size
    sent: Size
    count: int = 1
    columns: int = 1
    padding: int = 0

    @classmethod
    def from_json(cls, layout: dict[str, Any]) -> "OverlayLayout":
        fields = tuple(OverlayField(*field) for field in layout["fields"])
        picture, sent = tuple(layout["picture"]), tuple(layout["sent"])
        return cls(fields, picture, sent, layout["count"], layout["columns"], layout["padding"])

    def scaled(self, pixels: int) -> int:
        return round(pixels * max(1, min(self.picture) / _PLAIN_SIDE))

    @cached_property
    def boxes(self) -> list[Box]:
        """Within a tile: the header, then a cell for each field but the step."""
        height, width = self.picture
        top, left = height, 0
        if width < self.scaled(_CELL_WIDTH):
            top, left, width = 0, width, self.scaled(_CELL_WIDTH)
        boxes = [Box(top, left, self.scaled(HEADER), width)]
        top += boxes[0].height
        fields = [field for field in self.fields if field.column != STEP]
        fitting = width // self.scaled(_CELL_WIDTH)
        per_line = -(-len(fields) // -(-len(fields) // fitting)) if fields else 1
        for first in range(0, len(fields), per_line):
            line = fields[first : first + per_line]
            tall = self.scaled(_BARS_CELL if any(d.is_action for d in line) else _TRACE_CELL)
            wide = width // len(line)
            boxes += [Box(top, left + i * wide, tall, wide) for i in range(len(line))]
            top += tall
        return boxes

    @cached_property
    def tile(self) -> Size:
        height = max(self.picture[0], *(box.top + box.height for box in self.boxes))
        return height, self.boxes[0].left + self.boxes[0].width

    @cached_property
    def size(self) -> Size:
        """Of the finished frames. It is even, so that H.264 need not pad it."""
        gap = self._gap
        height = -(-self.count // self.columns) * (self.tile[0] + gap) + gap
        width = self.columns * (self.tile[1] + gap) + gap
        return height + height % 2, width + width % 2

    def source(self, number: int) -> Box:
        """A picture's place in a frame that is sent."""
        return self._place(number, self.picture, self.padding)

    def target(self, number: int) -> Box:
        """A tile's place in a finished frame."""
        return self._place(number, self.tile, self._gap)

    @property
    def _gap(self) -> int:
        return 0 if self.count == 1 else max(self.padding, _TILE_GAP)

    def _place(self, number: int, size: Size, gap: int) -> Box:
        row, column = divmod(number, self.columns)
        return Box(gap + row * (size[0] + gap), gap + column * (size[1] + gap), *size)
