"""Moves finished pictures from their device to the encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchrl_video.encoder.client import RemoteClip, send_frames

_CHUNK_BYTES = 16 << 20
_CHUNK_STEPS = 64


def is_on_host(frames: Tensor) -> bool:
    return frames.is_cpu


class Conveyor:
    """CPU frames go straight into the ring. Others gather on their device and leave in chunks."""

    def __init__(self) -> None:
        self._chunk: _Chunk | None = None

    def send(self, clips: Sequence[RemoteClip], frames: Tensor) -> None:
        """Append ``frames[i]``, a uint8 ``(H, W, 3)`` picture, to ``clips[i]``."""
        if self._chunk is not None and not self._chunk.takes(frames):
            self.drain()
            self._chunk = None
        if is_on_host(frames):
            send_frames(clips, frames.numpy())
            return
        if self._chunk is None:
            self._chunk = _Chunk(frames)
        self._chunk.add(clips, frames)

    def drain(self) -> None:
        """Hand the encoder every frame sent so far."""
        if self._chunk is not None:
            self._chunk.launch()
            self._chunk.land()


class _Chunk:
    """A buffer on the device that fills while the last one's copy is on its way to the host."""

    def __init__(self, like: Tensor) -> None:
        count = min(_CHUNK_STEPS * len(like), max(1, _CHUNK_BYTES // like[0].numel()))
        shape = (count, *like.shape[1:])
        with torch.inference_mode(False):
            self._buffer = like.new_empty(shape)
            self._host = torch.empty(
                shape, dtype=torch.uint8, device="cpu", pin_memory=like.is_cuda
            )
        self._filling: list[RemoteClip] = []
        self._flying: list[RemoteClip] = []
        self._stream: torch.cuda.Stream | None = None
        self._arrival: torch.cuda.Event | None = None

    def takes(self, frames: Tensor) -> bool:
        return frames.device == self._buffer.device and frames.shape[1:] == self._buffer.shape[1:]

    def add(self, clips: Sequence[RemoteClip], frames: Tensor) -> None:
        if frames.is_cuda:
            self._stream = torch.cuda.current_stream(frames.device)
        if self._flying and (self._arrival is None or self._arrival.query()):
            self.land()
        while clips:
            start = len(self._filling)
            count = min(len(clips), len(self._buffer) - start)
            self._buffer[start : start + count] = frames[:count]
            self._filling += clips[:count]
            clips, frames = clips[count:], frames[count:]
            if len(self._filling) == len(self._buffer):
                self.launch()

    def launch(self) -> None:
        """Start copying the frames in the buffer to the host."""
        if not (count := len(self._filling)):
            return
        self.land()
        if self._stream is None:
            self._host[:count].copy_(self._buffer[:count])
        else:
            # The stream that filled the buffer orders this copy between its writes.
            with torch.cuda.stream(self._stream):
                self._host[:count].copy_(self._buffer[:count], non_blocking=True)
                self._arrival = self._stream.record_event()
        self._flying, self._filling = self._filling, []

    def land(self) -> None:
        """Wait for the copy, and pass its frames on."""
        clips, self._flying = self._flying, []
        if clips:
            if self._arrival is not None:
                self._arrival.synchronize()
            send_frames(clips, self._host[: len(clips)].numpy())
