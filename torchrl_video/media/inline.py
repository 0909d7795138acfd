"""Videos as HTML that holds their bytes, so that a saved notebook still plays."""

import base64
import tempfile
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np

from torchrl_video.media.draft import encode_all
from torchrl_video.media.encoding import Encoding, suffix_of
from torchrl_video.media.pixels import Pixels
from torchrl_video.media.playback import played_frames, plays_in_browsers, probe
from torchrl_video.paths import AnyPath

_MAX_BYTES = 32 << 20
_SMALLEST, _LARGEST = 192, 480  # The width on the page, in pixels.


def row_of(figures: Iterable[str]) -> str:
    style = "display:flex;flex-wrap:wrap;gap:12px;align-items:flex-start"
    return f'<div style="{style}">{"".join(figures)}</div>'


def text_figure(text: str, title: str | None) -> str:
    return _figure(f"<p>{escape(text)}</p>", title)


def file_figure(path: AnyPath, title: str | None, fps: float | None = None) -> str:
    """The file is encoded anew for another ``fps``, or if browsers do not play it."""
    if fps is not None or not plays_in_browsers(path):
        return frames_figure(played_frames(path), title, fps or probe(path).fps or Encoding.fps)
    if (size := path.stat().st_size) > _MAX_BYTES:
        raise ValueError(
            f"The video has {size >> 20} MiB, and a notebook gets at most {_MAX_BYTES >> 20}. "
            "Show a part of it, or use torchrl-video gallery."
        )
    width = np.shape(next(played_frames(path)))[1]
    zoom = -(-_SMALLEST // width)
    style = f"width:{min(width * zoom, _LARGEST)}px;max-width:100%"
    style += ";image-rendering:pixelated" * (zoom > 1)
    data = base64.b64encode(path.read_bytes()).decode()
    if suffix_of(path) == ".gif":
        return _figure(f'<img style="{style}" src="data:image/gif;base64,{data}">', title)
    source = f"data:video/{suffix_of(path)[1:]};base64,{data}"
    flags = "controls autoplay loop muted playsinline"
    return _figure(f'<video {flags} style="{style}" src="{source}"></video>', title)


def frames_figure(frames: Iterable[Pixels], title: str | None, fps: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        draft = encode_all(Path(folder), Encoding("mp4", fps), frames)
        if draft is None:
            raise ValueError("A video has no frames, so there is nothing to show.")
        return file_figure(draft.seal()[0], title)


def _figure(body: str, title: str | None) -> str:
    caption = "" if title is None else f'<figcaption dir="auto">{escape(title)}</figcaption>'
    return f'<figure style="margin:0;max-width:{_LARGEST}px">{caption}{body}</figure>'
