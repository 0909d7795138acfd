"""Copies of the videos of stored episodes, whose own format few browsers play."""

import tempfile
from pathlib import Path
from typing import IO

from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip, file_of
from torchrl_video.runs.names import digest


def encode_copy(clip: Clip, folder: Path) -> Path:
    from torchrl_video.media.draft import encode_all  # FFmpeg is slow to load.

    assert clip._pictures is not None
    draft = encode_all(folder, Encoding("mp4", clip.fps), clip._pictures(file_of(clip)))
    if draft is None:
        raise ValueError(f"{file_of(clip)} holds no frames.")
    return draft.seal()[0]


class Copies:
    """Those that a server has made, each when it was first asked for."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="torchrl-video-")

    def open(self, clip: Clip) -> IO[bytes]:
        if not (copy := Path(self._folder.name, digest(str(file_of(clip))))).exists():
            with tempfile.TemporaryDirectory(dir=self._folder.name) as draft:
                encode_copy(clip, Path(draft)).replace(copy)
        return copy.open("rb")

    def close(self) -> None:
        self._folder.cleanup()
