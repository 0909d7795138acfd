"""Takes stills from clips, and lays them out in rows on white."""

import math
from itertools import islice
from typing import NamedTuple

from PIL import Image, ImageDraw

from torchrl_video.cli.choosing import step_of
from torchrl_video.cli.editing import Edit, Moment, resized
from torchrl_video.cli.inputs import frames_of
from torchrl_video.cli.terminal import complain
from torchrl_video.media import lettering
from torchrl_video.media.pixels import Pixels
from torchrl_video.runs.clip import Clip, file_of

_SMALLEST = 160  # Pixels, in height. A smaller still is enlarged, so that text fits beside it.
_MAX_PIXELS = 150_000_000
_INK, _PALE_INK, _EDGE = (20, 20, 20), (105, 105, 105), (190, 190, 190)


class Still(NamedTuple):
    number: int
    pixels: Pixels


def label_of(run: str | None, clip: Clip, note: str | None) -> str:
    if not step_of(clip):  # All that is known of a plain file is its name.
        return ": ".join(filter(None, (run, clip.tag)))
    earned = None if clip.episode_return is None else f"return {clip.episode_return:.5g}"
    parts = (run or clip.tag, step_of(clip), earned, clip._verdict, note, clip.caption)
    return ", ".join(filter(None, parts))


def stills(clip: Clip, edit: Edit, wanted: int | list[Moment]) -> list[Still]:
    """``wanted`` is a number of evenly spread frames, or says which."""
    first, count = edit.first_frame(clip), sum(1 for _ in edit.trimmed(clip, frames_of(clip)))
    if isinstance(wanted, int):
        gaps = min(wanted, count) - 1
        numbers = [first + round(n * (count - 1) / (gaps or 1)) for n in range(gaps + 1)]
    else:
        numbers = [moment.frame(clip.fps) for moment in wanted]
        if max(numbers) >= count:
            complain(f"{file_of(clip)} ends with frame {count - 1}, which stands for later ones.")
        numbers = [min(number, count - 1) for number in numbers]
    found, kept = {}, set(numbers)
    for number, frame in enumerate(islice(frames_of(clip), max(numbers) + 1)):
        if number in kept:
            found[number] = frame = edit.shaped(frame)
            _check_pixels(len(numbers) * max(frame.size // 3, _SMALLEST**2))
    return [Still(number, found[number]) for number in numbers]


def draw(rows: list[list[Still]], labels: list[str] | None, may_enlarge: bool) -> Image.Image:
    """Every row is as high as the highest."""
    height = max(len(row[0].pixels) for row in rows)
    if labels is not None and may_enlarge:
        height *= math.ceil(_SMALLEST / height)
    gap, line = max(2, height // 40), 0 if labels is None else max(22, height // 8)
    widths = [round(row[0].pixels.shape[1] * height / len(row[0].pixels)) for row in rows]
    pitch = height + gap + 2 * line
    width = max(len(row) * (side + gap) for row, side in zip(rows, widths, strict=True)) - gap
    _check_pixels(width * pitch * len(rows))
    page = Image.new("RGB", (width, pitch * len(rows) - gap), "white")
    pen, large, small = ImageDraw.Draw(page), *(lettering.font(line * n // 9 or 1) for n in (7, 6))
    for place, (row, side) in enumerate(zip(rows, widths, strict=True)):
        top = place * pitch + line
        if labels is not None:
            text = lettering.shorten(labels[place], large, width)
            if warning := lettering.glyph_warning(text, None):
                complain(f"{str(warning).partition('. ')[0]}. Pass --label or --no-labels.")
            pen.text((0, top - line // 4), text, _INK, large, "ls")
        for column, (number, pixels) in enumerate(row):
            left = column * (side + gap)
            page.paste(Image.fromarray(resized(pixels, side, height)), (left, top))
            if labels is not None:
                pen.rectangle((left, top, left + side - 1, top + height - 1), outline=_EDGE)
                pen.text((left + side / 2, top + height + gap), str(number), _PALE_INK, small, "mt")
    return page


def _check_pixels(count: int) -> None:
    if count > _MAX_PIXELS:
        raise ValueError(
            f"The strip would have over {_MAX_PIXELS:,} pixels. "
            "Pass fewer --frames, or a smaller --height."
        )
