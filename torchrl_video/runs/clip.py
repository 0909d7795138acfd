"""A recorded video and what is known about it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchrl_video.media.encoding import TENSOR_SUFFIXES, TensorShape

if TYPE_CHECKING:
    import torch


class Source(NamedTuple):
    """Where a clip was made."""

    host: str
    rank: int | None = None
    worker: int | None = None


class StoredRewards(NamedTuple):
    """Where in a run's index the per-frame rewards of a clip lie."""

    path: Path
    offset: int
    length: int


@dataclass(frozen=True, kw_only=True)
class Clip:
    """One video. The episode fields are ``None`` unless the clip follows an episode.

    Attributes:
        path: The file, or ``None`` when no file outlives delivery to the logger.
        tag: The name under which it was logged.
        step: The step at which it was logged.
        env_index: The flat index of the env in its batch.
        episode: The number of the episode in that env, from 0.
        episode_return: The sum of the episode's rewards, over every step.
        episode_length: The number of the episode's steps.
        terminated: Whether the episode reached a terminal state.
        complete: False if the clip shows only a part of its episode or window, or if its
            process was killed while it was open.
        source: The host, distributed rank and worker that recorded it.
    """

    path: Path | None = None
    tag: str
    step: int
    num_frames: int = 0
    fps: float
    caption: str | None = None
    env_index: int | None = None
    episode: int | None = None
    episode_return: float | None = None
    episode_length: int | None = None
    terminated: bool | None = None
    complete: bool = True
    source: Source
    _rewards: bytes | StoredRewards | None = field(default=None, repr=False, compare=False)
    _bare: TensorShape | None = field(default=None, repr=False, compare=False)
    _original: str | None = field(default=None, repr=False, compare=False)

    def _identity(self, run: Path) -> str:
        """The same for a clip and its converted copies, also once its step is corrected."""
        assert self.path is not None
        return self._original or self.path.relative_to(run).as_posix()

    def read(self) -> "torch.Tensor":
        """Return the frames as a ``(T, C, H, W)`` tensor.

        A video decodes to uint8. A ``.pt`` or ``.memmap`` file keeps the dtype that was logged.
        """
        from torchrl_video.runs.tensors import read_tensor

        if self.path is None:
            raise ValueError(
                f"The clip {self.tag!r} went to a logger and left no file. "
                "To keep files, record into a folder or a CSVLogger."
            )
        return read_tensor(self.path, self._bare)

    def rewards(self) -> "torch.Tensor | None":
        """Return, for each frame, the reward earned since the frame before, as float32 ``(T,)``.

        Only a clip of one env's episode has rewards; for others this is ``None``.
        """
        import numpy as np
        import torch

        content = self._reward_bytes()
        if content is None:
            return None
        return torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32))

    def _reward_bytes(self) -> bytes | None:
        if not isinstance(stored := self._rewards, StoredRewards):
            return stored
        with stored.path.open("rb") as file:
            if stored.offset + 4 * stored.length > file.seek(0, os.SEEK_END):
                raise ValueError(f"{stored.path} is cut short, and lacks this clip's rewards.")
            file.seek(stored.offset)
            return file.read(4 * stored.length)

    @property
    def _outcome(self) -> str | None:
        if not self.complete:
            return "unfinished"
        return None if self.terminated is None else "terminated" if self.terminated else "truncated"

    @property
    def _title(self) -> str:
        earned = "" if self.episode_return is None else f", return {self.episode_return:g}"
        return f"{self.tag}, step {self.step:,}{earned}"

    def _figure(self, title: str | None, fps: float | None = None) -> str:
        """The clip as HTML, at its own frame rate or at ``fps``."""
        from torchrl_video.media.inline import file_figure, frames_figure

        if self.path is not None and self.path.suffix not in TENSOR_SUFFIXES:
            return file_figure(self.path, title, fps)
        from torchrl_video.frames.sequence import rgb_frames

        return frames_figure(rgb_frames(self.read(), "chw"), title, fps or self.fps)

    def _repr_html_(self) -> str | None:
        from torchrl_video.media.inline import row_of, text_figure

        if self.path is None:
            return None
        try:
            return row_of([self._figure(self._title)])
        except (OSError, ValueError) as error:  # A repr must not raise.
            return row_of([text_figure(str(error), self._title)])
