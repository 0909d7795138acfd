"""A model's predictions beside the truth, as a video."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from torchrl_video._checks import whole_number
from torchrl_video.frames.geometry import resize_to
from torchrl_video.frames.rgb import as_tensor
from torchrl_video.media import lettering
from torchrl_video.media.encoding import Size, check_size
from torchrl_video.reports.sequences import channels_first, unit_frames

_ROWS = (("Truth", ""), ("Model", ""), ("Error", "grey is exact"))
_MIN_SIDE = 96  # Smaller frames are enlarged, so that the labels do not dwarf them.
_GAP = 8
_GUTTER = 88
_HEADER = 52
_FOOTER = 24
_MIN_WIDTH = 320


def prediction_video(
    truth: Any, model: Any, *, context: int, annotate: bool = True, is_first: Any = None
) -> Tensor:
    """Stack truth, model and error, which is ``(model - truth + 1) / 2``: mid-grey is exact.

    Args:
        truth: ``(B, T, C, H, W)`` frames, uint8 or in 0..1. Channels may be last.
        model: The model's frames, of the same shape. They are clipped to 0..1.
        context: How many of the first frames the model has seen.
        annotate: Stand the sequences side by side, label the rows, and mark where the context
            ends and episodes start. Of a frame stack, this shows the last frame.
        is_first: ``(B, T)`` flags of the frames that start an episode.

    Returns:
        uint8 ``(1, T, 3, H', W')`` on the CPU, or without ``annotate`` float ``(B, T, C, 3H, W)``.
    """
    count, length, _, height, width = channels_first(truth, "truth").shape
    context = check_context(context, length)
    sheet = _Sheet(count, length, (height, width), context) if annotate else None
    truth = unit_frames(truth, "truth")
    model = unit_frames(model, "model", clip=True).to(truth.device)
    if model.shape != truth.shape:
        raise ValueError(
            f"model has (B, T, C, H, W) of {tuple(model.shape)}, and truth of "
            f"{tuple(truth.shape)}. Give one frame for each true one, those of the context too."
        )
    channels = truth.shape[2]
    starts = _starts(is_first, count, length)
    rows = [truth, model, (model - truth + 1) / 2]
    if sheet is None:
        return torch.cat(rows, dim=3)
    rows = [row[:, :, -3:] if channels % 3 == 0 else row[:, :, -1:] for row in rows]
    pictures = torch.stack(rows).nan_to_num(0).mul(255).round().byte().movedim(3, -1).cpu()
    video = torch.empty(length, *sheet.size, 3, dtype=torch.uint8)
    for t in range(length):
        video.numpy()[t] = sheet.draw(t, pictures[:, :, t], starts)
    return video.movedim(-1, 1).unsqueeze(0)


def check_context(context: Any, length: int, name: str = "context") -> int:
    frames = whole_number(name, context, 1)
    if frames >= length:
        raise ValueError(
            f"{name}={frames} leaves no future to predict in sequences of {length} frames. "
            f"Pass longer sequences, or a smaller {name}."
        )
    return frames


def _starts(is_first: Any, count: int, length: int) -> Tensor:
    if is_first is None:
        return torch.zeros(count, length, dtype=torch.bool)
    flags = as_tensor(is_first, "is_first")
    if flags.shape not in ((count, length), (count, length, 1)):
        raise ValueError(
            f"is_first has shape {tuple(flags.shape)}, and needs a flag for each frame: "
            f"{(count, length)}."
        )
    return flags.reshape(count, length).bool().cpu()


class _Sheet:
    """The page on which one moment of all sequences is drawn."""

    def __init__(self, count: int, length: int, frame: Size, context: int) -> None:
        zoom = -(-_MIN_SIDE // max(frame))
        self._tile = (frame[0] * zoom, frame[1] * zoom)
        self._length, self._context = length, context
        height = _HEADER + 3 * (self._tile[0] + _GAP) + _FOOTER - _GAP
        width = max(_MIN_WIDTH, _GUTTER + count * (self._tile[1] + _GAP) + _GAP)
        self.size = (height + height % 2, width + width % 2)
        check_size(self.size, "Pass fewer sequences, or smaller frames.")
        self._blank = Image.new("RGB", self.size[::-1], lettering.BACKGROUND)
        pen = ImageDraw.Draw(self._blank)
        for row, (name, note) in enumerate(_ROWS):
            middle = self._corner(row, 0)[1] + self._tile[0] // 2
            pen.text((12, middle), name, lettering.BRIGHT, lettering.font(16), "lm")
            pen.text((12, middle + 17), note, lettering.MUTED, lettering.font(11), "lm")

    def draw(self, t: int, pictures: Tensor, starts: Tensor) -> Any:
        """``pictures`` is ``(3, B, H, W, C)``, and ``starts`` is ``(B, T)``."""
        page = self._blank.copy()
        pen = ImageDraw.Draw(page)
        colour = lettering.BLUE if t < self._context else lettering.AMBER
        self._draw_header(pen, t, colour)
        tiles = resize_to(pictures, self._tile).expand(-1, -1, -1, -1, 3).numpy()
        for column in range(len(starts)):
            self._outline(pen, 1, column, colour)
            self._mark_start(pen, column, starts[column, : t + 1])
            for row in range(3):
                page.paste(Image.fromarray(tiles[row, column]), self._corner(row, column))
        return np.asarray(page)

    def _draw_header(self, pen: ImageDraw.ImageDraw, t: int, colour: lettering.Colour) -> None:
        left, right = _GUTTER, self.size[1] - 2 * _GAP
        phase = f"Context: frame {t + 1} of {self._context}"
        if t >= self._context:
            phase = f"Prediction: {t + 1 - self._context} ahead"
        pen.text((left, 24), phase, colour, lettering.font(16), "ls")
        pen.text((right, 24), f"t = {t}", lettering.MUTED, lettering.font(14), "rs")
        now, split = (left + (right - left) * n // self._length for n in (t + 1, self._context))
        pen.rectangle((left, 35, right, 38), lettering.FAINT)
        pen.rectangle((left, 35, now, 38), colour)
        pen.rectangle((left, 35, min(now, split), 38), lettering.BLUE)
        pen.rectangle((split - 1, 31, split, 42), lettering.BRIGHT)

    def _mark_start(self, pen: ImageDraw.ImageDraw, column: int, so_far: Tensor) -> None:
        """The note stays, since one frame passes too fast to read it."""
        if so_far[-1]:
            self._outline(pen, 0, column, lettering.GREEN)
        if so_far[1:].any() or so_far[-1]:
            start = int(so_far.nonzero()[-1])
            x, y = self._corner(3, column)
            note = lettering.shorten(f"new episode at {start}", lettering.font(11), self._tile[1])
            pen.text((x, y + 7), note, lettering.GREEN, lettering.font(11), "ls")

    def _outline(
        self, pen: ImageDraw.ImageDraw, row: int, column: int, colour: lettering.Colour
    ) -> None:
        x, y = self._corner(row, column)
        pen.rectangle((x - 2, y - 2, x + self._tile[1] + 1, y + self._tile[0] + 1), colour)

    def _corner(self, row: int, column: int) -> tuple[int, int]:
        return _GUTTER + column * (self._tile[1] + _GAP), _HEADER + row * (self._tile[0] + _GAP)
