"""Moves finished pictures from their device to the encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchrl_video.encoder.client import RemoteClip, send_frames
from torchrl_video.frames import host

_CHUNK_BYTES = 16 << 20
_CHUNK_STEPS = 64


class Conveyor:
    """CPU frames go straight into the ring. Others gather on their device and leave in chunks."""

    def __init__(self) -> None:
        self._chunk: _Chunk | None = None

    def send(self, clips: Sequence[RemoteClip], frames: Tensor, notes: Any = None) -> None:
        """Append ``frames[i]``, a uint8 ``(H, W, 3)`` picture, to ``clips[i]``.

        Args:
            notes: For an overlay: an array or tensor with the notes of each frame.
        """
        if self._chunk is not None and not self._chunk.takes(frames, notes):
            self.drain()
            self._chunk = None
        if host.is_on_host(frames):
            send_frames(clips, frames.numpy(), _on_host(notes))
            return
        cargo = [frames] if notes is None else [frames, torch.as_tensor(notes)]
        if self._chunk is None:
            self._chunk = _Chunk(cargo)
        self._chunk.add(clips, cargo)

    def drain(self) -> None:
        """Hand the encoder every frame sent so far."""
        if self._chunk is not None:
            self._chunk.launch()
            self._chunk.land()


def _on_host(notes: Any) -> Any:
    return notes.cpu().double().numpy() if isinstance(notes, Tensor) else notes


class _Chunk:
    """Buffers on the device that fill while the last copy is on its way to the host.

    The cargo is frames, and perhaps their notes.
    """

    def __init__(self, cargo: list[Tensor]) -> None:
        like = cargo[0]
        self._capacity = min(_CHUNK_STEPS * len(like), max(1, _CHUNK_BYTES // like[0].numel()))
        with torch.inference_mode(False):
            self._buffers = [part.new_empty(self._capacity, *part.shape[1:]) for part in cargo]
            self._pinned = [
                torch.empty_like(buffer, device="cpu", pin_memory=buffer.is_cuda)
                for buffer in self._buffers
            ]
        self._filling: list[RemoteClip] = []
        self._flying: list[RemoteClip] = []
        self._stream: torch.cuda.Stream | None = None
        self._arrival: torch.cuda.Event | None = None

    def takes(self, frames: Tensor, notes: Any) -> bool:
        first, last = self._buffers[0], self._buffers[-1]
        fits = frames.device == first.device and frames.shape[1:] == first.shape[1:]
        return fits and (notes is None or notes.shape[1:] == last.shape[1:])

    def add(self, clips: Sequence[RemoteClip], cargo: list[Tensor]) -> None:
        if cargo[0].is_cuda:
            self._stream = torch.cuda.current_stream(cargo[0].device)
        if self._flying and (self._arrival is None or self._arrival.query()):
            self.land()
        while clips:
            start = len(self._filling)
            count = min(len(clips), self._capacity - start)
            for buffer, part in zip(self._buffers, cargo, strict=True):
                buffer[start : start + count] = part[:count]
            self._filling += clips[:count]
            clips, cargo = clips[count:], [part[count:] for part in cargo]
            if len(self._filling) == self._capacity:
                self.launch()

    def launch(self) -> None:
        """Start copying the frames in the buffer to the host."""
        if not (count := len(self._filling)):
            return
        self.land()
        if self._stream is None:
            self._copy(count, non_blocking=False)
        else:
            # The stream that filled the buffer orders this copy between its writes.
            with torch.cuda.stream(self._stream):
                self._copy(count, non_blocking=True)
                self._arrival = self._stream.record_event()
        self._flying, self._filling = self._filling, []

    def land(self) -> None:
        """Wait for the copy, and pass its frames on."""
        clips, self._flying = self._flying, []
        if clips:
            if self._arrival is not None:
                self._arrival.synchronize()
            frames, *notes = (pinned[: len(clips)] for pinned in self._pinned)
            send_frames(clips, frames.numpy(), *map(_on_host, notes))

    def _copy(self, count: int, non_blocking: bool) -> None:
        for pinned, buffer in zip(self._pinned, self._buffers, strict=True):
            pinned[:count].copy_(buffer[:count], non_blocking=non_blocking)
