"""The font and colours of everything that is drawn beside a picture."""

import os
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from torchrl_video.media.pixels import Pixels

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont

BACKGROUND: Colour = (22, 24, 29)
FAINT: Colour = (58, 62, 72)
MUTED: Colour = (164, 171, 184)
BRIGHT: Colour = (245, 246, 248)
BLUE: Colour = (110, 185, 255)
AMBER: Colour = (255, 190, 80)
GREEN: Colour = (120, 220, 150)
RED: Colour = (255, 130, 120)

_OWN_FONT = Path(__file__).parent / "fonts" / "DejaVuSansCondensed.ttf"
_NO_LETTER = "\uffff"


@lru_cache(maxsize=32)
def font(size: int, path: str | None = None) -> Font:
    """By default the package's own, which covers Latin, Greek and Cyrillic."""
    return ImageFont.truetype(path or str(_OWN_FONT), size)


def check_font(path: Any) -> str | None:
    """Return the font's file as another process can find it."""
    if path is None:
        return None
    try:
        return os.path.abspath(str(font(12, os.path.expanduser(path)).path))
    except (OSError, TypeError) as error:
        raise ValueError(
            f"font must be a TrueType or OpenType file, and {path!r} is none ({error})."
        ) from None


def glyph_warning(text: str, path: str | None) -> UserWarning | None:
    if text.isascii() or not any(_lacks(letter, path) for letter in text[:500]):
        return None
    return UserWarning(
        "The font lacks some letters of a text, which are drawn as boxes. Pass font= with a "
        "TrueType or OpenType file that has them."
    )


@lru_cache(maxsize=4096)
def _lacks(letter: str, path: str | None) -> bool:
    glyph, box = (draw([text], font(12, path), 16, BRIGHT) for text in (letter, _NO_LETTER))
    return not letter.isspace() and np.array_equal(glyph, box)


def draw(
    lines: Sequence[str], face: Font, line: int, colour: Colour, ground: Colour = BACKGROUND
) -> Pixels:
    """An image that is as wide as the longest of the lines, each ``line`` pixels high."""
    width = max((round(face.getlength(text)) for text in lines), default=0)
    pen = ImageDraw.Draw(image := Image.new("RGB", (width, line * len(lines)), ground))
    for number, text in enumerate(lines):
        pen.text((0, number * line + round(line * 0.78)), text, colour, face, "ls")
    return np.asarray(image).reshape(image.height, width, 3)


def wrap(text: str, face: Font, width: float, count: int) -> list[str]:
    """At most ``count`` lines of at most ``width`` pixels."""
    text = " ".join(text.split())
    lines: list[str] = []
    while len(lines) < count - 1 and face.getlength(text) > width:
        fitting = next(n for n in range(len(text)) if face.getlength(text[: n + 1]) > width)
        lines.append(textwrap.wrap(text, max(1, fitting))[0])
        text = text[len(lines[-1]) :].lstrip()
    return [*lines, shorten(text, face, width)]


def shorten_key(name: str, face: Font, width: float) -> str:
    """The end of a key says more than its beginning."""
    while "/" in name and face.getlength(name) > width:
        name = name.partition("/")[2]
    name = " ".join(name[-500:].split())
    ends = (f"..{name[start:]}" if start else name for start in range(len(name)))
    return next((end for end in ends if face.getlength(end) <= width), "")


def shorten(text: str, face: Font, width: float) -> str:
    """Put ``text`` on one line of at most ``width`` pixels."""
    text = " ".join(text[:500].split())
    if face.getlength(text) <= width:
        return text
    while text and face.getlength(f"{text}...") > width:
        text = text[:-1]
    return f"{text.rstrip()}..." if text else ""
