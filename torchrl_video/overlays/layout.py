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
BARS = 20
NUMBERED_BAR = 40
MOST_NUMBERED = 9
_LETTER = 8  # With room for a longer text than the first, and for ragged lines.
_TEXT_LINES = (2, 6)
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
        values: How many numbers it has, if that is known.
        letters: For a text, the length of the first.
    """

    name: str
    column: int | None = None
    is_action: bool = False
    choices: int = 0
    is_one_hot: bool = False
    bounds: tuple[float, float] | None = None
    values: int = 0
    letters: int = 0

    @property
    def is_numbered(self) -> bool:
        """Whether each of its bars has room for its number."""
        return 1 < self.values <= MOST_NUMBERED and not self.is_one_hot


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
    font: str | None = None

    @classmethod
    def from_json(cls, layout: dict[str, Any]) -> "OverlayLayout":
        fields = tuple(OverlayField(*field) for field in layout["fields"])
        picture, sent = tuple(layout["picture"]), tuple(layout["sent"])
        rest = (layout[name] for name in ("count", "columns", "padding", "font"))
        return cls(fields, picture, sent, *rest)

    @cached_property
    def cells(self) -> list[OverlayField]:
        """The fields that have a box of their own. Texts come first."""
        fields = (field for field in self.fields if field.column != STEP)
        return sorted(fields, key=lambda field: not field.letters)

    def scaled(self, pixels: int) -> int:
        return round(pixels * max(1, min(self.picture) / _PLAIN_SIDE))

    @cached_property
    def boxes(self) -> list[Box]:
        """Within a tile: the header, and then one for each of `cells`."""
        height, width = self.picture
        top, left = height, 0
        if width < self.scaled(_CELL_WIDTH):
            top, left, width = 0, width, self.scaled(_CELL_WIDTH)
        boxes = [Box(top, left, self.scaled(HEADER), width)]
        top += boxes[0].height
        for field in (field for field in self.cells if field.letters):
            lines = -(-field.letters * self.scaled(_LETTER) // width)
            lines = min(max(lines, _TEXT_LINES[0]), _TEXT_LINES[1])
            boxes.append(Box(top, left, lines * self.scaled(TEXT) + 2, width))
            top += boxes[-1].height
        fields = [field for field in self.cells if not field.letters]
        fitting = width // self.scaled(_CELL_WIDTH)
        per_line = -(-len(fields) // -(-len(fields) // fitting)) if fields else 1
        for first in range(0, len(fields), per_line):
            line = fields[first : first + per_line]
            wide = width // len(line)
            tall = max(self._height_of(field, wide) for field in line)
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

    def _height_of(self, field: OverlayField, width: int) -> int:
        if not (field.is_action or field.is_numbered):
            return self.scaled(_TRACE_CELL)
        per_line = max(1, (width - 2 * self.scaled(MARGIN)) // self.scaled(NUMBERED_BAR))
        lines = -(-field.values // per_line) if field.is_numbered else 1
        return self.scaled(TEXT) + self.scaled(TEXT) // 6 + lines * self.scaled(BARS)

    def _place(self, number: int, size: Size, gap: int) -> Box:
        row, column = divmod(number, self.columns)
        return Box(gap + row * (size[0] + gap), gap + column * (size[1] + gap), *size)
