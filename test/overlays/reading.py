"""Reads the text and bars in an exact frame, as a person would."""

import numpy as np

from torchrl_video.media.lettering import AMBER, BACKGROUND, BRIGHT, MUTED, RED
from torchrl_video.overlays.widgets import lettered

LINE = 13


def find(image, piece):
    """The top left corners at which ``piece`` is in ``image``, in reading order."""
    y, x = np.unravel_index(piece.sum(-1).argmax(), piece.shape[:2])
    corners = np.argwhere((image == piece[y, x]).all(-1)) - (y, x)
    height, width, _ = piece.shape
    return [
        (top, left)
        for top, left in corners.tolist()
        if np.array_equal(image[top : top + height, left : left + width], piece)
    ]


def texts(frame, name):
    """What stands after each label ``name`` in a ``(C, H, W)`` frame."""
    image, label = frame.permute(1, 2, 0).numpy(), lettered(f"{name}  ", LINE, MUTED)
    return [_spell(image[y : y + LINE, x + label.shape[1] :]) for y, x in find(image, label)]


def _spell(line):
    for letter in "0123456789.-enaif":
        glyph = lettered(letter, LINE, BRIGHT)
        if np.array_equal(line[:, : glyph.shape[1]], glyph):
            return letter + _spell(line[:, glyph.shape[1] :])
    return ""


def numbers(frames, name, tile=0):
    """The number in each frame, or ``None`` for a dash."""
    found = [texts(frame, name)[tile] for frame in frames]
    return [None if text == "-" else float(text) for text in found]


def marks(frames):
    """The outcomes that are marked, by the number of their frame."""
    return {
        number: name
        for number, frame in enumerate(frames)
        for name, colour in (("terminated", RED), ("truncated", AMBER))
        if find(frame.permute(1, 2, 0).numpy(), lettered(f" {name} ", LINE, BACKGROUND, colour))
    }


def painted(frame, colour):
    """Where a frame has exactly this colour."""
    return (frame.permute(1, 2, 0).numpy() == colour).all(-1)
