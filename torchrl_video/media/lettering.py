"""The font and colours of everything that is drawn beside a picture."""

from functools import lru_cache

from PIL import ImageFont

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

BACKGROUND: Colour = (22, 24, 29)
FAINT: Colour = (58, 62, 72)
MUTED: Colour = (164, 171, 184)
BRIGHT: Colour = (245, 246, 248)
BLUE: Colour = (110, 185, 255)
AMBER: Colour = (255, 190, 80)
GREEN: Colour = (120, 220, 150)
RED: Colour = (255, 130, 120)


@lru_cache(maxsize=32)
def font(size: int) -> Font:
    """The font inside Pillow, so that nothing depends on the system's. It covers ASCII."""
    return ImageFont.load_default(size)


def shorten(text: str, face: Font, width: float) -> str:
    """Put ``text`` on one line of at most ``width`` pixels."""
    text = " ".join(text[:500].split())
    if face.getlength(text) <= width:
        return text
    while text and face.getlength(f"{text}...") > width:
        text = text[:-1]
    return f"{text.rstrip()}..." if text else ""
